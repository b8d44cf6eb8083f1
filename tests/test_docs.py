import re
import runpy
from pathlib import Path

from llmplan.catalogs import load_catalog
from support.plans import ROOT


def code_in(page, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"))[1]


def test_the_generated_parts_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "docs.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text("utf-8") != text] == [], "run make docs"


def test_the_python_example_runs(capsys):
    exec(code_in("commands.md", "python"))
    assert capsys.readouterr().out.splitlines()[-1].startswith("params is that 8M, 8B or 8T?")


def test_the_site_example_loads():
    Path("site.toml").write_text(code_in("site.md", "toml"))
    catalog = load_catalog([Path("site.toml")])
    assert (catalog.gpu("gh200-144gb").memory_gb, catalog.model("our-4.5b").shape.layers) == (141, 16)

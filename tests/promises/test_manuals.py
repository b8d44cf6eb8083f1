"""A program that follows a release's manual keeps working. Each release's folder has the reference parts of its own."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario, plan
from llmplan.tui.cli.arguments import parse_arguments
from support.plans import ROOT

MANUALS = {path.parent.name: path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*/manual.md"))}


def section(release, title):
    return MANUALS[release].partition(f"## {title}\n")[2].partition("\n## ")[0]


def table(release, title):
    """The first cell's name, and the last cell."""
    return dict(re.findall(r"(?m)^\| `([\w.]+)`.* \| (.*) \|$", section(release, title)))


@pytest.fixture(autouse=True)
def files_that_the_examples_name(isolated, program):
    for name in ("70b", "h100", "b200", "main", "ablations"):
        Path(f"{name}.toml").write_text("gpus = 64\nglobal_batch = 512\n")
    Path("train.jsonl").write_text('{"text": "a few words"}\n')
    copies = {
        "programme.toml": "11-programme.toml",
        "train.yaml": "8-will-it-run.yaml",
        "slurm-1234.out": "7-under-way.log",
    }
    for name, example in copies.items():
        shutil.copy(ROOT / "examples" / example, name)
    program("sinfo", "printf 'n%s|gpu|gpu:h200:8|(null)|1-00:00:00|idle\\n' 1 2 3 4 5 6 7 8")


def missing_from(record, listed):
    """`listed` is as in the manual: lines of names, each of which may start with the object that holds them."""
    for line in listed.split("<br>"):
        holder, names = re.match(r"(?:`(\w+)`: )?`([\w ]+)`", line).groups()
        yield from (name for name in names.split() if name not in (record[holder] if holder else record))


@pytest.mark.parametrize(("release", "command"), [(each, name) for each in MANUALS for name in table(each, "Commands")])
def test_each_commands_example_runs_and_gives_its_json_keys(release, command, llmplan):
    example = table(release, "Commands")[command].strip("`").removeprefix("llmplan ").partition(" >")[0]
    listed = table(release, "JSON").get(command)
    result = llmplan(*shlex.split(f"{example} --json" if listed else example))
    assert (result.status, bool(result.out)) == (0, True)
    if listed:
        every_key = {key: value for record in result.records for key, value in record.items()}
        assert list(missing_from(every_key, listed)) == []


@pytest.mark.parametrize("release", MANUALS)
def test_each_key_is_a_flag_and_takes_its_choices(release):
    catalog, keys = load_catalog(), table(release, "Keys")
    assert len(keys) > 70
    for key, takes in keys.items():
        words = [f"--{key.replace('_', '-')}", *([] if takes == "true or false" else ["1"])]
        assert key in parse_arguments(["plan", *words]).flags
        if re.fullmatch(r"([\w-]+, )*[\w-]+ or [\w-]+", takes):
            for choice in re.split(", | or ", takes):
                assert key in Scenario(**{key: choice}).given()
                assert key != "framework" or catalog.framework(choice).name == choice


@pytest.mark.parametrize("release", MANUALS)
def test_each_kind_of_export_is_written(release, llmplan):
    kinds = re.findall(r"`(.*?)`", section(release, "Exports"))
    assert [llmplan(f"export {kind} main.toml").status for kind in kinds] == [0] * max(5, len(kinds))


@pytest.mark.parametrize("release", MANUALS)
def test_the_python_example_runs_and_a_plan_has_its_attributes(release, capsys):
    exec(re.search(r"(?s)```python\n(.*?)```", section(release, "Python"))[1], {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("params ")
    answer = plan(scenario=Scenario(), catalog=load_catalog(paths=None))
    for holder, names in re.findall(r"(?m)^\| `([\w.]+)` \| `([\w ]+)` \|$", section(release, "Python")):
        result = eval(f"answer.{holder}")
        assert [name for name in names.split() if getattr(result, name) is None] == []
    assert (answer.prediction.usd > 0, answer.min_gpus > 0, isinstance(answer.warnings, tuple)) == (True, True, True)

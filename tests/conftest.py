import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from pytest_textual_snapshot import SVGImageExtension

from llmplan.catalogs.data import loading
from llmplan.tui.main import main
from support.cli import Result

SNAPSHOTS = Path(__file__).parent.parent / "snapshots"

for name in ("NO_COLOR", "LC_ALL", "LANG"):  # each changes what is drawn
    os.environ.pop(name, None)
os.environ["HF_HUB_OFFLINE"] = "1"
SVGImageExtension.dirname = staticmethod(lambda *, test_location: str(SNAPSHOTS / test_location.basename))
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the real home, the site's catalog or the working folder."""
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.delenv("LLMPLAN_CATALOG", raising=False)
    monkeypatch.setattr(loading, "SITE_FOLDER", tmp_path / "etc")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def llmplan(capsys):
    def run(*words):
        """The first string is split at spaces; the rest are taken whole."""
        status = main([*words[0].split(), *map(str, words[1:])])
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script first on the PATH."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, body):
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)

    return install

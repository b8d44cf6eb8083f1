import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from textual.events import Paste

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine import Scenario
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import COMMANDS
from support.app import abandon_draft, app_with, drive
from support.plans import CATALOG, ROOT


def saved(name):
    return tomllib.loads(Path(name).read_text())


def test_a_value_is_read_only_once(llmplan):
    assert llmplan("plan --mfu 100% --model gpt2 --json").status == 0
    assert Scenario(mfu="100%").changed(gpus=2).given() == {"gpus": 2, "mfu": 1}


@pytest.mark.parametrize(("locale", "is_ascii"), [("C", True), ("C.UTF-8", False)])
def test_the_c_locale_gets_ascii(locale, is_ascii):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    command = [sys.executable, "-m", "llmplan.tui.main", "plan", "--model", "gpt2"]
    done = subprocess.run(command, env=environment | {"LC_ALL": locale}, capture_output=True, check=True)
    assert done.stdout.isascii() == is_ascii


def test_a_draft_of_a_file_that_was_never_saved_keeps_its_name():
    abandon_draft({"gpus": "16"}, "new.toml")

    async def script(keys):
        await keys.press("enter")
        assert "new.toml*" in keys.screen
        await keys.press("ctrl+s")

    drive(app_with(), script)
    assert saved("new.toml")["gpus"] == 16


def test_both_sides_changes_are_shown_and_kept():
    Path("run.toml").write_text('gpus = 8\nseq_len = 1024\ntokens = "1B"\nepochs = 2\n')
    app = Planner(Document(CATALOG, read_scenario(Path("run.toml"))))
    app.document.apply({"gpus": 16, "examples": 1000})
    Path("run.toml").write_text('gpus = 32\nseq_len = 2048  # theirs\ntokens = "2B"\n')

    async def script(keys):
        await keys.press("ctrl+s")
        assert "16 (both changed it)" in keys.screen
        await keys.press("b")
        assert not keys.app.document.is_modified

    drive(app, script)
    assert saved("run.toml") == {"format": 1, "gpus": 16, "seq_len": 2048, "examples": 1000}
    assert "# theirs" in Path("run.toml").read_text()


def test_a_recovered_draft_merges_with_what_changed_meanwhile():
    abandon_draft({"gpus": "16", "tp": "2"}, "run.toml", "0", opened={"gpus": "8", "tp": "2"})
    Path("run.toml").write_text("gpus = 8\ntp = 4\n")

    async def script(keys):
        await keys.press("enter", "ctrl+s", "b")

    drive(app_with(), script)
    assert saved("run.toml") == {"format": 1, "gpus": 16, "tp": 4}


@pytest.mark.parametrize(("key", "kept"), [("notes", "one\ntwo\nthree"), ("name", "one two three")])
def test_a_pasted_line_break(key, kept):
    async def script(keys):
        await keys.set(key, "")
        keys.app.post_message(Paste("one\rtwo\r\nthree\r"))
        await keys.press()
        assert keys.app.document.texts[key] == kept

    drive(app_with(), script)


def test_an_example_opens_and_is_saved_here():
    before = (ROOT / "examples" / "2-fine-tune.toml").read_bytes()

    async def script(keys):
        await keys.press("ctrl+o", *"2-fine", "enter")
        await keys.set("epochs", "5")
        await keys.press("ctrl+s", "enter")

    drive(app_with(), script)
    assert saved("2-fine-tune.toml")["epochs"] == 5
    assert (ROOT / "examples" / "2-fine-tune.toml").read_bytes() == before


def test_tab_completes_paths():
    Path("runs").mkdir()
    for name, gpus in (("long-a", 16), ("long-b", 32)):
        Path(f"runs/{name}.toml").write_text(f"gpus = {gpus}\n")

    async def script(keys):
        await keys.press("ctrl+o", "r", "tab", "tab")
        assert "runs/long-" in keys.screen
        assert "long-a.toml  long-b.toml" in keys.screen
        await keys.press("b", "tab", "enter")
        assert keys.app.document.job.cluster.gpus == 32
        await keys.command("save as")
        await keys.press("r", "tab", *"copy", "enter")

    drive(app_with(), script)
    assert saved("runs/copy.toml")["gpus"] == 32


def test_no_key_has_two_commands():
    keys = [key for command in COMMANDS for key in command.keys]
    assert len(keys) == len(set(keys))

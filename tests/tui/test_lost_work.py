"""No edit is lost, and nothing is offered as lost that was not."""

import subprocess
import sys
import tomllib
from pathlib import Path

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.files import state
from support.app import abandon_draft, drive
from support.plans import CATALOG


def opened(name, text):
    Path(name).write_text(text)
    return Planner(Document(CATALOG, read_scenario(Path(name))))


def test_a_stage_can_be_added_while_the_file_makes_no_sense():
    app = opened("a.toml", 'budget = "100k"\ngpus = 8\n\n[[stage]]\nname = "main"\ntokens = "10B"\n')

    async def script(keys):
        await keys.set("max_gpus", "4")
        await keys.press("f8", "f12", "a", "enter")
        assert len(keys.app.document.sheets.stages) == 2
        assert "max_gpus" in keys.screen

    drive(app, script)


def test_saves_at_the_same_time_are_all_kept():
    names = "abcdef"
    Path("p.toml").write_text("gpus = 8\n" + "".join(f'[[stage]]\nname = "{name}"\ntokens = "9B"\n' for name in names))
    # Each waits between its reading and its writing, so that without a lock they would all read the same file.
    program = """
import sys, time
from llmplan.tui import main
from llmplan.tui.cli import track
read = track.read_scenario
track.read_scenario = lambda path: (read(path), time.sleep(0.3))[0]
sys.exit(main.main())
"""
    command = [sys.executable, "-c", program, "track", "p.toml", "--speed", "9000", "--save", "--stage"]
    running = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in names]
    assert [each.wait() for each in running] == [0] * len(names)
    assert all("speed_factor" in stage for stage in tomllib.loads(Path("p.toml").read_text())["stage"])


def test_a_config_that_was_only_looked_at_leaves_no_draft():
    app = opened("a.yaml", "base_model: Qwen/Qwen3-8B\nadapter: lora\nsequence_len: 2048\n")

    async def script(keys):
        await keys.press("escape")
        keys.app.files.keep_draft()
        assert not list(state.state_folder().glob("draft-*.toml"))
        await keys.set("gpus", "2")
        keys.app.files.keep_draft()
        assert list(state.state_folder().glob("draft-*.toml"))

    drive(app, script)


def test_a_draft_of_another_file_is_offered_without_blocking():
    abandon_draft({"gpus": "16"}, "other.toml")

    async def script(keys):
        assert keys.app.dialog is None
        assert "other.toml" in keys.screen
        await keys.command("recover")
        await keys.press("enter")
        assert keys.app.document.texts["gpus"] == "16"

    drive(opened("a.toml", "gpus = 8\n"), script)


def test_the_app_asks_for_the_model_that_a_config_leaves_out():
    async def script(keys):
        await keys.press("escape")
        assert "the config names none" in keys.screen
        assert "Llama" not in keys.screen
        await keys.set("model", "qwen3-4b")
        assert "Qwen3 4B" in keys.screen

    drive(opened("a.yaml", "per_device_train_batch_size: 2\nmax_steps: 100\n"), script)

import json
import random
from pathlib import Path

import pytest

from llmplan.engine.inputs.keys import KEYS
from llmplan.tui.app.keymap import COMMANDS, TABS
from llmplan.tui.app.sheets import Sheets
from llmplan.tui.files.state import DraftKeeper
from support.app import app_with, drive
from support.plans import DATA, ROOT

SIZES = [(120, 40), (80, 24)]


@pytest.mark.parametrize("size", SIZES)
def test_a_first_look_saved_and_reopened(size):
    async def look(keys):
        await keys.press(*"70B", "enter", *["down"] * 5, *"1024")
        assert "16.8 days" in keys.screen
        await keys.press("up", *"b200", *["down"] * 3, *"200")
        assert "6 × 70B × 14T" in keys.screen
        assert "untitled*" in keys.screen
        await keys.press("ctrl+s", *"mine", "enter")
        assert "mine.toml " in keys.screen

    async def reopen(keys):
        await keys.press("ctrl+o", "enter")
        assert "1,024 × B200" in keys.screen

    drive(app_with(), look, size)
    assert (
        Path("mine.toml").read_text()
        == 'format = 1\nparams = "70B"\ntokens_per_param = 200\ngpu = "b200"\ngpus = 1024\n'
    )
    drive(app_with(), reopen, size)


def test_double_halve_undo_and_redo():
    async def script(keys):
        await keys.set("gpus", "64")
        await keys.press("pageup", "pageup", "pagedown")
        seen = [keys.app.document.job.cluster.gpus]
        for key in ("ctrl+z", "ctrl+z", "ctrl+z", "ctrl+z", "ctrl+y"):
            await keys.press(key)
            seen.append(keys.app.document.job.cluster.gpus)
        assert seen == [128, 256, 128, 64, 8, 64]

    drive(app_with(), script)


def test_wrong_text_keeps_the_last_answer_marked_old_and_is_not_saved():
    async def script(keys):
        await keys.set("gpus", "16x")
        assert "Old answer: " in keys.screen
        assert "16 × H100" in keys.screen
        assert "wants a whole number" in keys.screen
        await keys.press("ctrl+s")
        assert "put this right first" in keys.screen

    drive(app_with(), script)


def test_the_picker_filters_and_an_edit_clears_its_rival():
    async def script(keys):
        await keys.press("enter", *"qwen 30b", "enter")
        assert keys.app.document.texts == {"model": "qwen3-30b-a3b"}

    drive(app_with(params="8B"), script)


def test_saving_asks_before_overwriting_a_changed_file_and_survives_failure():
    async def script(keys):
        await keys.press("ctrl+s", *"no/such/a", "enter")
        assert "Not saved" in keys.screen
        await keys.press("ctrl+u", *"a", "enter")
        Path("a.toml").write_text("gpus = 99")
        await keys.press("ctrl+s")
        assert "has changed on disk" in keys.screen
        assert Path("a.toml").read_text() == "gpus = 99"
        await keys.press("y")
        assert "gpus = 16" in Path("a.toml").read_text()

    drive(app_with(gpus=16), script)


def test_save_as_keeps_a_models_path_working():
    Path("deep").mkdir()
    Path("m.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": 2}))

    async def script(keys):
        await keys.press("ctrl+s", *"deep/a", "enter")
        assert keys.app.document.problem is None

    drive(app_with(model="m.json"), script)
    assert 'model = "../m.json"' in Path("deep/a.toml").read_text()


def test_a_remedy_is_one_key_and_a_line_explains_itself():
    async def script(keys):
        await keys.press("f3")
        assert "Does not fit" in keys.screen
        await keys.press("1")
        assert "Does not fit" not in keys.screen
        await keys.press("f3", "enter")
        assert "parameters on this GPU × 2 bytes" in keys.screen

    drive(app_with(model="llama-3.1-70b"), script)


def test_a_layout_is_pinned_with_one_key_and_exported():
    async def script(keys):
        await keys.press("f4", "2")
        assert {"tp", "pp", "micro_batch", "recompute"} <= set(keys.app.document.texts)
        await keys.press("ctrl+x", *"megatron", "enter", "c")
        assert "--tensor-model-parallel-size 8" in keys.app.clipboard
        await keys.press("ctrl+x", *"sbatch", "enter", "s", *"job.sh", "enter")
        assert "#SBATCH --nodes=64" in Path("job.sh").read_text()

    drive(app_with(model="llama-3.1-70b", gpus=512, seq_len="32k", tp=8), script)


def test_solving_and_applying_the_answer():
    async def script(keys):
        await keys.press("f8")
        await keys.press("1")
        assert keys.app.answers.plan.prediction.usd <= 250_000
        assert {"params", "tokens", "gpus"} <= set(keys.app.document.texts)

    drive(app_with(budget="250k", deadline="6w", gpu="h100"), script)


@pytest.mark.parametrize("command", ["ctrl+x", "f3"])
def test_escape_keeps_a_value_that_a_command_has_used(command):
    async def script(keys):
        await keys.set("gpus", "128")
        await keys.press(command, "escape", "escape", "escape")
        assert keys.app.document.texts == {"gpus": "128"}

    drive(app_with(), script)


def test_a_pin_shows_each_change_as_a_difference():
    async def script(keys):
        await keys.press("ctrl+l")
        await keys.set("usd_per_gpu_hour", "7")
        assert "time same, GPU-hours same, cost +100.0%" in keys.screen
        await keys.command("sweep")
        await keys.type("tp=1,3", "enter")
        assert "3: tp: 3 must divide" in keys.screen

    drive(app_with(), script)


def test_an_allocation_request_from_a_folder():
    for example in (ROOT / "examples").glob("3-*-ablations.toml"):
        Path(example.name).write_text(example.read_text())

    async def script(keys):
        await keys.command("alloc")
        await keys.type("every", "enter", *"node", "enter", "c")
        assert "| Small ablations | 12 |" in keys.app.clipboard
        assert "| Large ablations | 4 |" in keys.app.clipboard

    drive(app_with(), script)


def test_a_log_is_tracked_and_kept():
    async def script(keys):
        await keys.command("from its log")
        await keys.type(str(ROOT / "examples" / "7-under-way.log"), "enter")
        assert "Steady speed" in keys.screen
        await keys.press("enter")
        assert "speed ×0." in keys.screen

    drive(app_with(gpus=64, global_batch=512), script)


def test_choosing_a_partition(program):
    program("sinfo", f"cat {DATA / 'sinfo-samples.txt'}")

    async def script(keys):
        await keys.command("slurm partition")
        while keys.app.document.catalog.partitions is None:
            await keys.pilot.pause(0.02)
        await keys.type("rack", "enter")
        assert "8 × GB200" in keys.screen

    drive(app_with(), script)


def test_markup_and_escape_codes_show_as_text():
    async def script(keys):
        await keys.set("name", "")
        await keys.press("down")
        assert "[red]x\\x1b[2J" in keys.screen

    drive(app_with(name="[red]x\x1b[2J"), script)


def test_every_field_shows_and_doubles_without_a_crash():
    async def script(keys):
        for name in KEYS:
            keys.app.navigation.go_to(name)
            for key in ("pageup", "pagedown", "f1", "escape"):
                keys.app.handle_key(key, "")
            await keys.pilot.pause()
            assert "▶ " + (KEYS[name].label or name)[:18] in keys.screen
            keys.app.document.replace(Sheets({}))

    drive(app_with(), script)


@pytest.mark.parametrize("seed", range(6))
def test_no_run_of_keys_crashes_the_app(seed):
    chance = random.Random(seed)
    moves = [
        "up",
        "down",
        "down",
        "tab",
        "enter",
        "enter",
        "escape",
        "pageup",
        "pagedown",
        "backspace",
        "left",
        "end",
        "ctrl+w",
    ]
    commands = [key for command in COMMANDS if command.name != "quit" for key in command.keys]

    async def script(keys):
        keys.app.exit = keys.app.action_suspend_process = lambda: None
        for _ in range(60):
            for _ in range(8):
                typed = chance.choice("0123456789.kBT%-[]\\é漢 ?sy") if chance.random() < 0.4 else ""
                key = typed or chance.choice(chance.choice([moves, moves, moves, commands, [tab.key for tab in TABS]]))
                keys.app.handle_key(key, typed)
            await keys.pilot.pause()
        assert keys.app.tab.name in keys.screen

    drive(app_with(), script, [*SIZES, (30, 8)][seed % 3])


def test_enter_confirms_a_typed_name_or_takes_a_size_and_esc_drops_typing():
    async def script(keys):
        await keys.type("70B", "enter")
        await keys.set("gpu", "b200")
        await keys.press("enter", "down", *"128", "escape")
        assert (keys.app.dialog, keys.app.document.texts) == (None, {"params": "70B", "gpu": "b200"})

    drive(app_with(), script)


def test_another_files_partition_is_read_before_it_is_planned(program):
    program("sinfo", f"cat {DATA / 'sinfo-samples.txt'}")
    Path("other.toml").write_text('partition = "rack"')

    async def script(keys):
        await keys.command("compare with a file")
        await keys.press("enter")
        assert keys.app.extras.files == ()
        while keys.app.document.catalog.partitions is None:
            await keys.pilot.pause(0.02)
        await keys.press("enter")
        assert keys.app.extras.files[0][1].jobs()[0].cluster.gpu.id == "gb200"

    drive(app_with(), script)


def test_a_file_that_changed_behind_a_draft_still_asks_after_a_second_recovery():
    (path := Path("a.toml")).write_text("gpus = 99")
    keeper = DraftKeeper()
    keeper.keep({"gpus": "16"}, path, "of older content")
    keeper._lock.close()

    async def recover_and_die(keys):
        await keys.press("enter")
        keys.app.files._keeper._lock.close()

    async def recover_and_save(keys):
        await keys.press("enter", "ctrl+s")
        assert "has changed on disk" in keys.screen
        assert path.read_text() == "gpus = 99"

    drive(app_with(), recover_and_die)
    drive(app_with(), recover_and_save)


def test_the_job_is_written_from_the_answer_and_overwrites_only_when_told():
    async def script(keys):
        await keys.press("ctrl+x", "enter", "enter")
        assert "bash job/run.sh" in keys.screen
        Path("job/train.yaml").write_text("mine")
        await keys.press("enter", "ctrl+x", "enter", "enter")
        assert Path("job/train.yaml").read_text() == "mine"
        await keys.press("y")
        assert "lora_r: 16" in Path("job/train.yaml").read_text()

    drive(app_with(method="lora", gpus=1, examples=1000), script)

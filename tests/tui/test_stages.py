"""Files of stages: saving them, the commands, and the app."""

import csv
import io
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine import InputError, Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.app.sheets import Sheets, merged
from llmplan.tui.files import state
from llmplan.tui.files.scenarios import save_programme
from support.app import app_with, drive
from support.plans import CATALOG, ROOT

PATH = Path("p.toml")
EXAMPLES = ROOT / "examples"
TEXT = '''\
format = 1
model = "gpt2"  # small
gpus = 8

# first things first
[[stage]]
name = "warm"
tokens = "1B"  # a guess
repeat = 2

# the long one
[[stage]]  # header
name = "main"
tokens = "10B"
gpus = 16
notes = """
[[stage]]
# not a comment"""

[[stage]]
name = "tune"
after = ["main"]
examples = 1000
'''


@pytest.fixture(autouse=True)
def programme_file(isolated):
    PATH.write_text(TEXT)


def opened(path=PATH):
    return Planner(Document(CATALOG, read_scenario(path)))


def stages_on_disk():
    return tomllib.loads(PATH.read_text())["stage"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_save_changes_only_the_line_that_changed(encoding, ending):
    PATH.write_bytes(TEXT.replace("\n", ending).encode(encoding))
    old = read_scenario(PATH)
    save_programme(PATH, old.programme.changed(0, {"tokens": "2B"}), old)
    assert PATH.read_bytes().decode() == TEXT.replace('"1B"', '"2B"').replace("\n", ending)


def test_comments_move_with_a_stage_that_is_renamed_and_reordered():
    old = read_scenario(PATH)
    warm, main, _ = old.stages
    stages = (main.changed(name="big"), Scenario(name="new", after=[]), warm)
    save_programme(PATH, Programme(old.scenario.changed(max_gpus=64), stages), old)
    top, big, new, last = PATH.read_text().split("\n\n")
    assert top.endswith("# small\ngpus = 8\nmax_gpus = 64")
    assert big.startswith('# the long one\n[[stage]]  # header\nname = "big"')
    assert new == '[[stage]]\nname = "new"\nafter = []'
    assert last == '# first things first\n[[stage]]\nname = "warm"\ntokens = "1B"  # a guess\nrepeat = 2\n'


def test_inline_stages_are_read_and_saved():
    PATH.write_text('# mine\nstage = [{name = "a"}, {name = "b, c"}, {after = ["b, c"]}]\n')
    document = Document(CATALOG, read_scenario(PATH))
    document.apply({"gpus": 2})
    document.save(PATH)
    assert stages_on_disk() == [{"name": "a", "gpus": 2}, {"name": "b, c"}, {"after": ["b, c"]}]
    assert "# mine" in PATH.read_text()


@pytest.mark.parametrize("text", ["[stage]\ngpus = 8", "[[stages]]\ngpus = 8", "[stage.a]\ngpus = 8", "stage = 2"])
def test_a_misspelt_header_is_explained(text):
    PATH.write_text(text)
    with pytest.raises(InputError, match=r"starts with the line \[\[stage\]\]"):
        read_scenario(PATH)


def test_both_sides_changes_to_stages_are_kept():
    a, b, c = ({"name": name, "tokens": f"{size}B", "gpus": str(size)} for size, name in enumerate("abc", 1))
    theirs = Sheets({}, (a | {"gpus": "9"}, {"name": "theirs"}, b))
    mine = Sheets({}, (b, a | {"name": "first"}, c, {"name": "mine"}))
    both = merged(Sheets({}, (a, b, c)), theirs, mine)
    assert both.stages == (b, a | {"name": "first", "gpus": "9"}, {"name": "theirs"}, {"name": "mine"})


def test_waits_survive_renaming_moving_and_removing():
    sheets = Sheets({}, ({}, {"name": "b", "after": "[]"}, {"name": "c"}, {"name": "d", "after": "1, c"}))
    assert sheets.changed(2, {"name": "x, y"}).programme().waits == ((), (), (1,), (0, 2))
    assert sheets.moved(0, 2).programme().waits[3] == (2, 1)
    assert sheets.removed(2).programme().waits == ((), (), (0, 1))
    assert sheets.removed(1).programme().waits == ((), (), (0, 1))


def test_schedule_agrees_with_plan_and_report(llmplan):
    plans, whole = llmplan("plan --json p.toml").records, llmplan("schedule --json p.toml").record
    assert [plan["stage"] for plan in plans] == [stage["name"] for stage in whole["stages"]] == ["warm", "main", "tune"]
    assert whole["stages"][0].keys() >= {"start_s", "end_s", "gpus", "gpu_hours", "usd"}
    for key in ("seconds", "low", "high"):
        assert whole["total"][key] == pytest.approx(sum(plan["time"][key] for plan in plans))
    for key in ("gpu_hours", "node_hours", "request_gpu_hours"):
        assert whole["total"][key] == pytest.approx(sum(plan["time"][key] for plan in (plans[0], *plans)))
    (total,) = (row for row in llmplan("report --json p.toml").records if row["kind"] == "total")
    assert total["amount"] == pytest.approx(whole["total"]["request_gpu_hours"])
    rows = csv.DictReader(io.StringIO(llmplan("schedule --csv p.toml").out))
    assert [row["kind"] for row in rows][:5] == ["stage", "stage", "stage", "total", "month"]


def test_the_manuals_example_gives_the_manuals_keys(llmplan):
    page = (ROOT / "docs" / "programme.md").read_text("utf-8")
    PATH.write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    whole = llmplan("schedule --json p.toml").record
    for key, record in (("stages", whole["stages"][0]), ("total", whole["total"]), ("months", whole["months"][0])):
        assert f"`{key}`: `{' '.join(record)}`" in (ROOT / "docs" / "commands.md").read_text("utf-8")


def test_the_example_fits_on_its_512_gpus(llmplan):
    whole = llmplan("schedule --json", EXAMPLES / "11-programme.toml").record
    assert (whole["total"]["peak_gpus"], "no" in {stage["verdict"] for stage in whole["stages"]}) == (512, False)
    assert "base evaluation" not in whole["critical_path"]


def test_a_plain_scenario_is_a_schedule_of_one_stage(llmplan):
    whole = llmplan("schedule --json --max-gpus 64", EXAMPLES / "3-small-ablations.toml").record
    run_s = llmplan("plan --json", EXAMPLES / "3-small-ablations.toml").record["time"]["seconds"]
    assert whole["total"]["seconds"] == pytest.approx(3 * run_s)


def test_flags_hold_for_every_stage_or_for_the_one_named(llmplan):
    assert [plan["cluster"]["gpus"] for plan in llmplan("plan --json p.toml --gpus 4").records] == [4, 4, 4]
    whole = llmplan("solve --json p.toml --stage MAIN --gpus 4 --budget 500").record
    assert [stage["gpus"] for stage in whole["stages"]] == [8, 4, 8]
    assert 495 < whole["total"]["request_usd"] <= 500
    assert "add --stage NAME; the stages are 'warm', 'main' and 'tune'" in llmplan("layouts p.toml").err
    assert llmplan("cost --json p.toml --stage 2").record["tokens"] == 10**10


@pytest.mark.parametrize("command", ["plan", "schedule", "report", "export sbatch", "plan --stage tune"])
def test_every_command_refuses_a_stage_that_could_never_start(llmplan, command):
    result = llmplan(command, "p.toml", "--max-gpus", 8)
    assert (result.status, result.out) == (2, "")
    assert "p.toml: stage 'main': gpus: 16 is more than max_gpus (8)" in result.err


def test_compare_takes_stages_or_whole_files(llmplan):
    assert [row["stage"] for row in llmplan("compare --json p.toml --stage tune --stage 1").records] == ["tune", "warm"]
    Path("q.toml").write_text(TEXT.replace("repeat = 2", "repeat = 12"))
    rows = llmplan("compare --json p.toml q.toml").records
    extra = rows[-1]["total"]["gpu_hours"] - rows[0]["total"]["gpu_hours"]
    assert extra == pytest.approx(10 * rows[0]["time"]["gpu_hours"])
    assert "Ask for" in llmplan("compare p.toml q.toml").out


def test_the_export_of_a_whole_file_writes_each_stages_own(llmplan):
    PATH.write_text(TEXT.replace('"warm"', '"$(touch x) \'\\nEND_OF_STAGE"'))
    done = subprocess.run(["bash"], input=llmplan("export sbatch p.toml").out, text=True, capture_output=True)
    assert (done.returncode, len(list(Path().glob("?-*/*.sbatch"))), Path("x").exists()) == (0, 3, False)
    assert "(1 run, after 2-main)" in done.stdout
    assert next(Path("3-tune").iterdir()).read_text() == llmplan("export sbatch p.toml --stage tune").out


def test_track_finds_the_stage_of_a_log_and_saves_into_it(llmplan):
    stages = '[[stage]]\nname = "a"\ntokens = "9B"\n\n[[stage]]\nname = "b"\ntokens = "105B"  # kept\n'
    PATH.write_text(f"gpus = 64\nglobal_batch = 512\nmax_gpus = 64\n\n{stages}")
    result = llmplan("track p.toml --save --remember --log", EXAMPLES / "7-under-way.log")
    assert ["Taken for b" in result.err, "the whole takes" in result.err] == [True, True]
    assert ["speed_factor" in stage for stage in stages_on_disk()] == [False, True]
    assert "# kept" in PATH.read_text()
    assert "add --stage NAME" in llmplan("track p.toml --speed 9000").err


def test_a_request_is_saved_and_reopened_as_stages(llmplan):
    files = sorted(EXAMPLES.glob("3-*.toml"))
    first = llmplan("report --unit node-hours --contingency 10% --save request.toml", *files)
    assert llmplan("report request.toml").out == first.out
    assert read_scenario(Path("request.toml")).scenario.gpus_per_node == 4
    assert "already exists" in llmplan("report --save p.toml", *files).err
    assert PATH.read_text() == TEXT


def test_a_saved_request_keeps_the_order_of_a_programme_in_it(llmplan):
    PATH.write_text(f"max_gpus = 32\n{TEXT}")
    llmplan("report --save request.toml", EXAMPLES / "3-small-ablations.toml", "p.toml")
    saved = read_scenario(Path("request.toml")).programme
    assert (saved.waits, saved.shared.max_gpus, saved.stages[1].max_gpus) == (((), (), (1,), (2,)), 32, None)


@pytest.mark.parametrize("size", [(120, 40), (80, 24)])
def test_an_edit_shows_whose_the_key_is_and_what_it_did_to_the_total(size):
    async def script(keys):
        await keys.press("shift+down", "ctrl+f", *"gpus", "enter")
        assert "This stage's own; the shared one is 8." in keys.screen
        await keys.press("backspace")
        assert "Shared; typing makes it this stage's own." in keys.screen
        await keys.set("usd_per_gpu_hour", "100")
        assert "to the total: time same, GPU-hours same, cost 2" in keys.screen
        await keys.press("shift+up", "shift+up")
        assert ["Editing the shared keys" in keys.screen, "not by 1 stage" in keys.screen] == [True, True]
        await keys.press("ctrl+z")
        assert "Stage 2 of 3: main" in keys.screen
        await keys.press("ctrl+s")

    drive(opened(), script, size)
    assert PATH.read_text() == TEXT.replace("gpus = 16\n", "")


def test_stages_are_added_moved_renamed_removed_and_all_undone():
    async def script(keys):
        await keys.press("f12", "down", "r", *"big", "enter", "f12", "c", *"warm", "enter")
        assert "there is a stage named 'warm' already" in keys.screen
        await keys.press(*"er", "enter", "f12", "[", "[", "down", "d", "enter", "ctrl+s")
        assert [stage["name"] for stage in stages_on_disk()] == ["warmer", "big", "tune"]
        assert stages_on_disk()[2]["after"] == ["big"]
        await keys.press(*["ctrl+z"] * 5)
        assert keys.app.document.sheets == Document(CATALOG, original).sheets

    original = read_scenario(PATH)
    drive(opened(), script)


def test_a_plain_scenario_becomes_a_programme_and_is_solved():
    async def script(keys):
        assert "Schedule" not in keys.screen
        await keys.press("f12", "a", *"tune", "enter")
        await keys.set("examples", "1000")
        await keys.set("budget", "500")
        await keys.press("shift+up", "f8")
        await keys.press("1")
        assert 495 < keys.app.totals.schedule.total.request_usd <= 500
        await keys.press("ctrl+s", "enter")

    drive(app_with(model="gpt2", tokens="1B"), script)
    saved = tomllib.loads(Path("programme.toml").read_text())
    assert (saved.keys(), saved["stage"][1]) == (
        {"format", "model", "budget", "stage"},
        {"name": "tune", "examples": 1000},
    )


def test_a_circle_or_a_fault_in_another_stage_leaves_no_total_unlabelled():
    async def script(keys):
        await keys.set("after", "tune")
        assert ["goes in a circle" in keys.screen, "In all " in keys.screen.splitlines()[1]] == [True, False]
        await keys.press("escape", "shift+down")
        await keys.set("gpu", "no-such")
        await keys.press("shift+up")
        assert "no total: stage 'main': gpu" in keys.screen

    drive(opened(), script)


def test_a_draft_holds_the_stages():
    async def edit(keys):
        await keys.press("f12", "a", "enter")
        await keys.set("gpus", "3x")
        assert keys.app.files.keep_draft()
        (draft,) = state.state_folder().glob("draft-*.toml")
        draft.rename(draft.with_name("draft-left.toml"))

    async def recover(keys):
        assert "4 stages" in keys.screen
        await keys.press("enter")
        assert keys.app.document.sheets.stages[1] == {"name": "stage 4", "gpus": "3x"}

    drive(opened(), edit)
    drive(app_with(), recover)


def test_saving_over_a_changed_file_keeps_both_sides_stages():
    async def script(keys):
        await keys.set("tokens", "2B")
        PATH.write_text(TEXT + '\n[[stage]]\nname = "theirs"  # new\n')
        await keys.press("ctrl+s")
        assert "theirs is only on disk" in keys.screen
        await keys.press("b")

    drive(opened(), script)
    assert PATH.read_text() == TEXT.replace('"1B"', '"2B"') + '\n[[stage]]\nname = "theirs"  # new\n'


def test_the_app_saves_a_request_and_reopens_it():
    async def script(keys):
        await keys.command("alloc")
        await keys.type("every", "enter", *"one file", "enter", "enter")
        await keys.press("ctrl+o", *"request", "enter")
        assert "Stage 1 of 4" in keys.screen

    drive(app_with(), script)

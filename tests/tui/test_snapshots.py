import pytest

from llmplan.catalogs.data.runs import shipped_runs
from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.validation import try_run
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.render.lines import lines_of
from llmplan.tui.views.tables import chinchilla_view, per_gpu_view
from support.app import app_with, settle
from support.plans import CATALOG, FINE_TUNE, ROOT, job
from support.snapshots import locked

GRPO = read_scenario(ROOT / "examples" / "9-grpo.toml").scenario.given()
SCREENS = {
    "overview": ({}, []),
    "memory": (FINE_TUNE, ["f3"]),
    "layouts": ({"model": "llama-3.1-70b", "gpus": 512, "seq_len": "32k"}, ["f4"]),
    "cost": ({"gpus": 64}, ["f5"]),
    "scaling": ({"tokens": "15T", "inference_tokens": "50T", "unique_tokens": "3T"}, ["f6"]),
    "compare": (
        {"gpus": 64},
        ["ctrl+l", "ctrl+f", *"gpus", "enter", "pageup", "ctrl+p", *"sweep", "enter", "enter"],
    ),
    "solve": ({"budget": "250k", "deadline": "6w"}, ["f8"]),
    "designs": ({"gpu": "h200", "gpus": 256, "duration": "60d"}, ["f8"]),
    "rent_or_own": ({"gpus": 64, "duration": "3y", "utilization": "70%"}, ["f5"]),
    "grpo": (GRPO, []),
    "grpo_layouts": (GRPO, ["f4"]),
    "peak": ({"gpu": "a100-80gb"}, ["f10"]),
}


@pytest.mark.parametrize("size", [(120, 40), (80, 24)], ids=["120x40", "80x24"])
@pytest.mark.parametrize("name", SCREENS)
def test_screen(snap_compare, name, size):
    keys, presses = SCREENS[name]

    async def prepare(pilot):
        await settle(pilot)
        await pilot.press(*presses)
        await settle(pilot)

    assert snap_compare(app_with(**keys), terminal_size=size, run_before=prepare)


@pytest.mark.parametrize("size", [(120, 40), (80, 24)], ids=["120x40", "80x24"])
@pytest.mark.parametrize("presses", [["shift+down"] * 3 + ["down"] * 3 + ["pageup"], ["f12"]], ids=["edit", "list"])
def test_programme(snap_compare, presses, size):
    async def prepare(pilot):
        await settle(pilot)
        await pilot.press(*presses)
        await settle(pilot)

    app = Planner(Document(CATALOG, read_scenario(ROOT / "examples" / "11-programme.toml")))
    assert snap_compare(app, terminal_size=size, run_before=prepare)


def test_the_programmes_schedule(llmplan, request):
    text = llmplan("schedule", ROOT / "examples" / "11-programme.toml").out
    assert text == locked("schedule.txt", text, request)


@pytest.mark.parametrize("name", ["per_gpu", "chinchilla"])
def test_table(name, request):
    work = job(model="llama-3.1-70b", tokens="1.4T")
    blocks = per_gpu_view(work, {}) if name == "per_gpu" else chinchilla_view(work)
    text = "".join("".join(span.text for span in line.spans).rstrip() + "\n" for line in lines_of(blocks, 78))
    assert text == locked(f"{name}_table.txt", text, request)


def test_predictions_for_the_shipped_runs(request):
    """Not a test of accuracy: it makes every change in a prediction show in the diff."""
    lines = ["id,tokens_per_s_per_gpu,allocated_gib,reserved_gib,verdict"]
    for run in shipped_runs():
        trial = try_run(run, resolve(run.scenario, CATALOG))
        figures = (trial.speed.tokens_per_s_per_gpu, trial.memory.allocated_gib, trial.memory.reserved_gib)
        lines.append(",".join([run.id, *(f"{figure:.4g}" for figure in figures), trial.memory.verdict]))
    assert lines == locked("predictions.csv", "\n".join(lines) + "\n", request).splitlines()

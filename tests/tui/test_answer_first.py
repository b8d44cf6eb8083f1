"""What each job is shown first, in the shell and in the app."""

import subprocess
from pathlib import Path

import pytest

from llmplan.catalogs import open_scenario
from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine import plan
from llmplan.engine.questions.remedies import methods_side_by_side
from llmplan.engine.questions.speedups import speedups
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import TABS
from llmplan.tui.cli import output
from llmplan.tui.views.memory import ranked_remedies
from support.app import app_with, drive
from support.plans import CATALOG, ROOT, job, planned

SIZES = [(120, 40), (80, 24)]
LORA = """
model_name_or_path: Qwen/Qwen3.5-9B
stage: sft
finetuning_type: lora
dataset: unheard_of
cutoff_len: 4096
per_device_train_batch_size: 2
gradient_accumulation_steps: 8
bf16: true
use_dora: true
use_galore: true
"""
PLANS = [
    "",
    "--model kimi-k2 --gpus 4096 --job-limit 1d --budget 1k --deadline 1d",
    "--model qwen3-235b-a22b --objective grpo --gpus 512",
    "--model qwen3-vl-8b --images-per-example 2 --objective dpo --gpu 4090 --gpus 3 --eval-examples 50",
    "lora.yaml --gpu 4090 --gpus 1",
    "lora.yaml --gpu 4090 --gpus 2 --method qlora --fused-loss --seq-len 1024 --packing --zero 3 --micro-batch 1",
    *map(str, sorted((ROOT / "examples").glob("*.toml"))),
]


@pytest.mark.parametrize("width", [110, 80])
@pytest.mark.parametrize("words", PLANS, ids=lambda words: words[-30:])
def test_a_plan_is_one_screen(llmplan, monkeypatch, words, width):
    Path("lora.yaml").write_text(LORA)
    monkeypatch.setattr(output, "_WIDEST", width)
    result = llmplan("plan", words) if words.endswith(".toml") else llmplan(f"plan {words}")
    assert (result.status, "Budget" in result.out) == (0, True)
    assert len(result.out.splitlines()) <= 36


def test_the_rest_is_behind_full(llmplan):
    assert [part in llmplan("plan").out for part in ("Memory per GPU", "Calendar time")] == [False, False]
    assert all(part in llmplan("plan --full").out for part in ("Memory per GPU", "Calendar time", "What to ask for"))
    assert "unlikely in a run this short" in llmplan("plan --method lora --gpus 1 --full").out


def test_the_command_that_it_offers_makes_it_fit(llmplan):
    (line,) = (each for each in llmplan("plan --gpus 1").out.splitlines() if "# the first change" in each)
    assert llmplan(line.partition("llmplan ")[2].partition("#")[0] + "--json").record["memory"]["verdict"] == "fits"


@pytest.mark.parametrize("keys", [{}, {"model": "qwen3-30b-a3b", "gpus": 64}, {"objective": "grpo", "gpus": 16}])
def test_a_quick_speed_up_promises_no_more_than_it_gives(keys):
    before = planned(**keys)
    quick = speedups(before, is_quick=True)
    assert quick
    for speedup in quick:
        searched = planned(**before.job.scenario.changed(**speedup.changes).given()).prediction
        assert searched.time.seconds <= 1.02 * speedup.prediction.time.seconds  # the search takes a near-tie


def test_the_methods_are_compared_under_one_trainer():
    plans = {method: plan for method, (_, plan) in methods_side_by_side(job()).items()}
    assert len({plan.job.recipe.framework.name for plan in plans.values()}) == 1
    assert len({(plan.job.data.tokens, plan.job.recipe.fused_kernels) for plan in plans.values()}) == 1


def test_a_fine_tune_takes_four_fields_from_an_empty_start():
    async def script(keys):
        assert all(tab.name in keys.screen.splitlines()[0] for tab in TABS)
        assert all(key in keys.screen for key in ("model", "method", "examples", "seq_len"))
        await keys.press(*"qwen3-8b", "down", *"lora", "down", *"30k", "down", "down", *"a100-80gb")
        assert "for 30,000 examples on 8 × A100 80GB" in keys.screen
        assert "Write the job" in keys.screen

    drive(app_with(), script, (80, 24))


@pytest.mark.parametrize("size", SIZES)
def test_a_config_that_does_not_fit_opens_on_its_fixes(size):
    Path("lora.yaml").write_text(LORA)
    document = Document(CATALOG, read_scenario(Path("lora.yaml")))
    document.apply({"gpu": "4090", "gpus": 1})

    async def script(keys):
        assert keys.app.dialog is None
        assert ("Changes that make it fit" in keys.screen, "405B" in keys.screen) == (True, False)
        assert sum(bool(row.key) for row in keys.app.form.entries(document)) <= 12
        await keys.press("ctrl+t", "1")
        assert "Fits:" in keys.screen
        await keys.command("chinchilla")
        assert "One card, by rule" in keys.screen

    drive(Planner(document), script, size)


def test_reinforcement_learning_opens_on_its_phases():
    async def script(keys):
        assert keys.app.answers.blocks[0].text.startswith("The phases of a step")

    drive(app_with(objective="grpo", gpus=16), script)


def test_the_table_has_the_prediction_beside_the_rule():
    async def script(keys):
        gpu_months = keys.app.answers.plan.prediction.time.gpu_hours / (30 * 24)
        (row,) = (line for line in keys.screen.splitlines() if "• H100 SXM" in line)
        assert row.split()[-5:-1] == ["7.5", "GPU-months", f"{gpu_months:.1f}", "GPU-months"]

    drive(app_with(), script)


def test_solve_with_no_model_has_its_answer_in_the_header():
    async def script(keys):
        await keys.press("f8")
        assert keys.screen.splitlines()[1].startswith("Solved: ")
        assert "network 400 Gbit/s" in keys.screen

    drive(app_with(budget="250k", deadline="6w", gpu="h100"), script)


def test_a_config_s_first_fix_names_its_value(llmplan):
    lines = llmplan("plan --gpu 4090 --gpus 1", ROOT / "examples/8-will-it-run.yaml").out.splitlines()
    assert [line for line in lines if line.endswith("--recompute full  # the first change")]


@pytest.mark.parametrize("question", ["--model qwen3.5-9b --examples 30k --deadline 1d", "--budget 9k --gpu h100"])
def test_solve_gives_a_command_to_paste_that_writes_its_answer(llmplan, question):
    printed = llmplan(f"solve {question}").out.rpartition("─\n")[2]
    words = subprocess.run(["bash", "-c", 'llmplan() { echo "$@"; }\n' + printed], capture_output=True, text=True)
    assert llmplan(words.stdout.strip()).status == 0
    solved, written = llmplan(f"solve {question} --json").record, llmplan("plan job/run.sh --json").record
    assert written["cluster"] == solved["cluster"]
    assert written["time"]["training_s"] == pytest.approx(solved["time"]["training_s"], rel=0.01)


@pytest.mark.parametrize("config", ["lora.yaml", ROOT / "examples/8-will-it-run.yaml"])
def test_a_config_s_fixes_give_what_they_promise(config):
    Path("lora.yaml").write_text(LORA)
    card = {"gpu": "rtx-4090", "gpus": 1}
    opened = open_scenario(config, **card)
    found = ranked_remedies(plan(opened.scenario, opened.catalog), read_scenario(Path(config)).imported)
    assert found
    for remedy in found:
        applied = plan(*open_scenario(config, **card | remedy.changes)[:2]).prediction
        assert applied.time.seconds == pytest.approx(remedy.prediction.time.seconds, rel=0.01), remedy.changes


@pytest.mark.parametrize(
    "flags",
    [
        "--model qwen3-4b --objective distill --teacher qwen3-32b --examples 20k",
        "--model qwen3-30b-a3b --objective grpo",
        "--model qwen3-1.7b --objective dpo --gpus 1 --examples 20k",
        "--model qwen3-0.6b --objective grpo --gpus 1",
        "--model qwen3.5-4b --framework unsloth --method lora --gpus 1 --examples 20k",
    ],
)
def test_the_folder_is_the_job_that_was_planned(llmplan, flags):
    assert llmplan(f"export job {flags} --out job").status == 0
    planned, written = (llmplan(f"plan {what} --json").record for what in (flags, "job/run.sh"))
    assert written["time"]["training_s"] == pytest.approx(planned["time"]["training_s"], rel=0.01)
    assert written["memory"]["peak_gib"] == pytest.approx(planned["memory"]["peak_gib"], rel=0.01)


def test_a_mistyped_data_file_and_a_card_s_size_are_asked_about(llmplan):
    assert "no such file: 'trian.jsonl'" in llmplan("export job --dataset trian.jsonl --out job").err
    assert all(card in llmplan("plan --gpu 24GB").err for card in ("rtx-4090", "l4"))


def test_a_file_that_asks_for_a_model_opens_on_solve():
    async def script(keyboard):
        assert app.tab.name == "Solve"

    drive(app := Planner(Document(CATALOG, read_scenario(ROOT / "examples/4-budget.toml"))), script)

import json
import tomllib
from pathlib import Path

import pytest

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from support.app import app_with, drive
from support.plans import CATALOG, ROOT

CONFIG = """\
base_model: llama-3.2-1b
datasets:
  - path: train.jsonl
sequence_len: 2048
adapter: lora
lora_r: 8
lora_target_linear: true
micro_batch_size: 4
gradient_accumulation_steps: 2
num_epochs: 1
bf16: true
"""
CARD = "--gpu 4090 --gpus 1"


@pytest.fixture(autouse=True)
def config(isolated):
    """No test may change it."""
    Path("train.yaml").write_text(CONFIG)
    Path("train.jsonl").write_text("".join(json.dumps({"input_ids": [0] * length}) + "\n" for length in (100, 300)))
    yield
    assert Path("train.yaml").read_text() == CONFIG


def test_import_gives_the_tool_and_the_keys(llmplan):
    record = llmplan("import train.yaml --json --gpus 2").record
    assert (record["tool"], record["missing"]) == ("axolotl", ["gpu", "examples", "tokens_per_example"])
    assert record["scenario"].items() >= {"seq_len": 2048, "micro_batch": 4, "packing": False, "gpus": 2}.items()
    assert record["assumed"]


def test_what_import_prints_is_a_scenario_with_the_same_plan(llmplan):
    flags = f"{CARD} --tokens 1M"
    Path("run.toml").write_text(llmplan(f"import train.yaml {flags}").out)
    direct, saved = llmplan(f"plan train.yaml {flags} --json").record, llmplan("plan run.toml --json").record
    assert (direct["time"], direct["memory"]) == (saved["time"], saved["memory"])


@pytest.mark.parametrize("command", ["layouts", "cost", "gpus", "export sbatch", "sweep --vary gpus=1,2", "report"])
def test_every_command_opens_it_and_says_what_it_lacks(llmplan, command):
    result = llmplan(f"{command} train.yaml --gpus 1")
    assert result.status == 0, result.err
    assert result.err.count("for you to set: gpu (taken as") == result.err.count("tokens_per_example = 200") == 1


def test_flags_override_the_measured_data_and_data_overrides_the_config(llmplan):
    Path("other.jsonl").write_text(json.dumps({"input_ids": [0] * 1500}))
    extras = ("", "--examples 10", "--tokens 1M", "--data other.jsonl")
    tokens = [llmplan(f"plan train.yaml {CARD} --json {extra}").record["data"]["tokens"] for extra in extras]
    assert tokens == [400, 2000, 10**6, 1500]


def test_a_what_if_comes_back_in_the_tools_words(llmplan):
    assert llmplan(f"plan train.yaml {CARD} --json").record["config_changes"] == []
    assert "set `micro_batch_size: 1`" in llmplan(f"plan train.yaml {CARD} --micro-batch 1").out


@pytest.mark.parametrize("command", ["data train.jsonl --save train.yaml", "track train.yaml --speed 5000 --save"])
def test_no_command_writes_to_it(llmplan, command):
    result = llmplan(command)
    assert (result.status, "never writes" in result.err) == (2, True)


def test_a_scenario_is_one_whatever_its_name(llmplan):
    Path("odd.yaml").write_text("gpus = 16\n")
    assert llmplan("data train.jsonl --save odd.yaml").status == 0
    assert tomllib.loads(Path("odd.yaml").read_text())["gpus"] == 16


def test_the_app_goes_from_a_config_to_the_lines_to_change_and_saves_a_scenario():
    async def script(keys):
        await keys.press("ctrl+o", *"train.y", "enter")
        assert "From axolotl" in keys.screen
        assert "Measured train.jsonl: examples = 2" in keys.screen
        await keys.press(*["down"] * 4, *"4090", "down", "1")
        await keys.set("micro_batch", "1")
        assert "set `micro_batch_size: 1`" in keys.screen
        await keys.press("ctrl+s", "enter")
        assert "In train.yaml: set `micro_batch_size: 1`" in keys.screen

    drive(app_with(), script)
    saved = tomllib.loads(Path("train.toml").read_text())
    assert saved.items() >= {"gpu": "4090", "gpus": 1, "examples": 2, "micro_batch": 1, "lora_rank": 8}.items()


def test_the_app_keeps_a_flag_over_what_it_measures():
    async def script(keys):
        assert keys.app.document.job.data.tokens == 10 * 200

    document = Document(CATALOG, read_scenario(Path("train.yaml")))
    document.apply({"examples": 10})
    drive(Planner(document), script)


def test_what_the_answer_rests_on_comes_before_it(llmplan):
    Path("a.sh").write_text("trl sft --model_name_or_path Qwen/Qwen3-4B --use_peft --use_dora --bf16 True")
    above, _, _ = llmplan("plan a.sh --gpus 1").out.partition("GPU-hours")
    assert "gpu (taken as H100 SXM)" in above
    assert "leaves out 1 setting" in above


def test_an_assumption_that_a_flag_replaced_is_not_listed(llmplan):
    Path("a.yaml").write_text("model_name_or_path: gpt2\nstage: sft\ntemplate: default\nmax_samples: 1000\n")
    assert "examples = 1000" in llmplan("plan a.yaml --full").out
    assert "examples = 1000" not in llmplan("plan a.yaml --full --examples 30").out


def test_a_config_that_cannot_be_planned_shows_no_other_models_answer():
    Path("theirs.yaml").write_text(CONFIG.replace("llama-3.2-1b", "acme/unheard-of"))

    async def script(keys):
        assert "No answer yet" in keys.screen
        assert "GPU-hours" not in keys.screen
        await keys.press("enter", *"gpt2")
        assert "GPU-hours" in keys.screen

    drive(Planner(Document(CATALOG, read_scenario(Path("theirs.yaml")))), script)


def test_the_example_fits_only_after_its_change(llmplan):
    command = f"plan {ROOT / 'examples' / '8-will-it-run.yaml'} {CARD} --json"
    assert llmplan(command).record["memory"]["verdict"] == "no"
    changed = llmplan(f"{command} --recompute full").record
    assert changed["memory"]["verdict"] == "fits"
    assert "set `gradient_checkpointing: true`" in changed["config_changes"]

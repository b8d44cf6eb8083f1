"""What a trainer's config leaves open, and the advice that it gets."""

import json
import re
from pathlib import Path

import pytest

from support.configs import applied_as_told

ON_A_4090 = "--gpu 4090 --gpus 1"
LLAMA_FACTORY = """\
model_name_or_path: Qwen/Qwen3-8B
stage: sft
finetuning_type: lora
cutoff_len: 2048
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
bf16: true
"""
AXOLOTL = """\
base_model: Qwen/Qwen3-8B
adapter: lora
lora_target_linear: true
sequence_len: 2048
micro_batch_size: 4
gradient_checkpointing: true
"""
TRL = """\
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
dtype: bfloat16
bf16: true
use_vllm: true
per_device_train_batch_size: 4
gradient_accumulation_steps: 8
num_generations: 16
max_completion_length: 8192
max_steps: 500
"""


def plan_of(llmplan, text, flags=""):
    Path("a.yaml").write_text(text)
    return llmplan(f"plan a.yaml --json {flags}").record


def with_data(*entries):
    return AXOLOTL + f"datasets: {json.dumps(list(entries))}\n"


def test_a_config_with_no_model_gets_a_question(llmplan):
    Path("a.yaml").write_text("per_device_train_batch_size: 2\nmax_steps: 100\n")
    refused = llmplan("plan a.yaml")
    assert (refused.status, refused.out, "model: the config names none" in refused.err) == (2, "", True)
    assert llmplan("plan a.yaml --model qwen3-4b --json").record["model"]["name"] == "Qwen3 4B"


@pytest.mark.parametrize(
    ("text", "examples", "mean"),
    [
        (with_data({"path": "HuggingFaceH4/ultrachat_200k"}), 207_843, 1188),
        (with_data({"path": "yahma/alpaca-cleaned", "split": "train[:10%]"}), 5176, 170),
        (with_data({"path": "yahma/alpaca-cleaned"}, {"path": "me/private"}), 51_760, 170),
        (with_data({"path": "AI-MO/NuminaMath-CoT"}), 859_494, 500),  # its published length is of the prompts alone
        (with_data({"path": "me/private"}), 1000, 500),
        (AXOLOTL.replace("adapter: lora", ""), 1000, 500),
        ("model_name_or_path: gpt2\ndataset_name: yahma/alpaca-cleaned\nnum_train_epochs: 1\n", 51_760, 170),
    ],
)
def test_data_that_is_not_on_disk_has_its_published_size_or_a_thousand_examples(text, examples, mean, llmplan):
    plan = plan_of(llmplan, text, "--packing")
    assert plan["data"]["tokens"] == examples * mean
    assert ("Not counted" in str(plan["warnings"])) == ("me/private" in text) == ("me/private" in str(plan["warnings"]))


def test_a_file_and_a_published_set_are_counted_together(llmplan):
    Path("own.jsonl").write_text((json.dumps({"input_ids": [1] * 1000}) + "\n") * 100)
    plan = plan_of(llmplan, with_data({"path": "own.jsonl"}, {"path": "Intel/orca_dpo_pairs"}), "--packing")
    assert plan["data"]["tokens"] == pytest.approx(100 * 1000 + 12_859 * 365, rel=1e-3)


def test_a_layout_keeps_a_configs_batch_and_data(llmplan):
    plain, split = (plan_of(llmplan, TRL, f"--gpus 8 {flags}") for flags in ("", "--cp 2"))
    assert split["data"] == plain["data"]
    assert "set `gradient_accumulation_steps: 16`" in split["config_changes"]


def remedy_rows(llmplan, text, flags=""):
    Path("a.yaml").write_text(text)
    out = llmplan(f"plan a.yaml --full {ON_A_4090} --examples 50k --tokens-per-example 700 {flags}").out
    return re.findall(r"(?m)^\d .*", out.partition("Changes that")[2].partition("What takes")[0])


@pytest.mark.parametrize("text", [LLAMA_FACTORY, AXOLOTL], ids=["llamafactory", "axolotl"])
def test_remedies_that_plainly_fit_in_the_users_own_trainer_come_first(text, llmplan):
    rows = remedy_rows(llmplan, text)
    order = [(" fits " not in row, "another trainer" in row) for row in rows]
    assert (order[0], order) == ((False, False), sorted(order))
    assert all(re.search(r"cuts \d+% of the examples", row) for row in rows if "seq_len" in row)


def test_qlora_comes_before_cutting_the_examples_and_packing_is_offered(llmplan):
    rows = "\n".join(remedy_rows(llmplan, LLAMA_FACTORY.replace("Qwen3-8B", "Qwen3-4B")))
    assert "packing = true" in rows
    rows = "\n".join(remedy_rows(llmplan, LLAMA_FACTORY, "--fused-loss"))
    assert -1 < rows.find("qlora") < rows.find("seq_len")
    rows = "\n".join(remedy_rows(llmplan, LLAMA_FACTORY, "--fused-loss --micro-batch 3"))
    assert "expandable_segments = true" in rows


WHAT_IFS = ["--fused-loss", "--fused-kernels", "--offload-activations", "--method full", "--method qlora", "--packing"]


@pytest.mark.parametrize("flags", [*WHAT_IFS, "--compiled --micro-batch 1", "--global-batch 64"])
@pytest.mark.parametrize("text", [LLAMA_FACTORY, AXOLOTL], ids=["llamafactory", "axolotl"])
def test_a_what_if_applied_as_told_gives_the_same_plan(text, flags, llmplan):
    what_if = plan_of(llmplan, text, f"--gpus 1 {flags}")
    edits = [line for line in what_if["config_changes"] if not line.startswith("that makes the batch")]
    applied = plan_of(llmplan, applied_as_told(text, edits), "--gpus 1")
    assert {key: applied[key] for key in ("memory", "speed", "time")} == {
        key: what_if[key] for key in ("memory", "speed", "time")
    }


def test_a_what_if_that_the_tool_would_not_carry_out_says_so(llmplan):
    plan = plan_of(llmplan, LLAMA_FACTORY.replace("sft", "dpo"), "--fused-loss")
    assert "this config has no option for fused_loss = true" in plan["config_changes"]


def test_the_allocators_setting_is_read_from_a_script(llmplan):
    Path("a.yaml").write_text(LLAMA_FACTORY)
    Path("a.sh").write_text("export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\nllamafactory-cli train a.yaml\n")
    assert llmplan("import a.sh --json").record["scenario"]["expandable_segments"] is True


def test_sharding_a_config_that_trains_bf16_weights_brings_master_weights(llmplan):
    text = AXOLOTL.replace("adapter: lora", "")
    assert plan_of(llmplan, text, "--gpus 8")["training"]["precision"] == "pure-bf16"
    sharded = plan_of(llmplan, text, "--gpus 8 --zero 3")
    assert sharded["training"]["precision"] == "bf16"
    assert all(line.startswith("set `") for line in sharded["config_changes"])

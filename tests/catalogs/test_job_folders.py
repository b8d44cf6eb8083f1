"""Folders that train: what they hold, that they read back, and that nobody's text or file comes to harm."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from llmplan.catalogs.exports.kinds import WRITTEN, export
from llmplan.catalogs.trainers.prepare_data import converted
from llmplan.engine import InputError
from llmplan.engine.planning import plan_job
from support.exports import read_back, seeded_fine_tunes
from support.plans import job

LORA = "--model qwen3-8b --method lora --gpus 1 --examples 1000"
OWN = """\
# My run.
model_name_or_path: Qwen/Qwen3-8B  # the chat model
stage: sft
do_train: True
finetuning_type: lora
lora_rank: 8
dataset: alpaca_en_demo
template: qwen3

# Sizes.
cutoff_len: 2048
per_device_train_batch_size: 4
learning_rate: 1.0e-4
bf16: true
"""
HOSTILE = "a'b\"; touch owned; $(touch owned) `touch owned` #: {x}"


def started(folder, *arguments):
    """With a python that only writes down what it is given."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin/python").write_text(f'#!/bin/bash\nprintf "%s\\n" "$@" >>{Path.cwd()}/given\n')
    Path("bin/python").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}"}
    return subprocess.run(["bash", f"{folder}/run.sh", *arguments], env=environment, capture_output=True, check=False)


@pytest.mark.parametrize("trainer", WRITTEN)
def test_an_export_reads_back_as_the_plan_or_says_why_not(trainer):
    unchanged = 0
    for keys in seeded_fine_tunes(trainer, 12):
        with suppress(InputError):
            result = export(job(**keys), trainer, folder=Path("job"))
            if not any("runs this with" in note for note in result.notes):
                ours, theirs = plan_job(job(**keys)).prediction, read_back(result.files).prediction
                assert theirs.time.seconds == pytest.approx(ours.time.seconds, rel=0.02), keys
                assert theirs.memory.peak_gib == pytest.approx(ours.memory.peak_gib, rel=0.02), keys
                unchanged += 1
    assert unchanged >= 4


def test_the_shell_plans_a_folder_that_it_wrote(llmplan):
    written = llmplan(f"export job {LORA} --dataset org/chats --out job")
    assert "bash job/run.sh" in written.out
    again, first = llmplan("plan job/run.sh --json").record, llmplan(f"plan {LORA} --json").record
    assert (again["layout"], again["time"]["seconds"]) == (first["layout"], pytest.approx(first["time"]["seconds"]))
    config = yaml.safe_load(Path("job/train.yaml").read_text())
    assert (config["model_name_or_path"], config["learning_rate"]) == ("Qwen/Qwen3-8B", 2e-4)
    assert {"liger-kernel", "peft"} < set(Path("job/requirements.txt").read_text().split())


@pytest.mark.parametrize("trainer", ["trl", "llamafactory", "axolotl", "unsloth"])
def test_users_text_stays_text(llmplan, trainer):
    name = ("--name", f"{HOSTILE}\ntouch owned")
    assert llmplan(f"export {trainer} {LORA} --out", HOSTILE, "--dataset", HOSTILE, *name).status == 0
    assert started(HOSTILE, "--seed", "two words").returncode == 0
    given = Path("given").read_text().splitlines()
    assert HOSTILE in given
    assert given[-2:] == ["--seed", "two words"]
    assert not list(Path().rglob("owned"))


def test_a_run_stops_until_the_reward_is_written(llmplan):
    assert "job/reward.py, line" in llmplan(f"export trl {LORA} --objective grpo --dataset org/maths --out job").out
    assert (started("job").returncode, Path("given").exists()) == (2, False)
    reward = Path("job/reward.py")
    reward.write_text(re.sub("raise .*", "return [0]", reward.read_text()))
    assert started("job").returncode == 0


def test_nothing_is_overwritten_unasked(llmplan):
    command = f"export trl {LORA} --out job"
    assert [llmplan(command).status for _ in range(2)] == [0, 0]
    Path("job/train.yaml").write_text("mine")
    assert "--force" in llmplan(command).err
    assert Path("job/train.yaml").read_text() == "mine"
    assert llmplan(f"{command} --force").status == 0


def test_ones_own_config_is_never_written_to(llmplan):
    Path("train.yaml").write_text(OWN)
    assert "your own file" in llmplan("export config train.yaml --method qlora --gpus 1 --out . --force").err
    assert Path("train.yaml").read_text() == OWN


def test_a_config_comes_back_with_only_the_change(llmplan):
    Path("train.yaml").write_text(OWN)
    what_if = "train.yaml --gpus 1 --seq-len 1024 --method qlora"
    copy = llmplan(f"export config {what_if}").out
    assert copy.startswith(OWN.replace("2048", "1024"))
    assert yaml.safe_load(copy)["quantization_bit"] == 4
    subprocess.run(["patch", "-p0"], input=llmplan(f"export config {what_if} --diff").out, text=True, check=True)
    assert Path("train.yaml").read_text() == copy


@pytest.mark.parametrize(
    ("name", "text", "changed"),
    [
        ("a.sh", "swift sft \\\n  --model Qwen/Qwen3-8B \\\n  --lora_rank 8 # small\n", "--lora_rank 32 # small"),
        (
            "a.py",
            "from trl import *\nfrom peft import LoraConfig\n"
            "SFTTrainer('Qwen/Qwen3-8B', peft_config=LoraConfig(r=8)).train()  # é\n",
            "LoraConfig(r=32)).train()  # é",
        ),
    ],
)
def test_a_script_comes_back_changed(llmplan, name, text, changed):
    Path(name).write_text(text.replace("*", "SFTTrainer"))
    assert changed in llmplan(f"export config {name} --gpus 1 --lora-rank 32").out


def test_a_refusal_names_a_trainer_that_can(llmplan):
    refusal = llmplan(f"export llamafactory {LORA} --objective grpo --out job").err
    assert "LLaMA-Factory can't express objective = grpo. " in refusal
    assert "trl" in refusal
    assert not Path("job").exists()


@pytest.mark.parametrize("trainer", ["megatron", "torchtitan"])
def test_pretraining_gets_a_folder_too(llmplan, trainer):
    assert llmplan(f"export {trainer} --model llama-3.1-8b --gpus 16 --job-limit 24h --out job").status == 0
    assert {"run.sh", "job.sbatch", "requirements.txt"} <= {path.name for path in Path("job").iterdir()}
    assert started("job").returncode == 2


def test_a_data_set_is_measured_for_every_stage(llmplan):
    rows = [{"text": "word " * 200}] * 30
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("run.toml").write_text('dataset = "a.jsonl"\n[[stage]]\nname = "a"\n[[stage]]\nname = "b"\nepochs = 2\n')
    once, twice = (record["data"]["tokens"] for record in llmplan("plan run.toml --json").records)
    assert (once, twice) == pytest.approx((30 * 200, 60 * 200), rel=0.25)


TURNS = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": TURNS},
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
        {"instruction": "Q", "input": "", "output": "A"},
        {"prompt": TURNS[:1], "completion": TURNS[1:]},
        {"question": "Q", "answer": "A"},
    ],
)
def test_the_usual_shapes_become_messages(row):
    assert converted(row, "messages", Path()) == {"messages": TURNS}


def test_a_pair_of_whole_conversations_is_split_at_its_prompt():
    row = {"chosen": TURNS, "rejected": [TURNS[0], {"role": "assistant", "content": "B"}]}
    pair = converted(row, "pair", Path())
    assert (pair["prompt"], pair["chosen"], pair["rejected"][0]["content"]) == (TURNS[:1], TURNS[1:], "B")


def test_trl_is_told_of_checkpointing_in_the_word_that_all_its_transformers_read(llmplan):
    """Before 5.23, activation_checkpointing is ignored in silence, and TRL then turns it on."""
    assert "gradient_checkpointing: false" in llmplan("export trl --method lora --gpus 1 --recompute none").out


def test_only_the_first_node_prepares_the_data(llmplan):
    llmplan("export trl --method lora --gpus 16 --examples 50k --dataset a/b --out job")
    assert '[[ $NODE_RANK != 0 ]] || python "$JOB/prepare_data.py"' in Path("job/run.sh").read_text()

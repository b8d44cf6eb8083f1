"""The real trainers train a tiny model on the CPU, from our own folders."""

import re
from pathlib import Path

import pytest

from llmplan.catalogs import open_scenario
from llmplan.engine import plan
from llmplan.tui.main import main
from support.tiny_jobs import BATCH, EXAMPLES, ON_CPU, flags_for, write_data

RUNS = [
    ("trl", "train", "full"),
    ("trl", "train", "lora"),
    ("trl", "dpo", "lora"),
    ("trl", "grpo", "lora"),
    ("trl", "reward", "full"),
    ("trl", "distill", "full"),
    ("llamafactory", "train", "lora"),
    ("llamafactory", "dpo", "full"),
    ("llamafactory", "reward", "lora"),
    ("ms-swift", "train", "lora"),
    ("ms-swift", "dpo", "full"),
    ("ms-swift", "grpo", "lora"),
    ("ms-swift", "reward", "full"),
    ("axolotl", "train", "lora"),
    ("axolotl", "dpo", "lora"),
    ("axolotl", "reward", "full"),
    ("axolotl", "grpo", "lora"),
    ("ms-swift", "distill", "lora"),
    ("unsloth", "dpo", "lora"),
    ("unsloth", "train", "lora"),
]


def reported(name, log):
    return int(re.findall(rf"(?:{name})[^=\n]*= ([\d,]+)", log)[-1].replace(",", ""))


@pytest.mark.parametrize(("trainer", "objective", "method"), RUNS)
def test_it_trains_as_planned(environments, tiny_model, tmp_path, monkeypatch, trainer, objective, method):
    monkeypatch.chdir(tmp_path)
    write_data(objective)
    flags = flags_for(trainer, objective, method, tiny_model).split()
    assert main(["export", trainer, *flags, "--dataset", "my data.jsonl", "--out", "the job"]) == 0
    if (reward := Path("the job/reward.py")).exists():
        reward.write_text(re.sub("raise .*", "return [len(str(each)) for each in completions]", reward.read_text()))
    job = plan(*open_scenario("the job/run.sh")[:2]).job

    arguments = ON_CPU[trainer].split()
    log = environments.run(
        trainer,
        "bash",
        tmp_path / "the job/run.sh",
        *arguments,
        env={"TRANSFORMERS_VERBOSITY": "info", "LOG_LEVEL": "INFO"},
    )
    Path("log").write_text(log)
    steps = EXAMPLES * 2 // (2 if objective == "grpo" else BATCH)
    assert reported("Total optimization steps|Total steps", log) == job.data.steps == steps
    assert reported("Total train batch size|Total batch size", log) == job.data.global_batch == BATCH
    score_head = job.shape.hidden + 1 if objective == "reward" else 0  # which the plan leaves out
    assert (
        0 <= reported("Number of trainable parameters|Trainable parameters", log) - job.trainable_params <= score_head
    )
    assert "train_loss" in log
    assert list(Path("the job/checkpoints").rglob("*.safetensors"))

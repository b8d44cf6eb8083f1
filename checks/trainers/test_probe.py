"""Trials are written, really run on the CPU, and read back."""

import json
from pathlib import Path

import pytest

from llmplan.tui.main import main
from support.tiny_jobs import FOR_ROLLOUTS, ON_CPU, flags_for, train_runtime_s, write_data, write_long_data

SLOW = "--gpu a100-80gb --tflops 0.1"  # about one core, so that a trial has a sensible number of steps
TRIED = [
    ("trl", "dpo", "lora"),
    ("trl", "grpo", "lora"),
    ("llamafactory", "train", "lora"),
    ("ms-swift", "train", "lora"),
    ("axolotl", "train", "lora"),
    ("unsloth", "train", "lora"),
]


@pytest.fixture
def answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def run(*words):
        assert main([*words, "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    return run


def tried(environments, answer, trainer, flags, minutes="0.1"):
    written = answer("probe", *flags, "--out", "the trials", "--minutes", minutes)
    environments.run(trainer, "bash", Path("the trials/run.sh").absolute(), *ON_CPU[trainer].split())
    read = answer("probe", *flags, "--read", "the trials")
    assert [each["outcome"] for each in read["probes"]] == ["measured"] * len(written["probes"]), read["probes"]
    assert not list(Path("the trials").rglob("*.safetensors"))
    return read


@pytest.mark.parametrize(("trainer", "objective", "method"), TRIED)
def test_each_trainer_runs_its_trial(environments, answer, tiny_model, trainer, objective, method):
    flags = f"{flags_for(trainer, objective, method, tiny_model)} --examples 100k {SLOW}".split()
    flags += ["--prompt-tokens", "40"] if FOR_ROLLOUTS in " ".join(flags) else ["--tokens-per-example", "60"]
    assert tried(environments, answer, trainer, flags)["speed"]["site_runs"] == 1


def test_a_pretraining_is_tried_on_random_weights(environments, answer, tiny_model, tmp_path):
    (model := tmp_path / "no weights").mkdir()
    for path in tiny_model.iterdir():
        if path.suffix != ".safetensors":
            (model / path.name).write_bytes(path.read_bytes())
    flags = f"--framework trl --gpus 1 --tokens 1B --seq-len 128 --micro-batch 4 --global-batch 8 {SLOW}".split()
    flags += ["--model", str(model), "--attention-kernel", "sdpa", "--no-packing"]
    tried(environments, answer, "trl", flags)


def test_a_users_own_config_is_tried(environments, answer, tiny_model):
    write_data("train")
    flags = flags_for("llamafactory", "train", "lora", tiny_model).split()
    assert main(["export", "llamafactory", *flags, "--dataset", "my data.jsonl", "--out", "own"]) == 0
    Path("mine.yaml").write_text(Path("own/train.yaml").read_text() + "weight_decay: 0.123\nreport_to: wandb\n")
    sizes = f"mine.yaml --gpus 1 --examples 100k --tokens-per-example 60 {SLOW}".split()
    tried(environments, answer, "llamafactory", sizes)
    assert "weight_decay: 0.123" in Path("the trials/chosen/train.yaml").read_text()


def test_a_run_ten_times_as_long_lands_within_a_tenth(environments, answer, tmp_path):
    environments.inside("llamafactory", "tiny_model.py", model := tmp_path / "model", 256)
    flags = f"--framework trl --model {model} --method lora --gpus 1 --seq-len 256 --tokens-per-example 100 {SLOW}"
    sizes = [*flags.split(), "--no-packing", "--attention-kernel", "sdpa", "--micro-batch", "4", "--global-batch", "8"]
    trial_steps = answer("probe", *sizes, "--examples", "1M", "--minutes", "0.25")["probes"][0]["steps"]
    sizes += ["--examples", str(80 * trial_steps)]
    read = tried(environments, answer, "trl", sizes, "0.25")
    write_long_data(80 * trial_steps, mean=100, longest=256)
    assert main(["export", "job", *sizes, "--dataset", "my data.jsonl", "--out", "job"]) == 0
    log = environments.run("trl", "bash", Path("job/run.sh").absolute(), *ON_CPU["trl"].split())
    taken_s = train_runtime_s(log)
    print(f"before {read['before']['time']['training_s']:.0f} s, after {read['time']['training_s']:.0f}, ran {taken_s}")
    assert read["data"]["steps"] == 10 * trial_steps
    assert read["time"]["training_s"] == pytest.approx(taken_s, rel=0.1)

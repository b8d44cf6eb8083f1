"""Trials: what is written, and what reading their logs changes."""

import json
import math
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given, settings

from llmplan.catalogs.exports.probe import probing_of
from llmplan.catalogs.exports.sources import Origin
from llmplan.engine import InputError
from support.app import app_with, drive
from support.plans import ROOT, job, scenarios

SLOWING_PER_DOUBLING = tomllib.loads((ROOT / "catalogs/data/twin_fit.toml").read_text())["slowing_per_doubling"]
LARGE = "--model llama-3.1-8b --gpus 256 --tokens 15T --tp 2 --micro-batch 2 --recompute none --cp 1 --pp 1"
OPEN = "--model llama-3.1-70b --gpus 1024 --tokens 2T"
HYBRID = "--model qwen3.5-9b --framework trl --gpus 64 --examples 20M --tokens-per-example 1500 --micro-batch 2"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def answer(llmplan, command):
    result = llmplan(f"{command} --json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def write_log(probe, times, *, steps=None, status=0, after=""):
    """As Megatron prints it. The first steps compile."""
    lines = [
        f" iteration {step}/ {probe['steps']} | elapsed time per iteration (ms): "
        f"{1000 * times * probe['predicted_step_s'] * (1.2 if step <= 5 else 1):.2f} | lm loss: 1.1E+01 |\n"
        for step in range(1, (probe["steps"] if steps is None else steps) + 1)
    ]
    mark = re.search(rf"run_trial {probe['name']} (\w+)", Path("t/run.sh").read_text())[1]
    ending = "" if status is None else f"\nTrial {mark} ended with status {status}\n"
    Path(f"t/{probe['name']}/trial.log").write_text("".join(lines) + after + ending)


def written(llmplan, flags):
    return answer(llmplan, f"probe {flags} --out t")["probes"]


def is_remembered():
    return Path("xdg_config_home/llmplan/remembered.csv").exists()


@settings(max_examples=40)
@given(scenarios)
def test_a_trial_is_small_fits_and_keeps_each_gpus_work(keys):
    try:
        probing = probing_of(job(**keys), Origin())
    except InputError:
        assume(False)
    whole, trials = probing.whole, [probe.planned for probe in probing.probes]
    assert 1 <= len(trials) <= 3
    for probe, trial in zip(probing.probes, trials, strict=True):
        assert min(2, whole.job.cluster.nodes) <= trial.job.cluster.nodes <= 4
        assert probe.seconds <= 900
        assert trial.fitting
        assert (trial.job.data.seq_len, trial.job.shape.hidden) == (whole.job.data.seq_len, whole.job.shape.hidden)
    for key in ("tp", "cp", "micro_batch", "recompute", "zero"):
        assert getattr(trials[0].prediction.layout, key) == getattr(whole.prediction.layout, key)


def test_a_pretraining_needs_no_data_weights_or_checkpoints(llmplan):
    record = answer(llmplan, f"probe {OPEN} --out t")
    script = Path("t/chosen/job.sbatch").read_text()
    assert "--mock-data" in script
    assert not re.search("--save|--load|DATA_PATH|wandb", script)
    assert record["gpu_hours"] == pytest.approx(sum(each["gpus"] * each["seconds"] / 3600 for each in record["probes"]))
    assert "#SBATCH --nodes=2" in Path("t/job.sbatch").read_text()
    assert len({json.dumps(each["layout"]) for each in record["probes"]}) == 3


def test_where_each_stage_loses_layers_two_depths_are_tried(llmplan):
    probes = written(llmplan, "--model llama-3.1-70b --objective dpo --gpus 128 --examples 1M")
    assert [each["layers"] for each in probes[:2]] == [40, 20]
    assert yaml.safe_load(Path("t/chosen/train.yaml").read_text())["model_name_or_path"] == "random-weights"


def test_made_up_rows_have_the_planned_lengths_with_the_longest_early(llmplan):
    (probe, *_) = written(llmplan, f"{HYBRID} --no-packing --seq-len 4096")
    rows, layout = json.loads(Path("t/chosen/trial_inputs.json").read_text()), probe["layout"]
    assert sum(rows["lengths"]) / len(rows["lengths"]) == pytest.approx(1500, abs=1)
    assert rows["longest"] == 4096
    batch = layout["dp"] * 2 * layout["accumulation"]
    assert rows["longest_rows"] == [step * batch + 2 * gpu for step in (0, 1) for gpu in range(layout["dp"])]


def test_a_users_config_is_kept_but_for_its_data_saving_and_reporting(llmplan):
    own = "model_name_or_path: Qwen/Qwen3-8B\nstage: sft\nfinetuning_type: lora\ncutoff_len: 2048\nbf16: true\n"
    own += (
        "dataset: mine\noutput_dir: /real/run\nreport_to: wandb\nweight_decay: 0.123\nresume_from_checkpoint: /real\n"
    )
    Path("mine.yaml").write_text(own)
    written(llmplan, "mine.yaml --gpus 8 --examples 9M")
    text = Path("t/chosen/train.yaml").read_text()
    config = yaml.safe_load(text)
    assert (config["weight_decay"], config["report_to"], config["save_strategy"]) == (0.123, "none", "no")
    assert not re.search("/real|mine|dist_config", text)
    assert Path("mine.yaml").read_text() == own


def test_the_script_runs_each_trial_in_turn_and_says_how_it_ended(llmplan, program, monkeypatch):
    probes = written(llmplan, "--model llama-3.2-1b --gpus 8 --tokens 1T")
    program("torchrun", 'echo "saving in $CHECKPOINTS"; exit 3')
    monkeypatch.setenv("CHECKPOINTS", "real")
    assert subprocess.run(["bash", "t/run.sh"], capture_output=True, check=False).returncode == 2
    Path("t/run.sh").write_text(Path("t/run.sh").read_text().replace("=FILL_IN", "=megatron"))
    subprocess.run(["bash", "t/run.sh"], capture_output=True, check=True)
    read = answer(llmplan, "probe --model llama-3.2-1b --gpus 8 --tokens 1T --read t")
    assert [each["outcome"] for each in read["probes"]] == ["failed"] * len(probes)
    assert "status 3" in read["probes"][0]["finding"]
    assert not Path("real").exists()


def test_reading_moves_the_plan_by_what_was_measured_and_narrows_it(llmplan):
    (probe,) = written(llmplan, LARGE)
    before = answer(llmplan, f"plan {LARGE}")
    write_log(probe, 1.15)
    for _ in range(2):  # reading it again changes nothing
        read = answer(llmplan, f"probe {LARGE} --read t")
        assert read["probes"][0]["measured_step_s"] == pytest.approx(1.15 * probe["predicted_step_s"], rel=1e-3)
        assert read["before"]["time"] == before["time"]
        slowing = math.exp(SLOWING_PER_DOUBLING * math.log2(256 / probe["gpus"]))
        assert read["speed"]["step_s"] == pytest.approx(1.15 * slowing * before["speed"]["step_s"], rel=0.01)
    assert answer(llmplan, f"plan {LARGE}")["time"] == read["time"]
    assert width(read) < 0.6 * width(before)
    assert read["time"]["request_gpu_hours"] / read["time"]["gpu_hours"] < (
        before["time"]["request_gpu_hours"] / before["time"]["gpu_hours"]
    )


def width(record):
    return (record["speed"]["high"] - record["speed"]["low"]) / record["speed"]["tokens_per_s_per_gpu"]


def test_confidence_falls_with_distance_from_the_trial(llmplan):
    write_log(*written(llmplan, LARGE), 1)
    llmplan(f"probe {LARGE} --read t")
    changes = ("--gpus 32", "--gpus 256", "--gpus 32 --layers 48", "--gpus 256 --seq-len 16k")
    near, far, deeper, longer = (width(answer(llmplan, f"plan {LARGE} {each}")) for each in changes)
    assert near < far < deeper
    assert longer > 1.3 * far
    assert answer(llmplan, f"plan {LARGE} --gpu a100-80gb")["speed"]["site_runs"] == 0


def test_measured_layouts_decide_the_order(llmplan):
    probes = written(llmplan, OPEN)
    for probe, times in zip(probes, (1.3, 1.25, 0.95), strict=True):
        write_log(probe, times)
    chosen = answer(llmplan, f"probe {OPEN} --read t")["layout"]
    first = json.loads(llmplan(f"layouts {OPEN} --json").out.splitlines()[0])["layout"]
    for key in ("tp", "cp", "micro_batch", "recompute"):
        assert chosen[key] == first[key] == probes[2]["layout"][key]


def test_a_slow_trial_gets_its_cause_and_the_fix(llmplan):
    (probe, *_) = written(llmplan, HYBRID)
    usual, without = (
        answer(llmplan, f"plan t/trials.toml --stage chosen {flag}")["speed"]["step_s"]
        for flag in ("", "--no-linear-attention-kernels")
    )
    write_log(probe, 1.2 * without / usual)
    text = " ".join(llmplan(f"probe {HYBRID} --read t").out.split())
    assert "pip install flash-linear-attention" in text
    assert "The plan now has the slow speed" in text


def test_running_out_of_memory_is_a_finding(llmplan):
    write_log(*written(llmplan, LARGE), 1, steps=1, status=1, after=OOM)
    text = " ".join(llmplan(f"probe {LARGE} --read t").out.split())
    assert "out of GPU memory" in text
    assert "Don't book yet" in text
    assert "micro_batch = 1" in text
    assert not is_remembered()


def test_a_trial_that_ran_out_of_time_still_gives_its_speed(llmplan):
    (probe,) = written(llmplan, LARGE)
    write_log(probe, 4, steps=12, status=124, after="Traceback (most recent call last):\nSignalException: 15\n")
    (read,) = answer(llmplan, f"probe {LARGE} --read t")["probes"]
    assert read["measured_step_s"] == pytest.approx(4 * probe["predicted_step_s"], rel=1e-3)
    assert read["finding"].startswith("Its speed was slow")


def test_megatrons_peak_is_the_worst_stages_after_the_first_step(llmplan):
    report = "[Rank {}] (after {} iterations) memory (MB) | allocated: 9.0 | max allocated: {} | reserved: 9.0\n"
    peaks = [report.format(*each) for each in ((0, 1, 70000.0), (0, 2, 51200.0), (1, 2, 40000.0))]
    write_log(*written(llmplan, LARGE), 1, after="".join(peaks))
    assert "Its peak was 50 GiB allocated" in answer(llmplan, f"probe {LARGE} --read t")["probes"][0]["finding"]


@pytest.mark.parametrize(
    ("log", "message"),
    [(None, "has not run yet"), ({"steps": 12, "status": None}, "stops at step 12 of"), ({"steps": 0}, "too few")],
)
def test_nothing_is_kept_from_a_missing_or_half_written_log(llmplan, log, message):
    (probe,) = written(llmplan, LARGE)
    if log:
        write_log(probe, 1, **log)
    result = llmplan(f"probe {LARGE} --read t")
    assert (result.status, message in result.err, is_remembered()) == (2, True, False)


def test_the_log_of_an_earlier_trial_is_not_taken_for_this_ones(llmplan):
    write_log(*written(llmplan, LARGE), 1)
    written(llmplan, f"{LARGE} --precision fp8 --force")
    assert "earlier trial" in llmplan(f"probe {LARGE} --precision fp8 --read t").err


def test_the_list_of_trials_is_an_ordinary_scenario_file(llmplan):
    written(llmplan, OPEN)
    stages = tomllib.loads(Path("t/trials.toml").read_text())["stage"]
    assert [stage["name"] for stage in stages] == ["chosen", "rival-1", "rival-2"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--framework hf --method lora", "can't start hf without your own script"),
        ("--model qwen3-vl-8b --method lora --images-per-example 1", "can't make up images"),
        ("--model llama-3.1-70b --gpus 1", "does not fit"),
        ("--read nowhere", "holds no trials"),
    ],
)
def test_what_cannot_be_tried_says_why(llmplan, flags, message):
    assert message in llmplan(f"probe {flags}").err


def test_only_a_large_plan_is_offered_a_trial(llmplan):
    assert "at most $84" in llmplan(f"plan {OPEN}").out  # three of 15 minutes, on 32 GPUs at $3.50
    assert "trials" not in llmplan("plan --method lora --gpus 1").out
    assert "simply start it" in llmplan("probe --method lora --gpus 1").out


@pytest.mark.parametrize("size", [(120, 40), (80, 24)])
def test_the_run_tab_writes_trials_and_reads_them(llmplan, size):
    probes = answer(llmplan, f"probe {OPEN}")["probes"]

    async def script(keys):
        await keys.press("f9")
        assert "Measure it first" in keys.screen
        await keys.press("down", "down", "enter", "t", "enter")
        assert "sbatch t/job.sbatch" in keys.screen
        for probe in probes:
            write_log(probe, 1.1)
        await keys.press("escape", "down", "enter", "enter")
        assert "Before" in keys.screen
        await keys.press("escape")
        assert "from 1 run here" in keys.screen

    drive(app_with(model="llama-3.1-70b", gpus=1024, tokens="2T"), script, size)


def test_a_trial_that_is_run_again_elsewhere_replaces_the_first(llmplan):
    times_s = []
    for times in (2, 0.5):  # the second is of a prediction that the first has doubled
        write_log(written(llmplan, LARGE)[0], times)
        Path("t").rename(f"t{times}")
        times_s.append(answer(llmplan, f"probe {LARGE} --read t{times}")["time"]["training_s"])
    assert times_s[0] / times_s[1] == pytest.approx(2, rel=0.05)

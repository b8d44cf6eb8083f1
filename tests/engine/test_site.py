import csv
import math
import subprocess
import sys
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.catalogs.data import loading
from llmplan.engine import Scenario, plan
from llmplan.engine.speed.regression import Regression, dot
from support.app import app_with, drive, wait_for_answer
from support.logs import FLAGS, KEYS, START, megatron
from support.plans import predicted

ONE_NODE = [{"model": "llama-2-7b", "gpus": 8}, {"model": "qwen3-8b", "gpus": 4}, {"model": "phi-4", "gpus": 8}]
SEVERAL_NODES = [{"model": "llama-2-7b", "gpus": 32}, {"model": "qwen2.5-14b", "gpus": 128}]


def row(keys, speed=1.0, memory=None):
    """A run at this multiple of the built-in model's speed."""
    prediction = predicted(**keys)
    pins = {key: value for key, value in prediction.layout.pins().items() if value is not None}
    measured = {"memory_gib": memory * prediction.memory.allocated_gib, "memory_kind": "allocated"} if memory else {}
    return keys | pins | measured | {"tokens_per_s_per_gpu": speed * prediction.speed.tokens_per_s_per_gpu}


def write(rows, path="runs.csv"):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for each in rows for key in each)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def corrected(rows, **keys):
    return plan(Scenario(**keys), load_catalog([write(rows)]))


def factor(rows, **keys):
    return corrected(rows, **keys).prediction.speed.tokens_per_s_per_gpu / predicted(**keys).speed.tokens_per_s_per_gpu


def width(speed):
    return math.log(speed.high / speed.low)


def remembered():
    return list(csv.DictReader((loading.user_folder() / "remembered.csv").read_text().splitlines()))


def test_the_regression_against_a_two_by_two_inverse():
    """The inverse of [[2, 1], [1, 3]] is [[3, -1], [-1, 2]] / 5."""
    fit = Regression([[2], [1, 3]], [1, 2])
    whitened = fit.whitened([1, 0.5])
    assert (fit.mean(whitened), dot(whitened, whitened)) == pytest.approx((0.5, 0.5))
    assert fit.log_likelihood == pytest.approx(-7 / 5 / 2 - math.log(5) / 2)


def test_one_run_moves_other_models_part_of_the_way_and_three_all_of_it():
    rows = [row(keys, 0.7) for keys in ONE_NODE]
    assert factor(rows, gpus=8) == pytest.approx(0.7, abs=0.04)
    assert 0.7 < factor(rows[:1], gpus=8) < 0.9


def test_runs_that_agree_narrow_the_range_and_runs_that_disagree_do_not():
    agreeing = corrected([row(keys, 0.95) for keys in ONE_NODE], gpus=8).prediction.speed
    disagreeing = corrected([row(keys, ratio) for keys, ratio in zip(ONE_NODE, (0.4, 1.3, 0.7), strict=True)], gpus=8)
    assert width(agreeing) < 0.7 * width(predicted(gpus=8).speed) < width(disagreeing.prediction.speed)


def test_a_slow_network_is_charged_to_traffic_and_only_on_several_nodes():
    rows = [*(row(keys) for keys in ONE_NODE), *(row(keys, 0.6) for keys in SEVERAL_NODES)]
    assert (factor(rows, gpus=8), factor(rows, gpus=64)) == (pytest.approx(1, abs=0.04), pytest.approx(0.6, abs=0.06))
    speed, built_in = corrected(rows, gpus=64).prediction.speed, predicted(gpus=64).speed
    assert (speed.bottleneck, sum(speed.causes_s.values())) == ("dp_traffic", pytest.approx(speed.step_s))
    assert speed.causes_s["products"] == pytest.approx(built_in.causes_s["products"], rel=0.1)


def test_other_software_learns_less_and_other_hardware_nothing():
    rows = [row(keys, 0.7) for keys in ONE_NODE]
    assert factor(rows, gpus=8) < factor(rows, gpus=8, framework="fsdp") < 1
    assert corrected(rows, gpu="a100-80gb").prediction.speed == predicted(gpu="a100-80gb").speed


@pytest.mark.parametrize("keys", [{"speed_factor": 0.9}, {"measured_tokens_per_s_per_gpu": 5000}])
def test_the_users_own_figure_wins_and_is_not_corrected_again(keys):
    assert corrected([row(each, 0.7) for each in ONE_NODE], **keys).prediction.speed == predicted(**keys).speed


def test_memory_is_corrected_and_the_search_allows_for_it():
    rows = [row({"gpus": gpus}, memory=1.3) for gpus in (8, 16)]
    pins = predicted(gpus=8).layout.pins()
    pinned, built_in = corrected(rows, gpus=8, **pins).prediction.memory, predicted(gpus=8).memory
    assert 1.2 < pinned.peak_gib / built_in.peak_gib < 1.3
    assert (pinned.capacity_gib, pinned.verdict != "fits") == (pytest.approx(built_in.capacity_gib), True)
    searched = corrected(rows, gpus=8)
    assert searched.prediction.memory.verdict == "fits"
    assert any(note.startswith("Memory is 1.2") for note in searched.warnings)


def test_a_site_ships_runs_and_bad_rows_are_named_and_skipped(llmplan):
    good = row(ONE_NODE[0], 0.8) | {"label": "acceptance test"}
    rows = [good, good | {"gpus": "many"}, good | {"model": "no-such"}, row(ONE_NODE[1], 64)]
    write(rows, loading.SITE_FOLDER / "runs.csv")
    record = llmplan("plan --json").record
    notes = " ".join(record["warnings"])
    assert (record["speed"]["site_runs"], "acceptance test" in notes) == (1, True)
    assert all(f"runs.csv: line {line}: skipped" in notes for line in (3, 4, 5))


def test_a_csv_of_something_else_stops_no_plan(llmplan):
    write([{"name": "x", "price": 1}], loading.user_folder() / "prices.csv")
    assert any("prices.csv" in note for note in llmplan("plan --json").record["warnings"])


def test_validate_gives_the_error_with_each_run_left_out(llmplan):
    path = write([row(keys, 0.7) for keys in ONE_NODE], loading.user_folder() / "runs.csv")
    record = llmplan("validate --json", path).records[-1]
    assert (record["speed_median"], record["site_median"]) == pytest.approx((1 / 0.7 - 1,) * 2)
    assert (record["site_runs"], 0.005 < record["leave_one_out_median"] < 0.15) == (3, True)


def test_a_remembered_log_corrects_other_plans_once_and_speed_factor_stays_relative_to_the_model(llmplan):
    step_s = round(predicted(**KEYS).speed.step_s / 0.7, 2)
    for lines in (10, 20):
        Path("a.log").write_text(megatron([step_s] * lines, start=START))
        record = llmplan(f"track {FLAGS} --log a.log --remember --json").record
        assert (len(remembered()), record["speed_factor"]) == (1, pytest.approx(0.7, rel=0.005))
    assert record["verdict"] == "normal"
    assert llmplan(f"plan {FLAGS} --json").record["speed"]["step_s"] == pytest.approx(step_s, rel=0.05)
    assert llmplan("plan --model qwen3-32b --gpus 128 --json").record["speed"]["site_runs"] == 1


def test_the_speed_before_a_slow_down_is_the_one_remembered(llmplan):
    Path("a.log").write_text(megatron([4] * 30 + [8] * 30))
    assert llmplan(f"track {FLAGS} --log a.log --remember").status == 0
    assert float(remembered()[0]["tokens_per_s_per_gpu"]) == pytest.approx(512 * 4096 / 64 / 4)


@pytest.mark.parametrize(
    "flags",
    [
        "--gpus 4 --method lora --examples 9k --tokens-per-example 600 --no-packing --accumulation 4 --micro-batch 2",
        "--params 30B --active-params 3B --gpus 64 --global-batch 1024 --precision fp8",
        "--objective grpo --model qwen2.5-7b --gpus 16 --response-tokens 2k --prompts-per-step 128",
        "--objective dpo --gpus 8 --examples 9k --tokens-per-example 600",
        "--gpus 8 --framework hf --model gpt2 --examples 1k",
    ],
)
def test_a_row_describes_the_run_that_was_tracked(llmplan, flags):
    step_s = llmplan(f"plan {flags} --json").record["speed"]["step_s"]
    assert llmplan(f"track {flags} --remember --step-time {step_s:.6f}").status == 0
    record = llmplan("validate --json", loading.user_folder() / "remembered.csv").records[-1]
    assert record["speed_median"] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("flags", ["--speed 900k", "--step-time 900", "--gpus 32 --global-batch 64 --log a.log"])
def test_what_can_not_be_trusted_is_not_remembered(llmplan, flags):
    Path("a.log").write_text(megatron([4] * 9))
    assert (llmplan(f"track {flags} --remember").status, loading.user_folder().exists()) == (2, False)


def test_remembering_keeps_every_cell_of_an_edited_table(llmplan):
    loading.user_folder().mkdir(parents=True)
    (loading.user_folder() / "remembered.csv").write_text("id,gpus,tokens_per_s_per_gpu,mine\nold,many,9000,kept\n")
    assert llmplan("track --speed 9000 --remember --name =1+1").status == 0
    old, new = remembered()
    assert (old["gpus"], old["mine"], new["label"], new["tokens_per_s_per_gpu"]) == ("many", "kept", "1+1", "9000.00")


def test_processes_that_remember_at_once_lose_no_row():
    command = [sys.executable, "-m", "llmplan.tui.main", "track", "--gpus", "8", "--remember", "--speed"]
    processes = [subprocess.Popen([*command, str(8000 + at)], stdout=subprocess.DEVNULL) for at in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert sorted(float(each["tokens_per_s_per_gpu"]) for each in remembered()) == [8000, 8001, 8002, 8003]


def test_one_key_in_the_app_remembers_the_run_and_corrects_the_plan():
    async def script(keys):
        await keys.command("from a step time")
        await keys.type("5", "enter", "ctrl+d")
        await wait_for_answer(keys, "from 1 run here")

    drive(app_with(**KEYS), script)
    assert len(remembered()) == 1

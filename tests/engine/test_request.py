import runpy
from pathlib import Path

import pytest

from llmplan.catalogs import load_catalog
from llmplan.engine import Scenario, plan
from llmplan.engine.money.campaigns import Campaign, Outcome, covered_unseen, enough_factor
from support.plans import CATALOG, FINE_TUNE, ROOT, predicted

FACTOR = CATALOG.calibration.overrun.factor


def outcome(lab, ratio):
    return Outcome(Campaign(f"{lab} {ratio}", lab, *[None] * 9), ratio, ratio)


@pytest.mark.parametrize("keys", [{"gpus": 512, "job_limit": "4h"}, FINE_TUNE, {"objective": "grpo"}])
def test_the_parts_add_up_to_the_factor_times_the_slow_end(keys):
    time = predicted(**keys).time
    parts, gpus = time.request_parts, keys.get("gpus", 8)
    assert time.request_gpu_hours == pytest.approx(FACTOR * time.high * gpus / 3600)
    assert sum(parts.values()) == pytest.approx(time.request_gpu_hours)
    assert parts["training"] + parts["failures"] == pytest.approx(time.gpu_hours)
    assert min(parts.values()) > 0


def test_a_measured_speed_leaves_only_the_campaigns_overrun():
    time = predicted(measured_tokens_per_s_per_gpu=9000).time
    assert time.request_parts["slow_end"] == 0
    assert time.request_gpu_hours == pytest.approx(FACTOR * time.gpu_hours)


def test_the_sites_own_runs_narrow_every_margin():
    rows = ["model,gpus,tokens_per_s_per_gpu"]
    for model in ("llama-2-7b", "qwen3-8b", "phi-4"):
        rows.append(f"{model},8,{predicted(model=model).speed.tokens_per_s_per_gpu}")
    Path("runs.csv").write_text("\n".join(rows))
    here, anywhere = plan(Scenario(), load_catalog([Path("runs.csv")])).prediction.time, predicted().time
    assert here.gpu_hours == pytest.approx(anywhere.gpu_hours, rel=0.01)
    assert all(narrowed < usual for narrowed, usual in zip(here.margins, anywhere.margins, strict=True))
    assert here.margins.slow_end < 0.8 * anywhere.margins.slow_end


def test_the_cost_has_the_times_range():
    prediction = predicted(gpus=64, usd_per_gpu_hour=2)
    ends = [64 * 2 * seconds / 3600 for seconds in (prediction.time.low, prediction.time.high)]
    assert [prediction.usd_low, prediction.usd_high] == pytest.approx(ends)
    assert predicted(gpu="h800").usd_high is None


def test_the_factor_is_the_eighth_of_nine_and_never_below_the_slow_end():
    assert enough_factor([outcome("a", ratio) for ratio in range(9, 0, -1)]) == 8
    assert enough_factor([outcome("a", 0.5)]) == 1


def test_a_lab_can_not_set_its_own_factor():
    outcomes = [outcome("slow", 3), outcome("slow", 4), outcome("fast", 1.5)]
    assert covered_unseen(outcomes) == outcomes[2:]


def test_the_factor_and_the_manual_are_those_of_todays_model():
    script = runpy.run_path(str(ROOT / "scripts" / "fit_campaigns.py"))
    outcomes = script["held_out_outcomes"]()
    overrun = script["overrun_of"](outcomes)
    assert CATALOG.calibration.overrun == overrun, "run scripts/fit_campaigns.py"
    assert script["coverage_table"](outcomes) in script["PAGE"].read_text("utf-8"), "run scripts/fit_campaigns.py"
    assert 0.7 <= overrun.covered / overrun.campaigns <= 0.9

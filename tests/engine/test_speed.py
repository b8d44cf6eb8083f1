import pytest
from hypothesis import assume, given

from llmplan.engine.speed.pipeline import bubble_s
from llmplan.engine.step.collectives import Fabric
from support.plans import UNSPLIT, job, planned, predicted, rows, scenarios, speed


@pytest.mark.parametrize("row", rows("nccl.csv"), ids=lambda row: f"{row['device']}-{row['gpus']}-{row['bytes']}")
def test_all_gather_is_near_nccls_timings(row):
    gpu = next(
        gpu for name, gpu in (("A100", "a100-80gb"), ("H100", "h100"), ("B200", "b200")) if name in row["device"]
    )
    seconds = Fabric(job(gpu=gpu)).route(int(row["gpus"]), 1).all_gather_s(int(row["bytes"]))
    assert seconds == pytest.approx(float(row["time_us"]) / 1e6, rel=0.25)


def test_the_bubble_is_narayanans():
    assert bubble_s(slowest_stage_s=1, all_stages_s=8, vpp=2) / 32 == (8 - 1) / (2 * 32)


@given(scenarios)
def test_the_causes_sum_to_the_step_and_the_range_holds_the_speed(keys):
    assume(prediction := predicted(**keys))
    result = prediction.speed
    assert min(result.causes_s.values()) >= 0
    assert sum(result.causes_s.values()) == pytest.approx(result.step_s)
    assert result.low < result.tokens_per_s_per_gpu < result.high
    assert result.mfu <= result.hfu < 2


def test_ranges_widen_as_evidence_thins():
    keys = {"gpus": 1, "model": "llama-3.2-1b", "micro_batch": 2}
    plans = [planned(gpu=gpu, **keys) for gpu in ("h100", "h100-pcie", "gaudi2")]
    assert [plan.prediction.speed.evidence.level for plan in plans] == ["good", "thin", "none"]
    good, thin, none = (plan.prediction.speed.high / plan.prediction.speed.low for plan in plans)
    assert good < thin < none
    assert "No measured run backs" in plans[2].warnings[0]


def test_lora_is_little_faster():
    keys = {"framework": "hf", "gpu": "b200", "zero": 3, "seq_len": 2048, **UNSPLIT}
    keys |= {"micro_batch": 4, "global_batch": 64}  # with one row, both wait for kernel launches, and LoRA has more
    assert 0.8 < speed(method="lora", **keys) / speed(**keys) < 1.6


def test_fp8_speeds_up_only_the_products():
    bf16, fp8 = (predicted(precision=name, zero=1, **UNSPLIT).speed for name in ("bf16", "fp8"))
    assert fp8.causes_s["attention"] == pytest.approx(bf16.causes_s["attention"])
    assert 0.23 <= 1 - fp8.step_s / bf16.step_s <= 0.35  # reported: from 1.3× as fast, to 35% of the time saved


def test_geforce_trains_at_half_its_headline():
    plan = planned(gpu="rtx-4090", gpus=1, model="llama-3.2-1b", precision="pure-bf16")
    result = plan.prediction.speed
    assert result.mfu == pytest.approx(result.tokens_per_s_per_gpu * plan.job.flops_per_token / 165.2e12)


def test_a_small_model_on_many_gpus_is_slow_and_says_why():
    plan = planned(model="smollm2-135m", gpus=64, seq_len=2048)
    assert plan.prediction.speed.mfu < 0.2
    assert any("outgrow the batch" in warning for warning in plan.warnings)


@pytest.mark.parametrize("gpus", [16, 64, 512])
def test_30b_a3b_lands_among_real_runs(gpus):
    assert 6000 < speed(model="qwen3-30b-a3b", gpus=gpus) < 14_000


def test_two_nodes_on_a_slow_network_are_slower_than_one():
    keys = {"framework": "fsdp", "zero": 3, "network_gbit_per_gpu": 1.25, "global_batch": 16}
    assert 16 * speed(gpus=16, **keys) < 8 * speed(gpus=8, **keys) / 2


def test_corrections():
    assert speed(speed_factor=0.8) == pytest.approx(0.8 * speed())
    assert speed(measured_tokens_per_s_per_gpu=5000) == 5000


def test_deepspeed_moves_offloaded_gradients_both_ways_while_it_accumulates():
    keys = {"model": "qwen3-4b", "gpus": 1, "framework": "deepspeed", "zero": 2, "offload": "optimizer"}
    one, two = (predicted(**keys, micro_batch=1, global_batch=batch).speed.causes_s["offload"] for batch in (1, 2))
    work = job(**keys)
    trip_s = 2 * work.counts.total / work.cluster.gpu.host_bytes_per_s
    assert two - one == pytest.approx(2 * trip_s, rel=0.001)

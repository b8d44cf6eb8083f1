"""What a job gets for the keys that it leaves open."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.plans import CATALOG, job, planned, predicted, rows

MAIN_FINE_TUNE = {"model": "Qwen/Qwen3.5-9B", "method": "qlora", "gpu": "rtx-5090", "gpus": 1, "examples": "20k"}


def notes(**keys):
    return " ".join(planned(**keys).warnings)


def test_three_in_four_published_batches_are_within_a_factor_of_two():
    ratios = []
    for run in rows("batches.csv"):
        keys = {key: run[key] or None for key in ("params", "active_params", "tokens", "seq_len", "gpus")}
        ratios.append(job(**keys).data.positions_per_step / int(run["batch_tokens"]))
    assert len(ratios) == 71
    assert sum(0.5 <= ratio <= 2 for ratio in ratios) >= 0.75 * len(ratios)


def test_deepseek_v3_gets_about_its_own_batch():
    """It ran with 63M tokens a step, in 2.66M GPU-hours (arXiv 2412.19437)."""
    plan = planned(model="deepseek-v3", tokens="14.8T", gpu="h800", gpus=2048, precision="fp8")
    assert plan.job.data.positions_per_step == pytest.approx(63e6, rel=0.1)
    assert plan.prediction.time.gpu_hours < 1.75 * 2.66e6


def test_a_batch_above_the_critical_size_is_said_to_be():
    """96.5 × 3e9^0.462 is 2.3M tokens."""
    assert "critical batch size, about 2.31M" in notes(params="150M", tokens="3B", global_batch="16M tokens")
    assert "batch" not in notes(params="150M", tokens="3B")


def test_gpus_that_would_starve_are_told_a_smaller_count_that_costs_less():
    keys = {"params": "1B", "tokens": "20B"}
    fewer = int(notes(gpus=4096, **keys).partition("Try fewer GPUs, such as ")[2].partition(".")[0].replace(",", ""))
    assert predicted(gpus=fewer, **keys).time.gpu_hours < predicted(gpus=4096, **keys).time.gpu_hours / 1.5
    assert "fewer GPUs" not in notes(gpus=fewer, **keys)


@pytest.mark.parametrize(
    ("keys", "framework"),
    [
        ({}, "megatron"),
        ({"precision": "pure-bf16"}, "torchtitan"),
        ({"model": "gemma-3-27b"}, "trl"),
        ({"model": "lfm2-1.2b"}, "trl"),
        ({"model": "deepseek-v4-flash"}, "generic"),
        ({"method": "lora"}, "trl"),
        ({"method": "lora", "model": "gpt2"}, "trl"),
        ({"examples": 9000, "tp": 4}, "megatron"),
        ({"objective": "dpo"}, "trl"),
        ({"objective": "grpo", "gpus": 1}, "verl"),
        ({"objective": "grpo", "method": "lora"}, "trl"),
    ],
)
def test_the_default_framework_can_run_the_job(keys, framework):
    assert job(**keys).recipe.framework.name == framework
    assert "can't express" not in notes(**keys)


def test_a_model_that_megatron_lacks_takes_about_as_long_as_its_size_does():
    keys = {"tokens": "14T", "gpus": 1024}
    assert predicted(model="gemma-3-27b", **keys).time.seconds < 1.4 * predicted(params="27B", **keys).time.seconds


@pytest.mark.parametrize(
    "keys",
    [
        MAIN_FINE_TUNE | {"tokens_per_example": 600},
        {"model": "gemma-3-4b", "method": "qlora", "gpu": "4090", "gpus": 1, "examples": "30k"},
        {"model": "qwen3-4b", "method": "qlora", "gpu": "t4", "gpus": 1, "examples": 15_011, "tokens_per_example": 199},
        {"model": "qwen3-32b", "gpus": 64, "seq_len": "32k", "examples": "100k"},
        {"objective": "dpo", "examples": 12_859},
        {"method": "lora", "gpus": 1, "examples": 5000, "tokens_per_example": 60},
    ],
)
def test_an_ordinary_fine_tune_fits_and_has_enough_steps(keys):
    plan = planned(**keys)
    assert (plan.prediction.memory.verdict, plan.job.recipe.fused_loss) == ("fits", True)
    assert plan.job.data.steps >= 100


@pytest.mark.parametrize(
    ("keys", "seq_len"),
    [
        ({}, 2048),
        ({"tokens_per_example": 600}, 2048),
        ({"tokens_per_example": 6000}, 32_768),
        ({"tokens_per_example": 6000, "longest_example": 8000}, 8192),
        ({"tokens_per_example": 6000, "model": "gpt2"}, 1024),
    ],
)
def test_the_limit_is_the_usual_one_or_holds_nearly_every_example(keys, seq_len):
    assert job(examples=9000, **keys).data.seq_len == seq_len


def test_unknown_lengths_are_typical_and_said_to_be_assumed():
    assert job(method="lora", examples="50k").data.tokens == 50_000 * 500
    assert "a typical 500 tokens an example are assumed" in notes(method="lora", examples="50k")


@pytest.mark.parametrize("keys", [{"method": "lora"}, {"objective": "dpo"}, {"epochs": 1}, {"objective": "generate"}])
def test_data_of_unknown_size_is_a_thousand_examples(keys):
    assert job(**keys).data == job(examples=1000, **keys).data
    assert "this is for 1,000 examples" in notes(**keys)


@given(
    st.sampled_from(["train", "dpo", "distill", "grpo", "ppo", "generate"]),
    st.sampled_from(["full", "lora"]),
    st.sampled_from([{}, {"steps": 500}, {"examples": "20k"}, {"tokens": "1B"}]),
    st.sampled_from([2, 3, 8, 24, 64, 256]),
)
def test_more_gpus_never_change_the_work(objective, method, length, gpus):
    keys = {"model": "qwen3-4b", "objective": objective, "method": method, **length}
    if job(gpus=gpus, **keys).data.tokens != job(gpus=1, **keys).data.tokens:  # steps of a batch that must be shared
        assert "steps" in length
        assert gpus not in (2, 8, 64) or job(**keys).scenario.is_pretraining
        assert "GPUs can't share the usual batch" in notes(gpus=gpus, **keys)


def test_a_second_gpu_ends_the_same_rounds_sooner():
    keys = {"model": "qwen3-4b", "objective": "grpo", "method": "lora", "steps": 500}
    assert predicted(gpus=2, **keys).time.seconds < predicted(gpus=1, **keys).time.seconds


@pytest.mark.parametrize(("gpu", "level"), [("h100", "good"), ("b200", "thin"), ("gaudi2", "none")])
def test_the_evidence_for_generation_follows_the_gpu(gpu, level):
    assert predicted(objective="generate", gpu=gpu, examples=1000).speed.evidence.level == level


@pytest.mark.parametrize("keys", [{"model": "qwen3-30b-a3b", "gpus": 16}, {"model": "llama-3.1-70b", "gpus": 64}])
def test_the_fewer_gpus_that_are_suggested_fit(keys):
    keys |= {"examples": "100k"}
    fewer = int(notes(**keys).partition("Try fewer GPUs, such as ")[2].partition(".")[0])
    assert fewer < keys["gpus"]
    assert planned(**keys | {"gpus": fewer}).fitting


@pytest.mark.parametrize("objective", ["train", "dpo", "grpo", "ppo"])
@pytest.mark.parametrize("framework", [None, *CATALOG.frameworks])
def test_one_gpu_always_has_a_layout(framework, objective):
    assert planned(model="qwen3-0.6b", gpus=1, objective=objective, framework=framework).prediction

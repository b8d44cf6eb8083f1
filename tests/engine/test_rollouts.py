"""Rollouts as they are run: with an engine or without, asleep or awake, with tools and with other models."""

import pytest

from llmplan.engine import InputError
from llmplan.engine.questions.remedies import remedies
from llmplan.engine.questions.speedups import speedups
from support.plans import job, planned, predicted

GIB = 2**30
SMALL = {"objective": "grpo", "model": "qwen2.5-0.5b", "gpu": "a100-80gb", "gpus": 1, "framework": "trl"}
VERL = {"objective": "grpo", "model": "qwen2.5-3b", "gpu": "a100-40gb", "gpus": 4, "framework": "verl", "cp": 1}
VERL |= {"rollout_gpus": 0, "rollout_tp": 1, "zero": 3, "micro_batch": 2, "recompute": "full", "prompts_per_step": 16}
VERL |= {"prompt_tokens": 200, "response_tokens": 400, "max_response_tokens": 1024}
QWEN_3B = 3_085_938_688


def phases_s(**keys):
    return predicted(**keys).speed.phases_s


def phases_gib(**keys):
    return predicted(**keys).memory.phases_gib


def test_trl_generates_without_an_engine_and_vllm_is_offered():
    """Three public repositories took 51 to 61 s a step. Their lengths are not known, so these are a guess."""
    plan = planned(**SMALL, method="lora", prompts_per_step=2, max_response_tokens=1024)
    speed = plan.prediction.speed
    assert 51 / 1.3 < speed.step_s < 61 * 1.3
    assert [each.gain > 4 for each in speedups(plan) if "rollout_engine" in each.changes] == [True]


def test_a_framework_that_is_chosen_for_you_gets_an_engine():
    plan = planned(**SMALL | {"framework": None}, method="lora")
    assert (plan.job.objective.responses.rollout_engine, plan.job.recipe.base_precision) == ("vllm", "bf16")
    assert any("counts on vLLM" in warning for warning in plan.warnings)


def test_model_generate_holds_every_rows_cache_and_no_copy_of_the_weights():
    keys = SMALL | {"prompts_per_step": 8, "prompt_tokens": 100, "max_response_tokens": 900}
    generating = predicted(**keys).memory.phases["generate"]
    assert generating["cache"] == pytest.approx(64 * 1000 * 24 * 2 * 2 * 64 * 2 / GIB)
    assert generating["weights"] == pytest.approx(4 * 494_032_768 / GIB)
    with pytest.raises(InputError, match="rollout_gpus: needs an engine"):
        job(**keys | {"gpus": 2}, rollout_engine="transformers", rollout_gpus=1)


def test_an_engine_that_does_not_sleep_adds_its_share_to_the_update():
    asleep, awake = (phases_gib(**VERL, rollout_memory=0.3, rollout_sleeps=each)["update"] for each in (True, False))
    assert awake - asleep == pytest.approx(0.3 * 39.5)


def test_offloaded_states_leave_the_card_while_it_generates():
    none, optimizer, everything = (predicted(**VERL, rollout_offload=each) for each in ("none", "optimizer", "all"))
    held = [each.memory.phases["generate"]["other_models"] * GIB for each in (none, optimizer, everything)]
    assert held == pytest.approx([12 * QWEN_3B / 4, 4 * QWEN_3B / 4, 0])
    assert none.speed.step_s < optimizer.speed.step_s < everything.speed.step_s


@pytest.mark.parametrize(
    ("keys", "reason", "cure"),
    [
        (
            {"model": "qwen2.5-7b", "method": "lora", "rollout_memory": 0.3},
            "too small for its weights",
            "rollout_memory",
        ),
        ({"method": "lora", "gpus": 2, "rollout_memory": 0.85}, "the trainer's weights leave", "rollout_offload"),
    ],
)
def test_the_engines_own_checks_at_start_up(keys, reason, cure):
    plan = planned(**VERL | keys)
    assert (plan.prediction.memory.verdict, plan.fitting) == ("no", None)
    assert reason in plan.warnings[0]
    assert any(cure in remedy.changes for remedy in remedies(plan))


def test_sglangs_share_leaves_out_its_working_space():
    vllm, sglang = (predicted(**VERL, rollout_engine=name).memory.phases["generate"] for name in ("vllm", "sglang"))
    assert vllm["weights"] + vllm["cache"] + vllm["activations"] == pytest.approx(0.5 * 39.5)
    assert sglang["weights"] + sglang["cache"] == pytest.approx(0.5 * 39.5)


def test_the_longest_prompt_sets_the_memory_and_not_the_time():
    keys = SMALL | {"prompts_per_step": 1, "micro_batch": 8, "prompt_tokens": 256, "max_response_tokens": 256}
    usual, capped = predicted(**keys), predicted(**keys, max_prompt_tokens=2048)
    assert (usual.memory.worst.activations.tokens, capped.memory.worst.activations.tokens) == (8 * 512, 8 * 2304)
    assert capped.speed.phases_s["generate"] == usual.speed.phases_s["generate"]


def test_a_budget_of_tokens_sets_the_micro_batch_and_its_peak():
    prediction = predicted(**VERL | {"micro_batch": None}, micro_batch_tokens=6000)
    assert prediction.layout.micro_batch == 8  # of 32 rows of 600 tokens, 10 would fit
    assert prediction.memory.worst.activations.tokens == 6000


def test_scoring_has_a_micro_batch_of_its_own():
    small, large = (predicted(**VERL, score_micro_batch=rows) for rows in (1, 32))
    assert large.speed.phases_s["score"] < small.speed.phases_s["score"]
    assert large.memory.phases_gib["score"] > small.memory.phases_gib["score"]
    assert large.speed.phases_s["update"] == pytest.approx(small.speed.phases_s["update"])


def test_several_passes_over_a_round():
    once, thrice = phases_s(**VERL), phases_s(**VERL, update_epochs=3)
    assert (thrice["update"], thrice["generate"]) == pytest.approx((3 * once["update"], once["generate"]))
    plain = SMALL | {"prompts_per_step": 1}
    assert phases_s(**plain)["score"] == 0 < phases_s(**plain, update_epochs=2)["score"]


def test_a_reward_model_and_a_critic_have_no_language_head():
    keys = {"model": "llama-3.1-8b", "gpus": 1, "framework": "hf", "precision": "pure-bf16", "reference": False}
    without_head = 8_030_261_248 - 128_256 * 4096 + 4096
    grpo = predicted(**keys, objective="grpo", reward_model="llama-3.1-8b").memory.phases["update"]
    assert grpo["other_models"] == pytest.approx(2 * without_head / GIB)
    ppo = predicted(**keys, objective="ppo", reward_model="none").memory.phases["update"]
    assert ppo["other_models"] == pytest.approx((2 + 4) * without_head / GIB)


def test_tools_add_their_wait_and_their_tokens():
    plain, waiting = phases_s(**VERL), phases_s(**VERL, turns=11, tool_time="3s")
    assert waiting["generate"] - plain["generate"] == pytest.approx(10 * 3)
    reading = planned(**VERL, turns=11, tool_tokens=600)
    assert reading.job.data.tokens_per_step == 128 * (200 + 400 + 600)
    assert reading.prediction.speed.phases_s["update"] > 1.3 * plain["update"]


def test_validation_is_a_round_of_generation():
    phases = phases_s(**VERL | {"samples_per_prompt": 1, "prompts_per_step": 64}, eval_examples=64, eval_every=10)
    assert phases["evaluate"] == pytest.approx(phases["generate"] / 10)

"""DPO, distillation, GRPO and PPO: their passes, their memory and where their engines run."""

import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from llmplan.engine import InputError
from llmplan.engine.generation.engines import Rollout
from llmplan.engine.planning import pinned_to
from llmplan.engine.questions.placement import placements_side_by_side
from llmplan.engine.questions.remedies import remedies
from llmplan.engine.search.placements import rollout_gpu_counts, trainer_of
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.search.space import Space
from support.plans import CATALOG, job, planned, predicted

GIB = 2**30
LLAMA_8B = 8_030_261_248
ONE_GPU = {"gpu": "b300", "gpus": 1, "framework": "hf", "seq_len": 1024, "global_batch": 8, "micro_batch": 1}
ONE_GPU |= {"recompute": "none", "precision": "pure-bf16"}
GRPO = {"objective": "grpo", "model": "qwen2.5-7b", "gpus": 16, "response_tokens": "8k"}


def test_dpo_is_two_sequences_of_four_passes_for_every_three_of_training():
    dpo, plain = (job(objective=name, examples=1000, tokens_per_example=1024, **ONE_GPU) for name in ("dpo", "train"))
    assert dpo.data.tokens == 2 * plain.data.tokens
    assert dpo.data.steps == plain.data.steps == 125
    assert dpo.flops_per_token == pytest.approx(4 / 3 * plain.flops_per_token)


def test_a_reference_is_a_16_bit_copy_and_with_adapters_costs_only_its_pass():
    full = predicted(objective="dpo", **ONE_GPU)
    assert full.memory.parts_gib["other_models"] == pytest.approx(2 * LLAMA_8B / GIB)
    lora, alone = (predicted(objective="dpo", method="lora", reference=each, **ONE_GPU) for each in (True, False))
    assert lora.memory.peak_gib == pytest.approx(alone.memory.peak_gib)
    assert lora.speed.phases_s["score"] > 0 == alone.speed.phases_s["score"]


@pytest.mark.parametrize(("zero", "shards"), [(2, 1), (3, 8)])
def test_deepspeed_shards_the_reference_only_at_stage_3(zero, shards):
    memory = predicted(objective="dpo", framework="deepspeed", zero=zero, gpu="h200").memory
    assert memory.phases["update"]["other_models"] == pytest.approx(2 * LLAMA_8B / shards / GIB)


def test_a_teacher_adds_its_forward_pass_and_its_weights():
    keys = ONE_GPU | {"model": "llama-3.2-1b", "tokens": "1B"}
    plan = planned(objective="distill", teacher="llama-3.1-8b", **keys)
    assert plan.job.flops_per_token == pytest.approx(job(**keys).flops_per_token + job(**ONE_GPU).flops_per_token / 3)
    assert plan.prediction.memory.phases["update"]["other_models"] == pytest.approx(2 * LLAMA_8B / GIB)
    assert any("No measured run backs the speed for objective = distill" in warning for warning in plan.warnings)


def test_a_student_generates_only_when_response_tokens_is_set():
    keys = {"objective": "distill", "model": "qwen3-4b", "teacher": "qwen3-32b"}
    assert predicted(**keys).speed.phases_s["generate"] == 0
    assert predicted(response_tokens=500, **keys).speed.phases_s["generate"] > 0


def test_a_round_counts_prompt_and_response_over_all_the_gpus():
    keys = {"prompts_per_step": 32, "samples_per_prompt": 16, "prompt_tokens": 100, "global_batch": 128, "steps": 10}
    plan = planned(**GRPO, **keys, rollout_gpus=8)
    speed, layout = plan.prediction.speed, plan.prediction.layout
    assert plan.job.data.tokens == 10 * 512 * (100 + 8192)
    assert speed.tokens_per_s_per_gpu * speed.step_s * 16 == pytest.approx(512 * (100 + 8192))
    assert (layout.gpus, layout.micro_batch * layout.accumulation * layout.dp) == (8, 128)


def test_generation_is_most_of_a_round_of_long_responses():
    """In 67 published runs it takes 36 to 73% of the step, and scoring 0.25 to 0.43 of the update's time."""
    speed = predicted(**GRPO, recompute="none", fused_loss=True, gpu="h200").speed
    assert 0.36 < speed.phases_s["generate"] / speed.step_s < 0.8
    assert 0.25 < speed.phases_s["score"] / speed.phases_s["update"] < 0.43


def test_separate_gpus_pay_only_when_they_overlap():
    assert predicted(**GRPO).layout.rollout_gpus == 0
    overlapped = predicted(**GRPO, asynchronous=True)
    assert overlapped.layout.rollout_gpus > 0
    assert overlapped.speed.step_s < predicted(**GRPO).speed.step_s
    phases_s = overlapped.speed.phases_s
    assert max(phases_s["generate"], phases_s["score"] + phases_s["update"]) < overlapped.speed.step_s
    assert overlapped.speed.step_s < sum(phases_s.values())


def test_every_placement_shown_does_the_same_work():
    plan = planned(**GRPO)
    options = placements_side_by_side(plan)
    assert {plan.job.changed(**option.changes).data.tokens for option in options} == {plan.job.data.tokens}
    assert options[0].prediction.layout == plan.prediction.layout


@pytest.mark.parametrize(("framework", "stays"), [("hf", True), ("verl", False), ("nemo-rl", False)])
def test_only_trls_engine_stays_on_the_card_during_the_update(framework, stays):
    update = predicted(objective="grpo", model="qwen3-4b", framework=framework, rollout_gpus=0).memory.phases["update"]
    own_process_gib = CATALOG.calibration.constants.engine_overhead_gib
    assert update["engine"] + update["cache"] - own_process_gib == pytest.approx(0.3 * 79.15 if stays else 0)


def test_ppo_trains_a_critic_too():
    keys = {"model": "qwen3-4b", "samples_per_prompt": 1, "zero": 3, "micro_batch": 4, "recompute": "full", "cp": 1}
    ppo, grpo = (predicted(objective=name, **keys) for name in ("ppo", "grpo"))
    # Of Qwen3 4B's weights that a token meets, a tenth are in the language head, which a critic lacks.
    assert 1.8 < ppo.speed.phases_s["update"] / grpo.speed.phases_s["update"] < 1.96
    assert ppo.memory.checkpoint_bytes == 2 * grpo.memory.checkpoint_bytes


def test_a_smaller_engine_is_offered_to_make_room():
    plan = planned(objective="grpo", model="qwen3-32b", gpus=8, rollout_gpus=0, framework="verl", fused_loss=True)
    assert plan.prediction.memory.verdict != "fits"
    assert any("rollout_memory" in remedy.changes for remedy in remedies(plan))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objective": "distill", "teacher": "qwen3-32b"}, "teacher: its vocabulary has 151,936 .* 128,256"),
        ({"objective": "distill", "teacher": "nothing"}, "teacher: unknown"),
        (GRPO | {"max_response_tokens": 4096}, "response_tokens: a mean of 8,192 is above the cap"),
        (GRPO | {"seq_len": 4096}, "seq_len: 4,096 tokens can't hold"),
        (GRPO | {"rollout_gpus": 16}, "leaves none of the 16 GPUs"),
        (GRPO | {"rollout_tp": 8}, "rollout_tp: 8 must divide the 28 heads; try 4"),
        (GRPO | {"prompts_per_step": 4, "global_batch": 64}, "makes only 32"),
        ({"objective": "generate", "model": "bert-large-uncased"}, "is an encoder"),
    ],
)
def test_a_contradiction_is_named(keys, message):
    with pytest.raises(InputError, match=message):
        job(**keys)


@pytest.mark.parametrize(
    ("objective", "key", "value"),
    [("train", "teacher", "gpt2"), ("dpo", "rollout_gpus", 4), ("dpo", "packing", True), ("generate", "zero", 3)],
)
def test_a_key_that_does_not_apply_is_named(objective, key, value):
    assert f"{key} has no effect with objective = {objective}." in planned(objective=objective, **{key: value}).warnings


post_training = st.fixed_dictionaries(
    {
        "objective": st.sampled_from(["dpo", "distill", "grpo", "ppo", "generate"]),
        "model": st.sampled_from(["llama-3.2-1b", "qwen2.5-7b", "olmoe-1b-7b", "qwen3.5-4b"]),
        "gpus": st.sampled_from([1, 4, 16]),
        "framework": st.sampled_from(["hf", "unsloth", "verl", "nemo-rl"]),
    },
    optional={
        "gpu": st.sampled_from(["a100-40gb", "rtx-4090"]),
        "method": st.sampled_from(["lora", "qlora"]),
        "asynchronous": st.booleans(),
        "response_tokens": st.sampled_from([100, 4000]),
    },
)


@given(post_training)
def test_the_parts_add_up_and_a_pinned_layout_plans_the_same(keys):
    assume(prediction := (plan := planned(**keys)).prediction)
    speed, memory = prediction.speed, prediction.memory
    assert sum(speed.causes_s.values()) == pytest.approx(speed.step_s)
    assert speed.timeline.overlaps or sum(speed.phases_s.values()) == pytest.approx(speed.step_s)
    assert max(memory.phases_gib.values()) == pytest.approx(sum(memory.parts_gib.values()))
    assert predicted(**keys | pinned_to(plan.job, prediction.layout)).speed.step_s == pytest.approx(speed.step_s)


@pytest.mark.parametrize("keys", [GRPO, GRPO | {"asynchronous": True}, GRPO | {"framework": "nemo-rl", "gpus": 8}])
def test_the_search_is_as_good_as_trying_every_placement_and_layout(keys):
    work = job(**keys)
    searcher, best_s = Searcher(work), math.inf
    for count in rollout_gpu_counts(work):
        for rollout in (Rollout(count, tp) for tp in (1, 2, 4) if (count or work.cluster.gpus) % tp == 0):
            for layout in Space(trainer_of(work, count)).layouts():
                placed = layout._replace(rollout_gpus=rollout.gpus, rollout_tp=rollout.tp)
                if searcher.memory.share_of_capacity(placed) <= 0.9:
                    best_s = min(best_s, searcher.steps(work).step_s(placed))
    # The engine's tp is the least of those within 2% of the fastest.
    assert best_s <= Searcher(work).rank(work, most_share=0.9).fastest[0].step_s <= 1.02 * best_s

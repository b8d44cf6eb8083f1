"""Advice is true: each kind of it does what it says, on jobs of every kind."""

from contextlib import suppress

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from llmplan.engine import InputError
from llmplan.engine.jobs.same_work import set_up_keys
from llmplan.engine.planning import plan_job
from llmplan.engine.questions.changes import Effect
from llmplan.engine.questions.placement import placements_side_by_side
from llmplan.engine.questions.remedies import methods_side_by_side, remedies
from llmplan.engine.questions.speedups import speedups
from support.plans import job, planned, predicted

ASYNCHRONOUS = {"model": "qwen3-8b", "objective": "grpo", "gpus": 48, "prompts_per_step": 64, "asynchronous": True}
GENERATION = {"model": "qwen3.6-35b-a3b", "gpu": "b200", "objective": "generate", "gpus": 3, "examples": 5000}
GENERATION |= {"response_tokens": 2048, "prompt_tokens": 512}


def is_planned(keys):
    with suppress(InputError):
        return planned(**keys).prediction is not None
    return False


jobs = st.builds(
    lambda *parts: {key: value for part in parts for key, value in part.items()},
    st.sampled_from([{"model": name} for name in ("llama-3.2-1b", "qwen3-8b", "gemma-2-9b", "olmoe-1b-7b")]),
    st.sampled_from([{"gpu": "h100", "gpus": n} for n in (1, 6, 8, 24)] + [{"gpu": "4090", "gpus": n} for n in (1, 4)]),
    st.sampled_from([{}, {}, {"method": "lora"}, {"method": "qlora"}]),
    st.sampled_from([{}, {}, {"objective": "dpo"}, {"objective": "grpo"}, {"objective": "grpo", "asynchronous": True}]),
    st.sampled_from([{}, {"steps": 300}, {"examples": "30k"}, {"examples": "30k", "packing": False}]),
    st.sampled_from([{}, {}, {"framework": "hf"}, {"micro_batch": 2, "accumulation": 4}, {"seq_len": 8192}]),
).filter(is_planned)


def work(of):
    return of.data.tokens, of.data.seq_len, of.data.global_batch, of.data.sequences_per_step


@settings(max_examples=30)
@given(jobs)
def test_a_change_marked_as_harmless_keeps_the_batch_and_the_data(keys):
    plan = planned(**keys)
    for advised in (*remedies(plan), *speedups(plan)):
        changed = plan.job.changed(**advised.changes)
        assert advised.side_effect.startswith("no change") == (advised.effect == Effect.SAME_TRAINING)
        assert advised.effect != Effect.SAME_TRAINING or work(changed) == work(plan.job)
        assert plan_job(changed).fitting == advised.prediction


@settings(max_examples=30)
@given(jobs)
@example(GENERATION)
def test_a_speed_up_shortens_the_whole_run_on_no_less_data(keys):
    plan = planned(**keys)
    for speedup in speedups(plan):
        faster = plan_job(plan.job.changed(**speedup.changes))
        assert faster.prediction.time.seconds * (1 + speedup.gain) == pytest.approx(plan.prediction.time.seconds)
        assert speedup.gain > 0
        assert faster.job.data.tokens >= 0.99 * plan.job.data.tokens


@given(jobs)
@example(ASYNCHRONOUS | {"steps": 100})
def test_pinning_what_was_chosen_changes_nothing(keys):
    plan = planned(**keys)
    chosen = set_up_keys(plan.job) | {"seq_len": plan.job.data.seq_len}
    for pins in (plan.prediction.layout.pins(), chosen, chosen | plan.prediction.layout.pins()):
        assume("accumulation" not in keys or not pins.get("rollout_gpus"))  # its batch is defined by the pins
        pinned = planned(**keys | pins)
        assert (work(pinned.job), pinned.prediction) == (work(plan.job), plan.prediction)


@given(jobs, st.sampled_from([128, 300, 700]), st.sampled_from([1.1, 2, 2.9]))
@example({"model": "qwen3-30b-a3b", "method": "lora", "packing": False, "global_batch": 16}, 300, 6.8)
def test_shorter_examples_never_take_longer(keys, short, times):
    assume(keys.get("objective") != "grpo")
    keys = {"seq_len": 2048} | keys | {"steps": None, "examples": "30k"}
    shorter, longer = (predicted(tokens_per_example=tokens, **keys) for tokens in (short, short * times))
    assume(shorter.memory.verdict == longer.memory.verdict == "fits")
    assert shorter.time.seconds <= 1.02 * longer.time.seconds  # the search takes the simplest within 2%


def test_padding_to_the_longest_is_no_slower_than_padding_everything():
    keys = {"model": "qwen3-30b-a3b", "method": "lora", "seq_len": 2048, "examples": "100k", "packing": False}
    keys |= {"global_batch": 16, "tokens_per_example": 300}
    assert predicted(**keys).time.seconds <= predicted(padding="max", **keys).time.seconds


@pytest.mark.parametrize("keys", [{}, {"micro_batch": 2, "accumulation": 8, "framework": "hf", "method": "lora"}])
def test_every_placement_does_the_plans_own_work(keys):
    plan = planned(model="qwen3-4b", objective="grpo", gpus=16, steps=200, **keys)
    placements = placements_side_by_side(plan)
    assert len(placements) > 2
    assert {plan.job.changed(**each.changes).data.tokens for each in placements} == {plan.job.data.tokens}


@pytest.mark.parametrize("keys", [{"method": "lora"}, {"tokens": "2B"}, {}])
def test_the_methods_are_compared_on_the_same_work(keys):
    assert {work(plan.job) for _, plan in methods_side_by_side(job(**keys)).values()} == {work(job(**keys))}

"""The single changes that would make a job faster on no more GPUs, most gain first."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine.inputs.keys import SOFTWARE_YEAR
from llmplan.engine.jobs.batch_sizes import LEAST_STEPS, critical_batch_tokens
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.jobs.responses import Responses
from llmplan.engine.jobs.same_work import Changes
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.changes import (
    Effect,
    Variant,
    is_another_trainer,
    other_frameworks,
    packed,
    side_effect,
    variant_of,
)
from llmplan.engine.search.searcher import Searcher

LEAST_GAIN = 0.03  # less than this is within the model's error between two settings
_LARGER_ENGINE_SHARE = 0.75
_BATCH_MULTIPLES = (2, 4, 8, 16)
_NEEDS_NEW_LAYOUT = {*SEARCHED_KEYS, *ROLLOUT_KEYS, "gpus", "asynchronous", "rollout_engine", "packing", "offload"}
_WORTH_A_DOUBLING = 0.05

Option = tuple[Effect, dict[str, object]]
# The second is for a card on which an engine that stays awake has no room.
_ENGINES: list[Option] = [
    (Effect.SAME_TRAINING, {"rollout_engine": "vllm"}),
    (Effect.SAME_TRAINING, {"rollout_engine": "vllm", "rollout_sleeps": True, "rollout_memory": 0.6}),
]


class Speedup(NamedTuple):
    changes: dict[str, object]
    effect: Effect
    side_effect: str
    prediction: Prediction
    gain: float  # in the pace of the whole run


def _kernel_options(job: Job) -> Iterator[Option]:
    recipe = job.recipe
    switches = ["flash_attention", "fused_loss", "fused_kernels"]
    if recipe.framework.kernels.compile_helps:
        switches.append("compiled")
    has_one_shape = job.data.filling in ("packed", "max")  # which a graph is recorded for
    if recipe.framework.kernels.offers_cuda_graphs and has_one_shape:
        switches.append("cuda_graphs")
    for key in switches:
        if not getattr(recipe, key):
            yield Effect.SAME_TRAINING, {key: True}
    if not recipe.linear_attention_kernels:
        yield Effect.SAME_TRAINING, {"linear_attention_kernels": True}
    if recipe.flash_attention and recipe.framework.kernels.attention != "vendor" and job.scenario.attention_kernel:
        yield (
            Effect.SAME_TRAINING,
            {"attention_kernel": "flash3" if job.cluster.gpu.architecture == "hopper" else "sdpa"},
        )
    if recipe.method == "lora" and recipe.base_precision != "bf16":
        yield Effect.OTHER_NUMERICS, {"base_precision": "bf16"}
    if job.scenario.software_year < SOFTWARE_YEAR:
        yield Effect.SAME_TRAINING, {"software_year": SOFTWARE_YEAR}
    if recipe.precision in ("fp32", "tf32"):
        yield Effect.OTHER_NUMERICS, {"precision": "bf16"}
    elif recipe.precision != "fp8" and recipe.method != "qlora" and job.cluster.gpu.fp8_tflops:
        yield Effect.OTHER_NUMERICS, {"precision": "fp8"}
    if recipe.method == "qlora":
        yield Effect.OTHER_NUMERICS, {"method": "lora"}


def _engine_options(job: Job, responses: Responses) -> Iterator[Option]:
    if not responses.cuda_graphs:
        yield Effect.SAME_TRAINING, {"cuda_graphs": True}
    if job.objective.trains and not responses.rollout_memory:
        yield Effect.SAME_TRAINING, {"rollout_memory": _LARGER_ENGINE_SHARE}
    if not responses.asynchronous:
        unpinned = {"rollout_gpus": None} if job.scenario.rollout_gpus == 0 else {}
        yield Effect.OTHER_TRAINING, {"asynchronous": True, **unpinned}


def _generation_options(job: Job) -> Iterator[Option]:
    if (responses := job.objective.responses) is None:
        return
    yield from _engine_options(job, responses) if responses.has_engine else _ENGINES
    prompts = round(job.data.sequences_per_step / responses.samples_per_prompt)
    if job.data.steps >= (2 * LEAST_STEPS if job.objective.trains else 2):
        effect = Effect.OTHER_TRAINING if job.objective.trains else Effect.SAME_TRAINING
        yield effect, {"prompts_per_step": 2 * prompts}


def _options(job: Job) -> Iterator[Option]:
    """Balanced routing is not among them: only a benchmark can have it."""
    scenario, recipe = job.scenario, job.recipe
    yield from _kernel_options(job)
    yield from _generation_options(job)
    yield from ((Effect.SAME_TRAINING, changes) for changes in other_frameworks(job))
    if job.counts.is_moe and "ep" in recipe.framework.layouts.axes and recipe.expert_dispatch != "deepep":
        yield Effect.SAME_TRAINING, {"expert_dispatch": "deepep"}
    if pins := [key for key in (*SEARCHED_KEYS, *ROLLOUT_KEYS) if scenario.has(key)]:
        yield Effect.SAME_TRAINING, dict.fromkeys(pins)
    if recipe.offload != "none":
        yield Effect.SAME_TRAINING, {"offload": "none"}
    if job.data.filling == "max":
        yield Effect.SAME_TRAINING, {"padding": "longest"}
    if not scenario.packing and not job.data.is_generated:
        yield Effect.OTHER_TRAINING, packed(job)
    if job.cluster.nodes > 1 and (in_last_node := job.cluster.gpus % job.cluster.gpus_per_node):
        yield Effect.OTHER_HARDWARE, {"gpus": job.cluster.gpus - in_last_node}


def _on_same_tokens(job: Job, effect: Effect, changes: dict[str, object]) -> Variant | None:
    """A run that is counted in steps needs fewer of them if each is larger."""
    variant = variant_of(job, max(effect, Effect.OTHER_HARDWARE), changes)
    if variant and variant.job.data.tokens != job.data.tokens and not job.scenario.example_count:
        changes = changes | {"steps": math.ceil(job.data.tokens / variant.job.data.tokens_per_step)}
    return variant_of(job, effect, changes)


def _tried(planned: Plan, now: Prediction, option: Option, pins: Changes) -> Speedup | None:
    if (variant := _on_same_tokens(planned.job, *option)) is None:
        return None
    job = variant.job
    if pins and not is_another_trainer(planned.job, job) and _NEEDS_NEW_LAYOUT.isdisjoint(variant.changes):
        job = job.with_pins(pins)
    searcher = Searcher(job)
    # Most changes gain too little, and a bound on the step rules those out without a whole search.
    slowest_s = now.time.training_s * now.speed.factor / (1 + LEAST_GAIN) / job.data.steps
    most_share = FITS_BELOW if now.memory.verdict == "fits" else 1
    if not searcher.rank(job, most_share=most_share, slowest_s=slowest_s).fastest:
        return None
    if (other := plan_job(job, searcher).fitting) is None:
        return None
    gain = now.time.seconds / other.time.seconds - 1
    if gain < LEAST_GAIN:
        return None
    return Speedup(variant.changes, variant.effect, side_effect(planned.job, variant), other, gain)


def _largest_sound_multiple(job: Job) -> float:
    """Of the batch: it must leave enough steps, and stay below the critical size."""
    data = job.data
    return min(data.steps / LEAST_STEPS, critical_batch_tokens(data.tokens) / data.tokens_per_step)


def _larger_batch(planned: Plan, now: Prediction, pins: Changes) -> Speedup | None:
    """Doubled for as long as that clearly pays."""
    job, best = planned.job, None
    if now.layout.gpus == 1 or job.objective.responses:
        return None
    for times in (times for times in _BATCH_MULTIPLES if times <= _largest_sound_multiple(job)):
        tried = _tried(planned, now, (Effect.OTHER_TRAINING, {"global_batch": times * job.data.global_batch}), pins)
        if tried is None or (best and (1 + tried.gain) / (1 + best.gain) < 1 + _WORTH_A_DOUBLING):
            break
        best = tried
    return best


def _without_needless_keys(found: list[Speedup]) -> list[Speedup]:
    """A change that holds all of another must gain more."""

    def is_outdone(one: Speedup, other: Speedup) -> bool:
        return other.changes.items() < one.changes.items() and other.gain + LEAST_GAIN * (1 + other.gain) > one.gain

    return [one for one in found if not any(is_outdone(one, other) for other in found)]


def speedups(planned: Plan, *, is_quick: bool = False) -> list[Speedup]:
    """Those that fit as well as the job does. A measured speed says nothing about another setting, so it has none.

    A quick answer keeps the layout wherever it can, so a new search may gain more than it says.
    """
    now = planned.fitting
    if now is None or planned.job.scenario.measured_tokens_per_s_per_gpu:
        return []
    pins = now.layout.pins() if is_quick else {}
    tried = [_tried(planned, now, option, pins) for option in _options(planned.job)]
    found = list(filter(None, [*tried, _larger_batch(planned, now, pins)]))
    return sorted(_without_needless_keys(found), key=lambda speedup: -speedup.gain)

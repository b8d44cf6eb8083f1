"""A change that might be advised: whether it can be made, and what else it does to the run."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.lengths import share_longer_than
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.jobs.same_work import Changes, has_same_work, keeping_work
from llmplan.engine.model.architecture import architecture_of

_METHOD_EFFECTS = {"full": "trains every weight", "lora": "adapters on a 16-bit base", "qlora": "a 4-bit base"}


class Effect(IntEnum):
    """What a change costs beyond time, least first."""

    SAME_TRAINING = 0
    OTHER_HARDWARE = 1
    OTHER_NUMERICS = 2
    OTHER_TRAINING = 3
    SHORTER_CONTEXT = 4


class Variant(NamedTuple):
    changes: Changes  # with any that hold the work still
    effect: Effect
    job: Job


def variant_of(job: Job, effect: Effect, changes: Mapping[str, object]) -> Variant | None:
    """None where the changes do nothing, contradict the job, or are more than its framework can run."""
    try:
        held, other = keeping_work(job, changes)
    except InputError:
        return None
    if not idle_keys(other).isdisjoint(changes):
        return None
    if is_another_trainer(job, other) and changes.keys().isdisjoint(("framework", "method")):
        return None
    if other.limits.in_job(other) and not job.limits.in_job(job):
        return None
    if effect == Effect.SAME_TRAINING and not has_same_work(job, other):
        return None
    return Variant(held, effect, other)


def is_another_trainer(job: Job, other: Job) -> bool:
    return job.recipe.framework.name != other.recipe.framework.name


def other_frameworks(job: Job) -> Iterator[Changes]:
    """Those that people move to for this kind of job."""
    recipe, is_single = job.recipe, job.cluster.gpus == 1
    if recipe.is_lora != is_single or not job.objective.trains:
        return
    kind = "training on several GPUs" if job.objective.kind.is_plain else "post-training on several GPUs"
    for other in job.catalog.frameworks.values():
        is_suggested = ("adapters on one GPU" if is_single else kind) in other.suggested_for
        can_run = all(map(other.models.can_run, architecture_of(job.shape).kinds))
        if is_suggested and can_run and other.name != recipe.framework.name:
            yield {"framework": other.name}


def packed(job: Job) -> Changes:
    """With about as many real tokens in a step."""
    data, gpus = job.data, job.cluster.gpus
    rows = gpus * max(1, round(data.tokens_per_step / data.seq_len / gpus))
    return {"packing": True, "global_batch": rows, **({"micro_batch": 1} if job.scenario.micro_batch else {})}


def _of_shorter_rows(job: Job, other: Job) -> str:
    data, seq_len = job.data, other.data.seq_len
    if data.is_generated:
        return "cuts the responses"
    if data.mean_example >= data.seq_len and data.filling == "packed":
        return "a shorter context"
    share = share_longer_than(seq_len, mean=data.mean_example, longest=data.longest_example)
    return f"{'splits' if data.filling == 'packed' else 'cuts'} {fmt.percent(share)} of the examples"


def _side_effects(job: Job, other: Job) -> Iterator[str]:
    ours, theirs = job.data, other.data
    rows = round(theirs.sequences_per_step)
    if theirs.seq_len < ours.seq_len:
        yield _of_shorter_rows(job, other)
    if other.recipe.method != job.recipe.method:
        yield _METHOD_EFFECTS[other.recipe.method] if other.objective.trains else "4-bit weights"
    if other.cluster.gpus != job.cluster.gpus:
        yield "more GPUs" if other.cluster.gpus > job.cluster.gpus else "fewer GPUs"
    if theirs.filling == "packed" != ours.filling:
        yield "packed rows"
    elif other.objective.trains and theirs.seq_len == ours.seq_len and rows != round(ours.sequences_per_step):
        yield f"{rows:,} rows a step"
    if job.objective.reference and not other.objective.reference:
        yield "no reference model"
    if other.scenario.asynchronous and not job.scenario.asynchronous:
        yield "samples a step old"


def side_effect(job: Job, variant: Variant) -> str:
    effects = list(_side_effects(job, variant.job))
    if variant.effect == Effect.SAME_TRAINING:
        effects = ["no change"]
    elif not effects:
        effects = ["changes the numerics" if variant.effect == Effect.OTHER_NUMERICS else "changes what is trained"]
    if is_another_trainer(job, variant.job):
        effects.append("another trainer")
    return "; ".join(effects)

"""The answer to each inverse question, on one type of GPU."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from llmplan.engine.formatting import rounded_down
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.deadline import fewest_in_time, roughly_fewest
from llmplan.engine.money.limits import Constraints
from llmplan.engine.money.serving import Serving
from llmplan.engine.money.sizing import Sizes
from llmplan.engine.money.spending import Purchase, after_serving, most_tokens, roomier_counts
from llmplan.engine.planning import Plan, plan_job, replanned

_LATE = 1e30  # ranks a plan that misses the time limit behind any that only misses the budget


class Answer(NamedTuple):
    plan: Plan
    changes: dict[str, object]  # to the scenario, to make it this plan
    binding: str  # budget, deadline, duration, memory or gpus
    meets_limits: bool
    score: float  # lower is better
    serving: Serving | None = None  # of inference_tokens, which the budget pays for too


def _within_budget(counts: GpuCounts, limits: Constraints, fewest: Plan) -> Plan:
    """The fewest GPUs that are also affordable or, failing that, the cheapest that are in time."""

    def usd(planned: Plan | None) -> float:
        fitting = planned and planned.fitting
        return (limits.charge_of(fitting) or 0) if fitting and limits.is_in_time(fitting) else math.inf

    cheapest = fewest
    for gpus in roomier_counts(counts, fewest.job.cluster.gpus):
        if usd(cheapest) <= limits.budget:
            break
        if (other := counts.plan_on(gpus)) and usd(other) < usd(cheapest):
            cheapest = other
    return cheapest


def _memory_binds(counts: GpuCounts, planned: Plan) -> bool:
    gpus = planned.job.cluster.gpus
    return gpus == min(counts.plans) and gpus == planned.min_gpus


def gpus_answer(
    counts: GpuCounts, start: Plan, limits: Constraints, *, is_rough: bool = False, is_fixed: bool = False
) -> Answer | None:
    """From a plan that fits. A rough answer takes a round count, and doesn't ask whether it is memory that binds."""
    is_fixed = is_fixed or counts.job.scenario.has("gpus")
    if (training := after_serving(counts.job, limits)) is None:
        return None
    limits, search = training.limits, roughly_fewest if is_rough else fewest_in_time
    fewest = start if is_fixed else search(counts, limits, start)
    if fewest is None or fewest.prediction is None:
        return None
    if not limits.is_in_time(fewest.prediction):
        score = _LATE * fewest.prediction.time.seconds
        return Answer(fewest, _placed_for(counts.job, fewest), limits.time_key, False, score, training.serving)
    planned = fewest if is_fixed else _within_budget(counts, limits, fewest)
    prediction = planned.prediction or fewest.prediction
    if planned is not fewest or not limits.is_affordable(prediction):
        binding = "budget"
    elif is_fixed:
        binding = "gpus"
    else:
        binding = "memory" if not is_rough and _memory_binds(counts, planned) else limits.time_key
    gpu_hours = prediction.time.gpu_hours + (training.serving.gpu_hours if training.serving else 0)
    score = counts.job.rent_usd(gpu_hours) or gpu_hours
    changes = _placed_for(counts.job, planned)
    return Answer(planned, changes, binding, limits.is_affordable(prediction), score, training.serving)


def _placed_for(asked: Job, planned: Plan) -> dict[str, object]:
    """With the batch, if that was chosen along with the GPUs."""
    batch = planned.job.scenario.global_batch
    return _placed(planned) | ({} if batch == asked.scenario.global_batch else {"global_batch": batch})


def _placed(planned: Plan, between: Mapping[str, object] | None = None) -> dict[str, object]:
    return {"gpu": planned.job.cluster.gpu.id, **(between or {}), "gpus": planned.job.cluster.gpus}


def _answer_from(purchase: Purchase, job: Job, limits: Constraints, changes: dict[str, object], score: float) -> Answer:
    changes = _placed(purchase.plan, changes)
    changed, bought = job.changed(**changes), purchase.plan.job
    if changed.workload != bought.workload:  # the tokens lie where the default batch changes, so that is held
        changes |= {"global_batch": bought.data.global_batch}
        changed = job.changed(**changes)
    is_spent = limits.less(purchase.serving).affordable_s(changed) <= limits.seconds
    planned = replanned(purchase.plan, changed) or plan_job(changed)
    return Answer(planned, changes, "budget" if is_spent else limits.time_key, True, score, purchase.serving)


def tokens_answer(counts: GpuCounts, limits: Constraints) -> Answer | None:
    purchase = most_tokens(counts, limits)
    if purchase is None:
        return None
    return _answer_from(purchase, counts.job, limits, {"tokens": rounded_down(purchase.tokens)}, -purchase.tokens)


def model_answer(sizes: Sizes, limits: Constraints) -> Answer | None:
    if (purchase := sizes.best(limits)) is None:
        return None
    changes = sizes.changes(purchase.plan.job.params)
    if not sizes.has_tokens:
        changes["tokens"] = rounded_down(purchase.tokens)
    return _answer_from(purchase, sizes.job, limits, changes, sizes.loss_of(purchase))

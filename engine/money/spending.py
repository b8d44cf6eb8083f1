"""The most tokens that a budget or a stretch of time buys for one model, after paying for its serving."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from llmplan.engine.inputs.keys import MAX_TOKENS
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.deadline import first_that_fits
from llmplan.engine.money.limits import Constraints
from llmplan.engine.money.serving import Serving, serving_of
from llmplan.engine.planning import Plan
from llmplan.engine.units import MONTH_S

LEAST_TOKENS = 1000
USUAL_RUN_S = 3 * MONTH_S  # sizes the cluster when only money is limited
_MOST_REPURCHASES = 3
_NEARLY_ALL = 0.99  # of the tokens: a smaller cluster that buys this much is preferred


class Purchase(NamedTuple):
    plan: Plan  # of the model on its cluster, with other tokens than these
    tokens: int
    serving: Serving | None


class AfterServing(NamedTuple):
    """The limits that are left for it."""

    limits: Constraints
    serving: Serving | None


def after_serving(job: Job, limits: Constraints) -> AfterServing | None:
    """None where the model can't be served on this type of GPU."""
    if not job.scenario.inference_tokens:
        return AfterServing(limits, None)
    serving = serving_of(job, job.scenario.inference_tokens)
    return AfterServing(limits.less(serving), serving) if serving else None


def cluster_sizes(counts: GpuCounts, limits: Constraints) -> list[int]:
    """Round counts on either side of the one that uses up the money and the time together."""
    job = counts.job
    if job.scenario.has("gpus"):
        return [job.cluster.gpus]
    if limits.budget == math.inf or job.budget_tariff is None:
        return [min(job.cluster.gpus, counts.most_gpus)]
    run_s = USUAL_RUN_S if limits.seconds == math.inf else limits.seconds
    even = min(counts.most_gpus, limits.affordable_s(job) * job.cluster.gpus / run_s)
    below = [n for n in counts.ladder(even / 2, even, per_doubling=8) if n < even and counts.job_on(n)]
    above = filter(counts.job_on, counts.ladder(even, counts.most_gpus, per_doubling=8))
    return [*below[-1:], *filter(None, (next(above, None), next(above, None)))]


def roomier_counts(counts: GpuCounts, gpus: int) -> list[int]:
    """More GPUs can cost less, since the fewest that fit must recompute and shard."""
    return list(counts.ladder(gpus + 1, 8 * gpus, per_doubling=1))


def _best_purchase(counts: GpuCounts, training: AfterServing, sizes: Iterable[int]) -> Purchase | None:
    purchases = []
    for planned in filter(None, map(counts.plan_on, sorted(set(sizes)))):
        if planned.prediction and (tokens := training.limits.tokens_bought(planned.job, planned.prediction)):
            purchases.append(Purchase(planned, min(MAX_TOKENS, tokens), training.serving))
    enough = max([LEAST_TOKENS, *(purchase.tokens * _NEARLY_ALL for purchase in purchases)])
    return next((purchase for purchase in purchases if purchase.tokens >= enough), None)


def best_purchase(
    counts: GpuCounts, training: AfterServing, sizes: Iterable[int], *, has_tokens: bool = False
) -> Purchase | None:
    """The default batch follows the tokens, and the speed follows the batch, so it buys again until they agree."""
    sizes, purchase = list(sizes), None
    is_batch_open = not counts.job.scenario.has("global_batch", "accumulation") and not has_tokens
    for _ in range(_MOST_REPURCHASES):
        purchase = _best_purchase(counts, training, sizes)
        if purchase is None or not is_batch_open or _has_its_batch(purchase):
            break
        counts = counts.with_tokens(purchase.tokens)
    return purchase


def _has_its_batch(purchase: Purchase) -> bool:
    job = purchase.plan.job
    return job.changed(tokens=purchase.tokens).workload == job.workload


def most_tokens(counts: GpuCounts, limits: Constraints) -> Purchase | None:
    scenario = counts.job.scenario
    if (training := after_serving(counts.job, limits)) is None:
        return None
    sizes = cluster_sizes(counts, training.limits)
    if not scenario.has("gpus") and (small := first_that_fits(counts, limits._replace(seconds=math.inf))):
        least = small.job.cluster.gpus
        roomier = roomier_counts(counts, least) if scenario.budget else []
        sizes += [gpus for gpus in (least, *roomier) if gpus > min(sizes, default=0)]
    return best_purchase(counts, training, sizes)

"""The most that a budget or a stretch of time buys: tokens for a model, or the best model."""

import math
from typing import NamedTuple

from llmplan.engine.inputs.keys import MAX_GPUS, MAX_TOKENS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import tokens_within
from llmplan.engine.money.scaling_laws import LAWS, loss_with_repeats
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.search.counts import fewest_gpus, round_counts
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.units import HOUR_S, MONTH_S, TERA

LEAST_TOKENS = 1000
USUAL_RUN_S = 3 * MONTH_S  # sizes the cluster when only money is limited
_NEARLY_ALL = 0.99  # of the tokens: a smaller cluster that buys this much is preferred
_MOST_SIZE_TRIES = 8
_SIZE_STEP = 1.4  # the loss is so flat near its optimum that finer steps would be noise
_SIZE_RANGE = (10**6, 10**13)


class Purchase(NamedTuple):
    params: int
    tokens: int
    gpus: int


def affordable_s(job: Job) -> float:
    """How long the budget rents this cluster for."""
    hourly = job.rent_usd(job.cluster.gpus)
    return job.scenario.budget / hourly * HOUR_S * (1 - 1e-12) if job.scenario.budget and hourly else math.inf


def _bought(planned: Plan | None, limit_s: float) -> Purchase | None:
    if planned is None or planned.fitting is None:
        return None
    job = planned.job
    tokens = min(MAX_TOKENS, tokens_within(job, planned.fitting, min(limit_s, affordable_s(job))))
    return Purchase(job.params, tokens, job.cluster.gpus) if tokens >= LEAST_TOKENS else None


def _cluster_sizes(job: Job, limit_s: float) -> list[int]:
    """Round counts on either side of the one that uses up the money and the time together."""
    budget, price, node = job.scenario.budget, job.price, job.cluster.gpus_per_node
    if job.scenario.has("gpus") or not budget or not price:
        return [job.cluster.gpus]
    even = min(MAX_GPUS, budget / price.usd_per_gpu_hour * HOUR_S / (USUAL_RUN_S if limit_s == math.inf else limit_s))
    counts = list(round_counts(even / 2, 2 * even + node, node, per_doubling=8))
    return [n for n in counts if n < even][-1:] + [n for n in counts if n >= even][:2]


def roomier_counts(gpus: int, node: int) -> list[int]:
    """More GPUs can cost less, since the fewest that fit must recompute and shard."""
    return list(round_counts(gpus + 1, 8 * gpus, node, per_doubling=1))


def most_tokens(job: Job, limit_s: float) -> Purchase | None:
    searcher, counts = Searcher(job), _cluster_sizes(job, limit_s)
    if not job.scenario.has("gpus") and (least := fewest_gpus(searcher)):
        roomier = roomier_counts(least, job.cluster.gpus_per_node) if job.scenario.budget else []
        counts += [gpus for gpus in (least, *roomier) if gpus > min(counts)]
    purchases = list(filter(None, (_bought(plan_job(job.resized(gpus), searcher), limit_s) for gpus in sorted(counts))))
    most = max((purchase.tokens for purchase in purchases), default=0)
    return next((purchase for purchase in purchases if purchase.tokens >= most * _NEARLY_ALL), None)


def expected_loss(scenario: Scenario, params: float, tokens: float) -> float:
    if scenario.unique_tokens:
        return loss_with_repeats(params, tokens, scenario.unique_tokens)
    return LAWS[scenario.scaling_law].loss(params, tokens)


def _round_size(params: float) -> int:
    return int(float(f"{min(max(params, _SIZE_RANGE[0]), _SIZE_RANGE[1]):.2g}"))


def _rough_flops(job: Job, gpus: int, limit_s: float) -> float:
    return min(limit_s, affordable_s(job.resized(gpus))) * gpus * job.cluster.training_tflops * TERA * 0.4


def best_model(job: Job, limit_s: float) -> Purchase | None:
    """Starts at the law's optimum for 40% MFU, and walks while the predicted speed makes another size better."""
    counts = _cluster_sizes(job, limit_s)
    tried: dict[tuple[int, int], Purchase | None] = {}

    def loss(params: int, gpus: int) -> float:
        if (params, gpus) not in tried:
            tried[params, gpus] = _bought(plan_changed(job, params=params, gpus=gpus), limit_s)
        purchase = tried[params, gpus]
        return expected_loss(job.scenario, params, purchase.tokens) if purchase else math.inf

    params = _round_size(LAWS[job.scenario.scaling_law].optimum(_rough_flops(job, counts[-1], limit_s)).params)
    while loss(params, gpus := min(counts, key=lambda n: loss(params, n))) == math.inf:
        if params == _SIZE_RANGE[0]:
            return None
        params = _round_size(params / 3)
    for step in (1 / _SIZE_STEP, _SIZE_STEP):
        while loss(_round_size(params * step), gpus) < loss(params, gpus):
            params = _round_size(params * step)
    return tried[params, gpus]


def largest_model(job: Job, limit_s: float) -> Purchase | None:
    """For tokens, or tokens per parameter, that are set. Each try scales the size by what it bought."""
    counts, tokens, ratio = _cluster_sizes(job, limit_s), job.scenario.tokens, job.scenario.tokens_per_param
    work, power = _rough_flops(job, counts[-1], limit_s) / 6, 1 if tokens else 0.5
    params, found = _round_size(math.pow(work / (tokens or ratio), power)), []
    for _ in range(_MOST_SIZE_TRIES):
        purchases = (_bought(plan_changed(job, params=params, gpus=gpus), limit_s) for gpus in counts)
        best = max(filter(None, purchases), key=lambda purchase: purchase.tokens, default=None)
        needed = tokens or round(ratio * params)
        spare = best.tokens / needed if best else 0.25
        if best and spare >= 1:
            found.append(best._replace(tokens=needed))
            if spare < 1.1:
                break
        params = _round_size(params * math.pow(spare, power) * 0.96)
    return max(found, default=None)

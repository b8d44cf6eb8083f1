"""The most that a budget or a stretch of time buys: tokens for a model, or the best model."""

import math
from typing import NamedTuple

from llmplan.engine.inputs.keys import MAX_GPUS, MAX_TOKENS
from llmplan.engine.job import Job
from llmplan.engine.layout.counts import fewest_gpus, round_counts
from llmplan.engine.layout.search import Searcher
from llmplan.engine.money.cost import tokens_within
from llmplan.engine.money.scaling_laws import LAWS
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.units import HOUR_S, TERA

LEAST_TOKENS = 1000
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
    if job.scenario.has("gpus") or not budget or not price or limit_s == math.inf:
        return [job.cluster.gpus]
    even = min(MAX_GPUS, budget / price.usd_per_gpu_hour * HOUR_S / limit_s)
    counts = list(round_counts(even / 2, 2 * even + node, node, per_doubling=8))
    return [n for n in counts if n < even][-1:] + [n for n in counts if n >= even][:2]


def most_tokens(job: Job, limit_s: float) -> Purchase | None:
    searcher = Searcher(job)
    counts = _cluster_sizes(job, limit_s)
    if not job.scenario.has("gpus") and (least := fewest_gpus(searcher)) and least > min(counts):
        counts.append(least)
    purchases = (_bought(plan_job(job.resized(gpus), searcher), limit_s) for gpus in counts)
    return max(filter(None, purchases), key=lambda purchase: purchase.tokens, default=None)


def _round_size(params: float) -> int:
    return int(float(f"{min(max(params, _SIZE_RANGE[0]), _SIZE_RANGE[1]):.2g}"))


def best_model(job: Job, limit_s: float) -> Purchase | None:
    """Starts at the law's optimum for 40% MFU, and walks while the predicted speed makes another size better."""
    law, counts = LAWS[job.scenario.scaling_law], _cluster_sizes(job, limit_s)
    sized = job.resized(counts[-1])
    flops = min(limit_s, affordable_s(sized)) * counts[-1] * job.cluster.training_tflops * TERA * 0.4
    tried: dict[tuple[int, int], Purchase | None] = {}

    def loss(params: int, gpus: int) -> float:
        if (params, gpus) not in tried:
            tried[params, gpus] = _bought(plan_changed(job, params=params, gpus=gpus), limit_s)
        purchase = tried[params, gpus]
        return law.loss(params, purchase.tokens) if purchase else math.inf

    params = _round_size(law.optimum(flops).params)
    while (gpus := min(counts, key=lambda n: loss(params, n))) and loss(params, gpus) == math.inf:
        if params == _SIZE_RANGE[0]:
            return None
        params = _round_size(params / 2)
    for step in (1 / _SIZE_STEP, _SIZE_STEP):
        while loss(_round_size(params * step), gpus) < loss(params, gpus):
            params = _round_size(params * step)
    return tried[params, gpus]

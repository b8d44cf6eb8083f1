"""A block's work in seconds, by cause: the sum over its operations, forward, backward and again."""

import math
from typing import NamedTuple

from llmplan.engine.operations.recomputation import Policy
from llmplan.engine.operations.work import Collective, Flops, Matmul, MemoryTraffic
from llmplan.engine.speed.kernels import Rates
from llmplan.engine.step.costs import BlockUse, costs_of, recomputed_of

_CAUSE_OF_KIND = {"scores": "attention", "unpack": "products", "adapter": "products"}


class KernelTime(NamedTuple):
    """Seconds for each token; those that end in `_call` are for each micro-batch."""

    products: float = 0
    products_call: float = 0
    attention: float = 0
    elementwise: float = 0
    elementwise_call: float = 0
    recompute: float = 0
    recompute_call: float = 0
    uneven_routing: float = 0
    forward_attention: float = 0  # part of `attention`: what a ring's traffic can hide behind
    launches: float = 0  # a count
    matmul_calls: float = 0  # a count, over all passes
    recomputed_flops: float = 0  # a count


def busiest_load(*, imbalance: float, ep: int, local_experts: float) -> float:
    """The tokens on the busiest GPU, over the mean. Everyone waits for it.

    An expert's load has a relative spread of `imbalance`, a GPU's is that over √(its experts), and the
    expected largest of n normal draws is about √(2·ln n) spreads above their mean.
    """
    return min(ep, 1 + imbalance * math.sqrt(2 * math.log(ep) / local_experts))


def collectives_of(use: BlockUse) -> list[Collective]:
    return [work for cost in costs_of(use) for work in cost.work if isinstance(work, Collective)]


def kernel_time(rates: Rates, use: BlockUse, policy: Policy, *, has_backward: bool, load: float) -> KernelTime:
    """`load` multiplies the tokens of routed experts."""
    sums = dict.fromkeys(KernelTime._fields, 0.0)
    for cost, again in zip(costs_of(use), recomputed_of(use, policy).shares, strict=True):
        sums["recomputed_flops"] += again * cost.flops
        repeats = 1.0
        for work in cost.work:
            if isinstance(work, Matmul):
                cause, seconds, is_routed = "products", rates.matmul_s(work), work.is_routed
                repeats = 1 if rates.recipe.framework.kernels.groups_experts else work.matrices
                sums["matmul_calls"] += repeats * (1 + has_backward + again)
            elif isinstance(work, Flops):
                cause, seconds, is_routed = "attention", rates.flops_s(work), False
                sums["forward_attention"] += seconds.per_token if work.kind == "attention" else 0
            elif isinstance(work, MemoryTraffic):
                cause, seconds = _CAUSE_OF_KIND.get(work.kind, "elementwise"), rates.moved_s(work)
                is_routed = work.is_routed
            else:
                continue
            passes = 1 + (work.backward if has_backward else 0)
            sums[cause] += passes * seconds.per_token
            sums["recompute"] += again * seconds.per_token
            if seconds.per_call:
                sums[f"{cause}_call"] += passes * seconds.per_call
                sums["recompute_call"] += again * seconds.per_call
            if is_routed:
                sums["uneven_routing"] += (load - 1) * (passes + again) * seconds.per_token
            sums["launches"] += repeats * work.launches * (passes + again)
    return KernelTime(**sums)

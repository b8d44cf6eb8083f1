"""The time of one layer for one micro-batch: its kernels, its traffic and the floor of launch time."""

import math
from collections import Counter
from typing import NamedTuple

from llmplan.engine.jobs.legality import expert_count
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.phases import Part
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.recomputation import Policy, whole_layer_share
from llmplan.engine.operations.setting import Shard
from llmplan.engine.operations.work import Collective
from llmplan.engine.speed.kernels import Rates
from llmplan.engine.speed.traffic import Traffic
from llmplan.engine.speed.work import KernelTime, busiest_load, collectives_of, kernel_time
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.step.costs import BlockUse, policy_for, uses_of

_USUAL_PASSES = 3  # of launching: one forward, and twice as much going back


class LayerTime(NamedTuple):
    """Each field is in seconds, forward and backward together."""

    products: float
    attention: float
    elementwise: float
    recompute: float
    uneven_routing: float
    tp_traffic: float
    cp_traffic: float
    ep_traffic: float
    launch: float


class LayerWork(NamedTuple):
    """A layer on one shard, for any micro-batch."""

    kernels: KernelTime
    exchanges: tuple[tuple[Collective, int], ...]  # each with how often it occurs
    passes: float  # in which the traffic is sent
    rows: float  # for each token
    is_tower: bool
    load: float  # on the busiest GPU's experts
    launch_s: float


def smooth_max(a: float, b: float) -> float:
    """Two things that overlap rarely do so perfectly when they are about equal."""
    return math.sqrt(math.hypot(a * a, b * b))


class LayerTimer:
    def __init__(self, job: Workload, fabric: Fabric) -> None:
        self.recipe, self.constants = job.recipe, job.constants
        self.rates, self.traffic = Rates(job), Traffic(job, fabric)
        self._kernels, self._experts = job.recipe.kernels(), expert_count(job.update.rules)
        self._blocks: dict[tuple[BlockUse, Policy, bool], tuple[KernelTime, list[Collective]]] = {}

    def _load(self, shard: Shard) -> float:
        if self.recipe.routing == "balanced":
            return 1
        imbalance = self.constants.routing_imbalance
        return busiest_load(imbalance=imbalance, ep=shard.ep, local_experts=self._experts / shard.ep)

    def _block(self, use: BlockUse, policy: Policy, has_backward: bool) -> tuple[KernelTime, list[Collective]]:
        key = (use, policy, has_backward)
        if (known := self._blocks.get(key)) is None:
            time = kernel_time(self.rates, use, policy, has_backward=has_backward, load=self._load(use.shard))
            known = self._blocks[key] = time, collectives_of(use)
        return known

    def _launch_s(self, part: Part, launches: float, axes: Counter[str], passes: float) -> float:
        """The CPU's time. Sorting tokens for experts also waits for counts from the GPU."""
        constants = self.constants
        fixed_ms = 0 if part.layer.is_end else constants.launch_ms
        fixed_ms += constants.launch_tp_ms if axes["tp"] else 0
        fixed_ms += constants.launch_experts_ms * axes["ep"]
        seconds = fixed_ms / 1e3 * passes / _USUAL_PASSES + launches * constants.launch_kernel_us / 1e6
        return seconds * (constants.graph_launch_share if self.recipe.cuda_graphs else 1)

    def work(self, part: Part, length: Length, shard: Shard, policy: Policy) -> LayerWork:
        if not part.rows:
            return LayerWork(KernelTime(), (), 0, 0, is_tower=True, load=1, launch_s=0)
        policy, has_backward = policy_for(part, policy), part.mode.has_backward
        blocks = [self._block(use, policy, has_backward) for use in uses_of(part, self._kernels, length, shard)]
        kernels = KernelTime(*map(sum, zip(*(time for time, _ in blocks), strict=True)))
        exchanges = Counter(exchange for _, sent in blocks for exchange in sent)
        axes: Counter[str] = Counter(exchange.axis for exchange in exchanges.elements())
        again = whole_layer_share(policy)
        launch_s = self._launch_s(part, kernels.launches, axes, _USUAL_PASSES + again if has_backward else 1)
        passes = 2 + again if has_backward else 1
        return LayerWork(
            kernels, tuple(exchanges.items()), passes, part.rows, part.patches > 0, self._load(shard), launch_s
        )

    def _traffic_s(self, work: LayerWork, tokens: float, shard: Shard, cp: int) -> tuple[float, float, float]:
        traffic, has_backward = self.traffic, work.passes > 1
        tp_s = cp_s = ep_s = 0.0
        for exchange, count in work.exchanges:
            size_bytes = tokens * exchange.amount
            if exchange.axis == "tp":  # sequence parallelism gathers each input once more going back
                passes = work.passes + (0.5 if shard.sequence_parallel and has_backward else 0)
                tp_s += count * passes * traffic.tensor_s(size_bytes, shard)
            elif exchange.axis == "expert_tp":
                ep_s += count * work.passes * traffic.expert_tensor_s(work.load * size_bytes, shard)
            elif exchange.axis == "ep" and shard.ep > 1:
                ep_s += count * work.passes * traffic.dispatch_s(work.load * size_bytes, exchange.copies, shard)
            elif exchange.axis == "cp" and cp > 1:  # going back, gradients travel with the keys
                attention_s = tokens * work.kernels.forward_attention if exchange.amount else 0
                passes = work.passes + (1 if has_backward else 0)
                cp_s += count * passes * traffic.context_s(exchange, tokens, shard.tp, cp, attention_s)
        return tp_s, cp_s, ep_s

    def time(self, work: LayerWork, tokens: float, shard: Shard, cp: int) -> LayerTime:
        """`tokens` are a whole micro-batch's. cp doesn't split a tower's."""
        cp = 1 if work.is_tower else cp
        tokens, kernels = tokens * work.rows / cp, work.kernels
        busy = (
            tokens * kernels.products + kernels.products_call,
            tokens * kernels.attention,
            tokens * kernels.elementwise + kernels.elementwise_call,
            tokens * kernels.recompute + kernels.recompute_call,
            tokens * kernels.uneven_routing,
            *self._traffic_s(work, tokens, shard, cp),
        )
        gpu_s = sum(busy)
        return LayerTime(*busy, max(0.0, smooth_max(gpu_s, work.launch_s) - gpu_s))

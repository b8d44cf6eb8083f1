"""The time that a layer's collectives add to one of its passes."""

from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import Shard
from llmplan.engine.operations.work import Collective
from llmplan.engine.step.collectives import Fabric


class Traffic:
    def __init__(self, job: Workload, fabric: Fabric) -> None:
        self.recipe, self.constants, self.fabric = job.recipe, job.constants, fabric

    def tensor_s(self, size_bytes: float, shard: Shard) -> float:
        """An all-reduce, or its two halves with sequence parallelism."""
        route = self.fabric.route(shard.tp, 1)
        overlaps = shard.sequence_parallel and self.recipe.framework.overlaps.tp and route.local == route.size
        exposed = self.constants.tp_exposed_overlapped if overlaps else self.constants.tp_exposed
        return exposed * 2 * route.all_gather_s(size_bytes)

    def expert_tensor_s(self, size_bytes: float, shard: Shard) -> float:
        """The GPUs that share an expert gather its tokens, and scatter its results. Nothing hides that."""
        return self.constants.tp_exposed * 2 * self.fabric.route(shard.expert_tp, 1).all_gather_s(size_bytes)

    def dispatch_s(self, size_bytes: float, copies: int, shard: Shard) -> float:
        route, dispatch = self.fabric.route(shard.ep, shard.expert_tp), self.recipe.expert_dispatch
        if dispatch == "deepep":
            return self.constants.deepep_exposed * 2 * route.all_to_all_s(size_bytes, copies, once_a_node=True)
        if dispatch == "allgather":
            return self.constants.ep_exposed * 2 * route.all_gather_s(size_bytes * shard.ep)
        return self.constants.ep_exposed * 2 * route.all_to_all_s(size_bytes, copies, once_a_node=False)

    def context_s(self, exchange: Collective, tokens: float, tp: int, cp: int, attention_s: float) -> float:
        """Keys and values go round a ring, behind attention; or all-to-alls give each GPU whole sequences."""
        route, constants = self.fabric.route(cp, tp), self.constants
        by_head = self.recipe.framework.layouts.splits_context_by_head and exchange.heads % cp == 0
        if by_head or not exchange.amount:
            return route.all_to_all_s(tokens * exchange.all_to_all_bytes)
        ring_s = route.all_gather_s(cp * tokens * exchange.amount)
        merging_s = constants.cp_attention_loss * (1 - 1 / cp) * attention_s
        return merging_s + max(ring_s - attention_s, 0) + constants.overlap_residue * min(ring_s, attention_s)

"""Routed experts: sending each token to a few of many copies of an operation."""

from collections.abc import Iterable
from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Divides, Operation, Weights
from llmplan.engine.operations.setting import Adapters, Setting, Shard
from llmplan.engine.operations.work import Collective, Matmul, MemoryTraffic, Work

_DISPATCH_LAUNCHES = 12  # softmax, top k, counting, sorting, gathering, weighting and adding back


@dataclass(frozen=True)
class Routing:
    experts: int
    per_token: int

    def rows(self, shard: Shard) -> float:
        """That one GPU's experts get for each token of its micro-batch, when routing is balanced."""
        return self.per_token * shard.expert_tp / shard.tp


@dataclass(frozen=True)
class Dispatch(Operation):
    """Sorts k copies of each token by expert, and adds the weighted results back (Lepikhin et al. 2020).

    With expert parallelism the copies make two all-to-alls. Unfused, each copy's result is saved before and
    after its weighting, as transformers does it.
    """

    width: int
    routing: Routing

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels = setting.kernels
        token_bytes = self.width * kernels.value_bytes
        sorting = MemoryTraffic(
            "routing", self.routing.rows(shard) * token_bytes, 1, _DISPATCH_LAUNCHES, is_routed=True
        )
        sending = Collective("ep", token_bytes / shard.tp, copies=self.routing.per_token)
        copies_saved = 0 if kernels.fuses_routing else 2
        return Cost((sorting, sending), saved_bytes=copies_saved * self.routing.per_token * token_bytes / shard.tp)

    def rules(self) -> Iterable[Divides]:
        yield Divides(("ep",), self.routing.experts, "experts")


@dataclass(frozen=True)
class Routed(Operation):
    """An operation of which each expert has a copy. A token pays for k of them, and memory holds all E."""

    operation: Operation
    routing: Routing
    has_bias: bool = False

    def weights(self, adapters: Adapters | None) -> Weights:
        one = self.operation.weights(adapters if adapters and adapters.on_experts else None)
        experts, unvisited = self.routing.experts, self.routing.experts - self.routing.per_token
        return Weights(
            routed=experts * one.dense, unvisited=unvisited * one.dense, routed_adapters=experts * one.adapters
        )

    def _for_all_experts(self, work: Work, shard: Shard) -> Work:
        local_experts = self.routing.experts / shard.ep
        if isinstance(work, Matmul):
            return work._replace(matrices=local_experts, is_routed=True)
        if isinstance(work, MemoryTraffic):
            amount = work.amount * local_experts if work.is_per_call else work.amount
            return work._replace(amount=amount, is_routed=True)
        return work._replace(axis="expert_tp") if isinstance(work, Collective) else work

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        if setting.adapters and not setting.adapters.on_experts:
            setting = setting._replace(adapters=None)
        own_shard = Shard(tp=shard.expert_tp, sequence_parallel=True)
        cost = self.operation.cost(setting, own_shard).for_rows(self.routing.rows(shard))
        return cost._replace(work=tuple(self._for_all_experts(work, shard) for work in cost.work))

    def rules(self) -> Iterable[Divides]:
        yield from self.operation.rules()
        if self.has_bias:  # Megatron-LM refuses to split them
            yield Divides(("expert_tp",), 1, "experts that have biases")


def routed(operations: Iterable[Operation], routing: Routing, *, has_bias: bool = False) -> list[Routed]:
    return [Routed(each, routing, has_bias, role=each.role, reads=each.reads) for each in operations]

"""Operations that only change how another runs, or where it may."""

from collections.abc import Iterable
from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Divides, Operation, Weights
from llmplan.engine.operations.setting import Adapters, Setting, Shard
from llmplan.engine.operations.work import Matmul, Work


@dataclass(frozen=True)
class Forbids(Operation):
    """A kind of parallelism that no framework offers for this block. It costs nothing."""

    axis: str
    what: str

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        return Cost()

    def rules(self) -> Iterable[Divides]:
        yield Divides((self.axis,), 1, self.what)


def _without_input_gradient(work: Work) -> Work:
    return work._replace(backward=work.backward - 1) if isinstance(work, Matmul) else work


@dataclass(frozen=True)
class Detached(Operation):
    """A product whose input needs no gradient, so that going back costs one forward pass less."""

    operation: Operation

    def weights(self, adapters: Adapters | None) -> Weights:
        return self.operation.weights(adapters)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        cost = self.operation.cost(setting, shard)
        return cost._replace(
            work=tuple(map(_without_input_gradient, cost.work)), backward_flops=cost.backward_flops - cost.flops
        )

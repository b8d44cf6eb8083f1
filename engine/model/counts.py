"""Parameter counts, as transformers builds the model: no multi-token prediction, and towers apart."""

from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.model.architecture import architecture_of, weights_of
from llmplan.engine.model.shape import Shape
from llmplan.engine.operations.setting import Adapters


class Counts(NamedTuple):
    total: int  # of the language model
    active: int  # the total, less the routed experts that a token doesn't visit
    routed: int
    ends: int  # the embedding and the output layer
    towers: int

    @property
    def is_moe(self) -> bool:
        return self.routed > 0


@lru_cache(maxsize=256)
def count_params(shape: Shape) -> Counts:
    architecture = architecture_of(shape)
    weights = weights_of(architecture.layers)
    ends = weights_of((architecture.first, architecture.last))
    towers = weights_of(layer for tower in architecture.towers.values() for layer in tower.layers)
    return Counts(weights.total, weights.active, weights.routed, ends.total, towers.total)


def lora_params(shape: Shape, *, rank: int, targets: str, on_experts: bool = False) -> int:
    weights = weights_of(architecture_of(shape).layers, Adapters(rank, targets, on_experts))
    return weights.adapters + weights.routed_adapters

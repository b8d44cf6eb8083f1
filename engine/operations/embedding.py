"""Weights that are looked up or added, not multiplied."""

from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Operation, Weights
from llmplan.engine.operations.setting import Adapters, Setting, Shard


@dataclass(frozen=True)
class Embedding(Operation):
    """An embedding, or a few loose weights. It takes memory and optimizer state, but no FLOPs (Kaplan et al. 2020)."""

    params: int
    live_width: int = 0  # values for each token that stay alive until the backward pass

    def weights(self, adapters: Adapters | None) -> Weights:
        return Weights(self.params)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        return Cost(saved_bytes=self.live_width * shard.stream_share * setting.kernels.value_bytes)

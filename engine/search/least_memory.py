"""Lower bounds on memory, which let the search skip layouts that can't fit. They add up the same terms."""

import math

from llmplan.engine.memory.moments import PhaseMemory
from llmplan.engine.search.space import Split
from llmplan.engine.step.states import gpu_share, resident_states


class LeastMemory:
    def __init__(self, memory: PhaseMemory) -> None:
        self.memory, self.placed, self.job = memory, memory.placed, memory.job
        self._kept_bytes: dict[tuple[int, bool, str], float] = {}

    def all_state_bytes(self) -> float:
        """Over all the GPUs, when nothing is held twice."""
        whole = self.placed.stages.whole
        share = gpu_share(whole.dense, whole.routed, tp=1, expert_gpus=1, shards=1, expert_shards=1)
        return sum(resident_states(self.job.recipe, share, self.placed.bytes_per_param(3, 1), 3))

    def state_bytes(self, split: Split) -> tuple[float, float]:
        """At the loss and at the optimizer step, on the mean stage, which the worst can only exceed."""
        whole, expert_gpus = self.placed.stages.whole, split.ep * split.expert_tp
        expert_replicas = split.tp * split.cp * split.dp // expert_gpus
        at_loss = at_step = math.inf
        for zero, shards in split.shardings:
            share = gpu_share(
                whole.dense,
                whole.routed,
                tp=split.tp * split.pp,
                expert_gpus=expert_gpus * split.pp,
                shards=shards,
                expert_shards=min(shards, expert_replicas),
            )
            per_param = self.placed.bytes_per_param(zero, split.tp * split.pp)
            weights, gradients, optimizer = resident_states(self.job.recipe, share, per_param, zero)
            at_loss = min(at_loss, weights + optimizer + (0 if per_param.style == "torch" else gradients))
            at_step = min(at_step, weights + optimizer + gradients)
        return at_loss, at_step

    def _least_kept_bytes(self, split: Split, recompute: str) -> float:
        """For a token, by the layer that keeps least."""
        key = (split.tp, split.sequence_parallel, recompute)
        if key not in self._kept_bytes:
            layers = self.memory.layers(*key, autocast=False)
            body = [layers[index] for index in self.placed.stages.body_parts]
            offloads = self.job.recipe.offload_activations
            self._kept_bytes[key] = min(layer.kept - (layer.kept_input if offloads else 0) for layer in body)
        return self._kept_bytes[key]

    def sequence_bytes(self, split: Split, recompute: str) -> float:
        """That the first stage keeps for each sequence in flight. The embedding may take the place of a layer."""
        layers = self.job.shape.layers
        if split.pp > 1:
            first = self.placed.stages.distinct(split.pp, 1)[-1]
            layers = min(first.layers, max(0, layers // split.pp - 1))
        return self.job.data.example_tokens / split.cp * layers * self._least_kept_bytes(split, recompute)

"""What generation holds on a card: while it runs, while the trainer does, and while the weights are handed over.

The sums are those that RLVRAMBench's whole-device peaks follow (catalogs/data/rl_memory.csv).
"""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.generation.engines import Engines, Footprint, rollout_of
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.allocator import fixed_fragmentation_bytes
from llmplan.engine.memory.buffers import CONTEXT_BYTES, runtime_bytes
from llmplan.engine.memory.moments import PhaseMemory
from llmplan.engine.sharding.states import States
from llmplan.engine.units import GIB

Parts = dict[str, float]  # bytes, by the names in peak.py


class RolloutMemory:
    def __init__(self, engines: Engines, phases: Sequence[PhaseMemory]) -> None:
        self.engines, self.job, self.responses, self._phases = engines, engines.job, engines.responses, phases
        self._traits = self.job.recipe.framework.post_training

    def footprint(self, layout: Layout) -> Footprint:
        data = self.job.data
        sequences = data.global_batch / layout.dp
        if layout.trains:  # the layout may be for another count of GPUs, and so another batch
            sequences = layout.micro_batch * layout.accumulation * data.updates_per_step
        return self.engines.footprint(rollout_of(layout), sequences)

    def _overhead_bytes(self) -> float:
        job = self.job
        if not self.responses.has_engine or self._traits.engine_shares_weights:
            return 0
        is_amd = job.cluster.gpu.architecture == "cdna"
        return GIB * (job.constants.engine_overhead_amd_gib if is_amd else job.constants.engine_overhead_gib)

    def _own_weight_bytes(self, footprint: Footprint) -> float:
        return 0 if self._traits.engine_shares_weights else footprint.weight_bytes

    def beside_trainer(self, layout: Layout) -> Parts:
        """A colocated engine that doesn't sleep keeps its whole share through the update."""
        if layout.rollout_gpus or not self.responses.has_engine:
            return {}
        if self.responses.rollout_sleeps:
            return {"engine": self._overhead_bytes()}
        footprint = self.footprint(layout)
        engine_bytes = self._own_weight_bytes(footprint) + footprint.workspace_bytes + self._overhead_bytes()
        return {"engine": engine_bytes, "cache": footprint.kv_cache_bytes}

    def _trainer_states(self, layout: Layout) -> States:
        return States(*map(sum, zip(*(phase.resting(layout) for phase in self._phases), strict=True)))

    def _left_on_card(self, states: States) -> States:
        """model.generate runs on the trainer's own weights, so it offloads nothing."""
        offload = self.responses.rollout_offload if self.responses.has_engine else "none"
        return {"none": states, "optimizer": states._replace(optimizer=0), "all": States(0, 0, 0)}[offload]

    def host_bytes(self, layout: Layout) -> float:
        if layout.rollout_gpus:
            return 0
        states = self._trainer_states(layout)
        return sum(states) - sum(self._left_on_card(states))

    def _gathered_bytes(self, layout: Layout) -> float:
        """The trainers gather sharded weights once for model.generate, and not for each token."""
        if self.responses.has_engine or layout.zero < 3 or layout.shard_size == 1:
            return 0
        whole = self._phases[-1].placed.stages.whole
        return sum(params.in_use_bytes(self.job.recipe.value_bytes) for params in (whole.dense, whole.routed))

    def generating(self, layout: Layout) -> Parts:
        footprint = self.footprint(layout)
        parts = {
            "weights": footprint.weight_bytes,
            "activations": footprint.workspace_bytes,
            "cache": footprint.kv_cache_bytes,
        }
        if layout.rollout_gpus:
            return parts if self.responses.has_engine else parts | {"runtime": CONTEXT_BYTES}
        left = self._left_on_card(self._trainer_states(layout))
        parts |= {
            "runtime": runtime_bytes(layout),
            "slack": fixed_fragmentation_bytes(self.job, layout) if any(left) else 0,
        }
        if not self.responses.has_engine:
            return parts | left._asdict() | {"buffers": self._gathered_bytes(layout)}
        shared_bytes = footprint.weight_bytes - self._own_weight_bytes(footprint)
        return parts | {"other_models": max(0, sum(left) - shared_bytes), "engine": self._overhead_bytes()}

    def syncing(self, layout: Layout) -> Parts:
        """The engine's weights and the trainer's are on the card together, whatever sleeps or is offloaded."""
        if layout.rollout_gpus or not self.responses.has_engine or self._traits.engine_shares_weights:
            return {}
        policy, engine = self._phases[-1].resting(layout), self.beside_trainer(layout)
        if self.responses.rollout_sleeps:
            engine["engine"] += self.footprint(layout).weight_bytes
        parts = engine | self._left_on_card(policy)._asdict() | {"weights": policy.weights}
        if self.job.recipe.is_lora and self._traits.gathers_base_to_sync and layout.zero == 3 and layout.shard_size > 1:
            parts["buffers"] = self.job.constants.gather_sync_copies * policy.weights
        return parts | {"runtime": runtime_bytes(layout)}

    def refusal(self, layout: Layout) -> str:
        """Why the engine's own checks would stop it from starting (vLLM 0.36, v1/worker/utils.py), or nothing."""
        if not self.responses.has_engine:
            return ""
        footprint, capacity_bytes = self.footprint(layout), self.engines.capacity_bytes
        if footprint.is_share_too_small:
            return (
                f"rollout_memory is too small for its weights and one sequence; it needs {fmt.percent(footprint.share)}"
            )
        if layout.rollout_gpus or self._traits.engine_shares_weights:
            return ""
        held_bytes = self._left_on_card(self._trainer_states(layout)).weights + runtime_bytes(layout)
        if (free_share := 1 - held_bytes / capacity_bytes) < footprint.share:
            asked, free = fmt.percent(footprint.share), fmt.percent(max(0, free_share))
            return f"it asks for {asked} of the card, and the trainer's weights leave {free} free"
        return ""

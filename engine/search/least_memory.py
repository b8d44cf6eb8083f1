"""Lower bounds on memory, which let the search skip layouts that can't fit. They add up the same terms.

What a stage holds whatever its micro-batch, and what a micro-batch adds whatever the sharding, are each worked out
once and shared by many layouts.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory import allocator, buffers
from llmplan.engine.memory.moments import PhaseMemory
from llmplan.engine.search.space import Space, Split
from llmplan.engine.sharding.placed import share_of
from llmplan.engine.sharding.states import gpu_share, resident_states, resting_states
from llmplan.engine.step.stages import LayerParams, Params, PipelineStage

BOUND_ROUNDING = 1 - 1e-9  # keeps a bound below the value that it equals on paper


class Fixed(NamedTuple):
    """Bytes in tensors on one stage, whatever the micro-batch."""

    in_passes: float
    at_step: float


class Working(NamedTuple):
    """What a micro-batch adds on one stage."""

    tensor_bytes: float
    fragmentation_bytes: float


class Floor(NamedTuple):
    """The least that a split holds with one way of sharding."""

    least_share: float
    sharding: tuple[int, int]
    stages: tuple[Fixed, ...]
    fragmentation_bytes: float
    runtime_bytes: float


def _least_params(each: Iterable[Params]) -> Params:
    return Params(*map(min, zip(*each, strict=True)))


def _least_stage(stages: Sequence[PipelineStage]) -> PipelineStage:
    """One that holds no more of anything than any of these."""
    if len(stages) == 1:
        return stages[0]
    return PipelineStage(
        max(stage.rank for stage in stages),
        all(stage.is_first for stage in stages),
        all(stage.is_last for stage in stages),
        tuple(reduce(and_, (Counter(dict(stage.parts)) for stage in stages)).items()),
        min(stage.layers for stage in stages),
        _least_params(stage.dense for stage in stages),
        _least_params(stage.routed for stage in stages),
        _least_params(stage.ends for stage in stages),
        LayerParams(*map(_least_params, zip(*(stage.largest_layer for stage in stages), strict=True))),
    )


class LeastMemory:
    def __init__(self, phases: Sequence[PhaseMemory], capacity_bytes: float) -> None:
        """The last phase is the policy's update, which the bounds are of."""
        *others, memory = phases
        self._residents = [other.placed for other in others if other.placed.phase.holding == "resident"]
        self.memory, self.placed, self.job = memory, memory.placed, memory.job
        self._capacity_bytes = capacity_bytes
        self._stages: dict[int, tuple[PipelineStage, ...]] = {}
        self._state_shares: dict[tuple[object, ...], float] = {}
        self._floors: dict[tuple[int, ...], tuple[tuple[Fixed, ...], float]] = {}
        self._working: dict[tuple[object, ...], tuple[Working, ...]] = {}

    def all_state_bytes(self) -> float:
        """Over all the GPUs, when nothing is held twice."""
        whole = self.placed.stages.whole
        share = gpu_share(whole.dense, whole.routed, tp=1, expert_gpus=1, shards=1, expert_shards=1)
        own_bytes = sum(resident_states(self.job.recipe, share, self.placed.bytes_per_param(3, 1), 3))
        return own_bytes + self._beside_bytes(tp=1, pp=1, expert_gpus=1, replicas=1, sharding=(3, 1))

    def _beside_bytes(self, *, tp: int, pp: int, expert_gpus: int, replicas: int, sharding: tuple[int, int]) -> float:
        """Of the other models that stay on the card, on their mean stage."""
        (zero, shards), total = sharding, 0.0
        expert_shards = min(shards, tp * replicas // expert_gpus)
        for placed in self._residents:
            whole, per_param = placed.stages.whole, placed.bytes_per_param(zero, tp * pp)
            share = gpu_share(
                whole.dense,
                whole.routed,
                tp=tp * pp,
                expert_gpus=expert_gpus * pp,
                shards=shards,
                expert_shards=expert_shards,
            )
            total += sum(resting_states(resident_states(self.job.recipe, share, per_param, zero), per_param))
        return total

    def _beside(self, split: Split, sharding: tuple[int, int]) -> float:
        if not self._residents:
            return 0
        expert_gpus, replicas = split.ep * split.expert_tp, split.dp * split.cp
        return self._beside_bytes(
            tp=split.tp, pp=split.pp, expert_gpus=expert_gpus, replicas=replicas, sharding=sharding
        )

    def _peak_candidate_stages(self, space: Space, pp: int) -> tuple[PipelineStage, ...]:
        """The heaviest, the first and the last, each at its least over every interleaving."""
        if pp not in self._stages:
            pipelines = [self.placed.stages.distinct(pp, vpp) for vpp in space.every_vpp(pp) or (1,)]
            keys = (lambda stage: stage.dense.total + stage.routed.total, lambda s: s.is_first, lambda s: s.is_last)
            found = (_least_stage([max(stages, key=key) for stages in pipelines]) for key in keys)
            self._stages[pp] = tuple(dict.fromkeys(found))
        return self._stages[pp]

    def _fixed(self, layout: Layout, stage: PipelineStage, beside_bytes: float) -> Fixed:
        job, share = self.job, share_of(stage, layout)
        per_param = self.placed.bytes_per_param(layout.zero, layout.tp * layout.pp)
        weights, gradients, optimizer = resident_states(job.recipe, share, per_param, layout.zero)
        held = beside_bytes + weights + optimizer + buffers.weight_buffer_bytes(job, layout, stage, share, per_param)
        # Without accumulation, PyTorch has no gradients until the backward pass.
        may_be_fresh = per_param.backend.frees_gradients and layout.accumulation == 1
        return Fixed(held + (0 if may_be_fresh else gradients), held + gradients)

    def _share(self, tensor_bytes: float, fragmentation_bytes: float, runtime_bytes: float) -> float:
        held_bytes = tensor_bytes + runtime_bytes
        if held_bytes + fragmentation_bytes > self._capacity_bytes:
            fragmentation_bytes = allocator.fragmentation_under_pressure(
                fragmentation_bytes, room_bytes=self._capacity_bytes - held_bytes
            )
        return (held_bytes + fragmentation_bytes) / self._capacity_bytes * BOUND_ROUNDING

    def state_share(self, space: Space, split: Split) -> float:
        """The quickest bound: the heaviest stage's states alone, with the best of the split's shardings."""
        replicas, expert_gpus = split.dp * split.cp, split.ep * split.expert_tp
        key = (split.tp, split.pp, expert_gpus, replicas, split.shardings)
        if (known := self._state_shares.get(key)) is None:
            stage = self._peak_candidate_stages(space, split.pp)[0]
            expert_shards = split.tp * replicas // expert_gpus
            share = gpu_share(
                stage.dense,
                stage.routed,
                tp=split.tp,
                expert_gpus=expert_gpus,
                shards=replicas,
                expert_shards=expert_shards,
            )
            each = (
                sum(
                    resident_states(
                        self.job.recipe, share, self.placed.bytes_per_param(zero, split.tp * split.pp), zero
                    )
                )
                + self._beside(split, (zero, replicas))
                for zero in dict(split.shardings)
            )
            held_bytes = min(each) + buffers.CONTEXT_BYTES
            known = self._state_shares[key] = held_bytes / self._capacity_bytes * BOUND_ROUNDING
        return known

    def has_room_for_states(self, space: Space, split: Split, *, most_share: float) -> bool:
        return self.state_share(space, split) <= most_share

    def floor(self, space: Space, split: Split, sharding: tuple[int, int]) -> Floor:
        layout = split.layout(1, sharding, split.micro_batches[-1], "full")
        runtime_bytes = buffers.runtime_bytes(layout)
        key = (split.tp, split.pp, split.ep, split.expert_tp, layout.replicas, *sharding, layout.accumulation == 1)
        if (known := self._floors.get(key)) is None:
            beside_bytes = self._beside(split, sharding)
            stages = tuple(
                [self._fixed(layout, stage, beside_bytes) for stage in self._peak_candidate_stages(space, split.pp)]
            )
            known = self._floors[key] = stages, allocator.fixed_fragmentation_bytes(self.job, layout)
        stages, fragmentation_bytes = known
        least_share = self._share(max([stage.at_step for stage in stages]), fragmentation_bytes, runtime_bytes)
        return Floor(least_share, sharding, stages, fragmentation_bytes, runtime_bytes)

    def _working_on(self, layout: Layout, stage: PipelineStage) -> Working:
        held = self.memory.activations(layout, stage, autocast=False)
        at_loss, going_back = held.saved + held.saved_by_ends, held.saved + held.rebuilt
        fragmentation_bytes = allocator.working_fragmentation_bytes(
            self.job, layout, max(at_loss, going_back), held.logits
        )
        return Working(max(at_loss + held.logits, going_back) + held.messages, fragmentation_bytes)

    def working(self, space: Space, split: Split, micro_batch: int, recompute: str) -> tuple[Working, ...]:
        """Interleaving, ep and sharding only add to it."""
        in_flight = min(split.pp, split.sequences // micro_batch)
        key = (split.tp, split.pp, split.cp, micro_batch, recompute, in_flight)
        if (known := self._working.get(key)) is None:
            layout = split._replace(ep=1).layout(1, (0, 1), micro_batch, recompute)
            known = tuple([self._working_on(layout, stage) for stage in self._peak_candidate_stages(space, split.pp)])
            self._working[key] = known
        return known

    def least_share(self, floor: Floor, working: Sequence[Working]) -> float:
        most = 0.0
        for (in_passes, at_step), (tensor_bytes, fragmentation_bytes) in zip(floor.stages, working, strict=True):
            held_bytes = max(in_passes + tensor_bytes, at_step)
            most = max(
                most, self._share(held_bytes, floor.fragmentation_bytes + fragmentation_bytes, floor.runtime_bytes)
            )
        return most

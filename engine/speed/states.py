"""Time spent on the model's states: data-parallel traffic, the optimizer and offload."""

from typing import NamedTuple

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.phases import Phase
from llmplan.engine.jobs.recipe import HALF_BYTES
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.sharding.states import BytesPerParam, GpuShare
from llmplan.engine.speed.kernels import Rates
from llmplan.engine.speed.layer import smooth_max
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.step.stages import Params, PipelineStage

_MUON_FLOPS_PER_PARAM_PER_WIDTH = 30  # five Newton-Schulz steps of three matmuls
_BACKWARD_SHARE = 2 / 3  # of a micro-batch's time


class _Collectives(NamedTuple):
    """Each field is the seconds for all of a stage's states."""

    gather: float  # the weights
    scatter: float  # the gradients
    across: float  # their all-reduce among a hybrid's replicas


def exposed_comm_s(traffic_s: float, compute_s: float, residue: float) -> float:
    """What shows of traffic that runs behind computation. Even hidden, it takes cores and bandwidth."""
    return max(0.0, smooth_max(traffic_s, compute_s) - compute_s) + residue * min(traffic_s, compute_s)


class StateTimer:
    def __init__(self, job: Workload, fabric: Fabric, rates: Rates, phase: Phase) -> None:
        self._trains, self._is_swapped_in = phase.name == "update", phase.holding in ("swapped", "parked")
        self.job, self.fabric, self.rates = job, fabric, rates
        self.recipe, self.constants = job.recipe, job.constants
        self._known: dict[tuple[object, ...], _Collectives] = {}

    def _group(
        self, layout: Layout, params: Params, per_param: BytesPerParam, calls: int, *, replicas: int, stride: int
    ) -> _Collectives:
        """`stride` GPUs share one copy of these parameters."""
        if layout.zero >= per_param.backend.weights_shard_from:
            weight_bytes = params.in_use_bytes(self.recipe.value_bytes) / stride
        else:
            weight_bytes = HALF_BYTES * params.trained / stride
        gradient_bytes = per_param.gradient * params.trained / stride
        shards = min(layout.shard_size, replicas) if layout.zero else replicas
        within, across = self.fabric.route(shards, stride), self.fabric.route(replicas // shards, stride * shards)
        return _Collectives(
            calls * within.all_gather_s(weight_bytes / calls),
            calls * within.all_gather_s(gradient_bytes / calls),
            2 * calls * across.all_gather_s(gradient_bytes / shards / calls),
        )

    def _collectives(self, layout: Layout, stage: PipelineStage, per_param: BytesPerParam) -> _Collectives:
        """Layouts that differ only in micro-batch or recomputation share them."""
        key = (layout.tp, layout.pp, layout.ep, layout.expert_tp, layout.replicas, layout.zero, layout.shard_size)
        if (known := self._known.get(with_stage := (key, stage.layers, stage.dense, stage.routed))) is None:
            known = self._known[with_stage] = self._of_stage(layout, stage, per_param)
        return known

    def _of_stage(self, layout: Layout, stage: PipelineStage, per_param: BytesPerParam) -> _Collectives:
        calls = max(1, stage.layers)
        dense = self._group(layout, stage.dense, per_param, calls, replicas=layout.replicas, stride=layout.tp)
        if not stage.routed.total:
            return dense
        stride = layout.ep * layout.expert_tp
        routed = self._group(layout, stage.routed, per_param, calls, replicas=layout.expert_replicas, stride=stride)
        return _Collectives(dense.gather + routed.gather, dense.scatter + routed.scatter, dense.across + routed.across)

    def data_parallel_s(
        self, layout: Layout, stage: PipelineStage, per_param: BytesPerParam, micro_batch_s: float
    ) -> float:
        if layout.replicas == 1 and layout.tp == 1:
            return 0
        gather_s, scatter_s, across_s = self._collectives(layout, stage, per_param)
        zero, residue = layout.zero, self.constants.overlap_residue
        if not self._trains:
            is_gathered = zero >= per_param.backend.weights_shard_from and layout.pp == 1
            return layout.accumulation * exposed_comm_s(gather_s, micro_batch_s, residue) if is_gathered else 0
        if zero >= 2 and layout.pp == 1:  # sharded gradients are scattered after every micro-batch
            gathers = 2 if zero == 3 else 1 if zero >= per_param.backend.weights_shard_from else 0
            residue = per_param.backend.overlap_residue(self.constants)
            last_s = exposed_comm_s(gathers * gather_s + scatter_s, micro_batch_s, residue)
            earlier_s = last_s
            if per_param.backend.can_defer_sync and not self.recipe.sync_each_batch:
                earlier_s = exposed_comm_s(gathers * gather_s, micro_batch_s, residue)
            return (layout.accumulation - 1) * earlier_s + last_s + across_s + (0 if gathers else gather_s)
        once_s = scatter_s + (gather_s if zero else scatter_s) + across_s
        if not self.recipe.framework.overlaps.gradients:
            return once_s
        # It hides behind the last backward pass, and later stages finish while the first is still going back.
        # Sharded updates are gathered behind the next forward pass.
        cover = _BACKWARD_SHARE if layout.pp == 1 and not zero else min(layout.pp, layout.accumulation)
        return exposed_comm_s(once_s, cover * micro_batch_s, residue)

    def accumulation_s(self, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> float:
        """To cast, copy and add up the micro-batches' gradients, where the matmuls don't do it themselves."""
        if self.recipe.framework.kernels.fuses_accumulation or not self._trains:
            return 0
        additions = layout.accumulation - (not per_param.backend.copies_first_gradient)
        gradient_bytes = share.trained * per_param.gradient
        return additions * gradient_bytes * self.constants.accumulation_passes / self.rates.bytes_per_s

    def optimizer_s(self, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> float:
        """Clipping and the update read and write every state."""
        if self.recipe.offload != "none" or not self._trains:
            return 0
        owned = share.owned(layout.zero)
        state_bytes = owned * (per_param.weight + per_param.gradient + per_param.optimizer)
        seconds = state_bytes * self.constants.optimizer_passes / self.rates.bytes_per_s
        if self.recipe.optimizer == "muon":
            width = self.recipe.lora_rank if self.recipe.is_lora else self.job.shape.hidden
            seconds += owned * _MUON_FLOPS_PER_PARAM_PER_WIDTH * width / self.rates.flops_per_s
        return seconds

    def offload_s(self, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> float:
        """Gradients go down, the node's CPUs step, and weights come up. None of it is taken to overlap."""
        recipe, cluster, owned = self.recipe, self.job.cluster, share.owned(layout.zero)
        if not self._trains:  # weights that wait in host RAM come once for a whole step
            is_sharded = layout.zero >= per_param.backend.weights_shard_from
            swapped_bytes = 2 * (share.frozen_shard_bytes if is_sharded else share.frozen_bytes) * self._is_swapped_in
            return swapped_bytes / cluster.gpu.host_bytes_per_s / self.job.data.updates_per_step
        if recipe.offload == "none":  # a paged state is taken to go down and come up in every step
            return 2 * per_param.paged * owned / cluster.gpu.host_bytes_per_s
        gradient_trips = layout.accumulation if layout.zero >= 2 else 1
        if per_param.backend.sums_offloaded_gradients_on_gpu:
            gradient_trips += gradient_trips - 1
        moved_bytes = recipe.value_bytes * owned * (gradient_trips + 1)
        if recipe.offload == "all":
            moved_bytes += 2 * layout.accumulation * (per_param.weight * share.trained_shard + share.frozen_shard_bytes)
        on_node = owned * min(layout.gpus, cluster.gpus_per_node)
        return moved_bytes / cluster.gpu.host_bytes_per_s + on_node * self.constants.cpu_optimizer_ns / 1e9

    def activation_offload_s(self, size_bytes: float, micro_batch_s: float) -> float:
        """For one micro-batch: down during the forward pass, and up again during the backward pass."""
        copying_s = 2 * size_bytes / self.job.cluster.gpu.host_bytes_per_s
        return exposed_comm_s(copying_s, micro_batch_s, self.constants.overlap_residue)

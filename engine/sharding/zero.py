"""ZeRO as its paper describes it (Rajbhandari et al. 2020). The other back ends start from this."""

from __future__ import annotations

from typing import TYPE_CHECKING

from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.recipe import HALF_BYTES, Recipe
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.step.stages import PipelineStage

if TYPE_CHECKING:
    from llmplan.engine.sharding.states import BytesPerParam, GpuShare


def largest_layer(layout: Layout, stage: PipelineStage, value_bytes: int) -> tuple[float, float, float]:
    """On one GPU: its parameters, those that are trained, and its bytes in use."""
    (dense, routed), expert_gpus = stage.largest_layer, layout.ep * layout.expert_tp
    return (
        dense.total / layout.tp + routed.total / expert_gpus,
        dense.trained / layout.tp + routed.trained / expert_gpus,
        dense.in_use_bytes(value_bytes) / layout.tp + routed.in_use_bytes(value_bytes) / expert_gpus,
    )


class Backend:
    weights_shard_from = 3  # the ZeRO stage
    # In mixed precision: 16-bit weights, and an FP32 master with the optimizer. Otherwise FP32 weights, cast for use.
    has_master_weights = True
    mixed_gradient_bytes = HALF_BYTES
    frees_gradients = False  # after each step, so that without accumulation they appear in the backward pass
    autocasts = False  # it casts weights as they are used, and so leaves the residual stream in FP32
    accumulates_in_place = False  # otherwise a new gradient of the embedding exists beside the old
    copies_first_gradient = True  # into a buffer, as it does the later micro-batches'
    can_defer_sync = False  # it keeps whole gradients until a step's last micro-batch, unless told to sync each
    frees_buffers_before_step = False
    sums_offloaded_gradients_on_gpu = False

    def buffer_bytes(
        self, job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
    ) -> float:
        """Gathered weights, and gradients on their way to their shards."""
        if layout.zero < self.weights_shard_from:
            return self.unsharded_buffer_bytes(job, layout, stage, share, per_param)
        recipe, value_bytes = job.recipe, job.recipe.value_bytes
        _, layer_trained, layer_bytes = largest_layer(layout, stage, value_bytes)
        is_gathered = layout.shard_size > 1 or recipe.offload == "all"
        total = 0.0
        if is_gathered or recipe.is_mixed:
            if layout.pp > 1 or layout.zero == 2:  # a pipeline can't afford to gather again for each micro-batch
                total += value_bytes * share.trained + min(share.frozen_bytes, value_bytes * share.params)
            else:  # the ends, this layer and the next
                total += stage.ends.in_use_bytes(value_bytes) / layout.tp + 2 * layer_bytes
        if layout.pp > 1:
            total += per_param.gradient * (share.trained - share.trained_shard)
        if is_gathered:  # a layer's gradients, and their copy for scattering
            total += (value_bytes + per_param.gradient) * layer_trained
        return total

    def unsharded_buffer_bytes(
        self, job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
    ) -> float:
        return 0

    def step_copy_bytes(self, recipe: Recipe, zero: int, owned_params: float, per_param: BytesPerParam) -> float:
        """Only unfused AdamW copies a state to step with."""
        is_copied = recipe.optimizer == "adamw" and not recipe.framework.states.fuses_optimizer
        return per_param.weight * owned_params if is_copied else 0

    def overlap_residue(self, constants: Constants) -> float:
        """The share of its per-micro-batch traffic that still shows when it runs behind computation."""
        return constants.sharded_residue

    def gather_hooks_s(self, constants: Constants, *, matmul_calls: float, is_run: bool) -> float:
        """The CPU's time to gather and free one layer's weights."""
        return constants.gather_layer_ms / 1e3 if is_run else 0


BACKEND = Backend()

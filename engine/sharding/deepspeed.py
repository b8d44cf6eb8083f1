"""DeepSpeed's ZeRO, at its default settings (deepspeed/runtime/zero, edaa722)."""

from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import FP32_BYTES
from llmplan.engine.sharding.states import BytesPerParam, GpuShare
from llmplan.engine.sharding.zero import Backend
from llmplan.engine.step.stages import PipelineStage

_BUCKET_PARAMS = 5e8  # reduce_bucket_size
_LIVE_PARAMS = 1e9  # stage3_max_live_parameters


class DeepSpeed(Backend):
    sums_offloaded_gradients_on_gpu = True  # so the running sum comes back up for each later micro-batch (stage3.py)

    def buffer_bytes(
        self, job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
    ) -> float:
        total = 0.0
        if layout.zero == 3 and (layout.shard_size > 1 or job.recipe.offload == "all"):
            largest_end = stage.ends.total / layout.tp / 2
            total += job.recipe.value_bytes * min(share.params, _LIVE_PARAMS + largest_end)
        if layout.zero >= 1:  # one bucket fills while another is sent
            total += per_param.gradient * min(share.trained, 2 * _BUCKET_PARAMS)
        return total

    def step_copy_bytes(self, recipe: Recipe, zero: int, owned_params: float, per_param: BytesPerParam) -> float:
        """In mixed precision, it steps with an FP32 copy of its gradients."""
        if not recipe.is_mixed:
            return super().step_copy_bytes(recipe, zero, owned_params, per_param)
        return FP32_BYTES * (min(owned_params, _LIVE_PARAMS) if zero == 3 else owned_params)

    def overlap_residue(self, constants: Constants) -> float:
        return constants.deepspeed_residue

    def gather_hooks_s(self, constants: Constants, *, matmul_calls: float, is_run: bool) -> float:
        """It hooks each matrix, and not each layer."""
        return matmul_calls * constants.gather_matrix_ms / 1e3


BACKEND = DeepSpeed()

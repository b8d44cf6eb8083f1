"""Megatron-LM's distributed optimizer, with FP32 main gradients (megatron/core/distributed, d98e8a6)."""

from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import FP32_BYTES
from llmplan.engine.sharding.states import BytesPerParam, GpuShare
from llmplan.engine.sharding.zero import Backend
from llmplan.engine.step.stages import PipelineStage


class Megatron(Backend):
    mixed_gradient_bytes = FP32_BYTES
    accumulates_in_place = True

    def unsharded_buffer_bytes(
        self, job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
    ) -> float:
        """A 16-bit gradient for each shape of matrix, before it joins the FP32 one."""
        output = job.shape.embedding_weights if stage.is_last and stage.ends.trained else 0
        return job.recipe.value_bytes * (stage.largest_layer.dense.trained + output) / layout.tp

    def overlap_residue(self, constants: Constants) -> float:
        return constants.overlap_residue


BACKEND = Megatron()

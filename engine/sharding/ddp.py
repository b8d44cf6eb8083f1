"""PyTorch's DistributedDataParallel (Li et al. 2020), with autocast."""

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.sharding.states import BytesPerParam, GpuShare
from llmplan.engine.sharding.zero import Backend
from llmplan.engine.step.stages import PipelineStage


class Ddp(Backend):
    has_master_weights = False
    frees_gradients = True
    autocasts = True
    copies_first_gradient = False

    def unsharded_buffer_bytes(
        self, job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
    ) -> float:
        """Its buckets copy every gradient."""
        return per_param.gradient * share.trained if layout.replicas > 1 else 0


BACKEND = Ddp()

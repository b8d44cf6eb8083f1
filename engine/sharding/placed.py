"""One phase of a job, with what all its layouts have in common."""

import math

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.phases import Phase
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.sharding.states import BytesPerParam, GpuShare, bytes_per_param, gpu_share
from llmplan.engine.step.stages import PipelineStage, PipelineStages


class PlacedPhase:
    def __init__(self, job: Workload, phase: Phase) -> None:
        job = job.seen_by(phase)
        self.job, self.phase, self.stages = job, phase, PipelineStages(job, phase)
        self.parts = self.stages.parts
        names = {
            (zero, is_split): job.recipe.backend_name(zero, is_model_parallel=is_split)
            for zero in range(4)
            for is_split in (False, True)
        }
        by_name = {name: bytes_per_param(job, name) for name in set(names.values())}
        self._per_param = {key: by_name[name] for key, name in names.items()}

    @property
    def follows_layout(self) -> bool:
        """Whether it works on the layout's own batches."""
        return self.phase.micro_batch is None and self.phase.name != "evaluate"

    def own_layout(self, layout: Layout) -> Layout:
        """With the phase's own micro-batch, which can't have more rows than a GPU is given."""
        if self.follows_layout:
            return layout
        data, rows = self.job.data, layout.micro_batch * layout.accumulation
        given = data.evaluated_rows / layout.dp if self.phase.name == "evaluate" else rows * data.updates_per_step
        micro_batch = min(self.phase.micro_batch or layout.micro_batch, math.ceil(given))
        return layout._replace(micro_batch=micro_batch, accumulation=max(1, round(rows / micro_batch)))

    def bytes_per_param(self, zero: int, model_parallel_gpus: int) -> BytesPerParam:
        return self._per_param[zero, model_parallel_gpus > 1]


def share_of(stage: PipelineStage, layout: Layout) -> GpuShare:
    return gpu_share(
        stage.dense,
        stage.routed,
        tp=layout.tp,
        expert_gpus=layout.ep * layout.expert_tp,
        shards=layout.shard_size,
        expert_shards=min(layout.shard_size, layout.expert_replicas),
    )

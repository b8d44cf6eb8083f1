"""One phase of a job, with what all its layouts have in common."""

from llmplan.engine.facts.frameworks import StateStyle
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.phases import Phase
from llmplan.engine.step.stages import Stage, Stages
from llmplan.engine.step.states import BytesPerParam, GpuShare, bytes_per_param, gpu_share


class PlacedPhase:
    def __init__(self, job: Job, phase: Phase) -> None:
        job = job.seen_by(phase)
        self.job, self.phase, self.stages = job, phase, Stages(job, phase)
        self.parts = self.stages.parts
        styles: dict[tuple[int, bool], StateStyle] = {
            (zero, is_split): job.recipe.state_style(zero, is_model_parallel=is_split)
            for zero in range(4)
            for is_split in (False, True)
        }
        by_style = {style: bytes_per_param(job, style) for style in set(styles.values())}
        self._per_param = {key: by_style[style] for key, style in styles.items()}

    def bytes_per_param(self, zero: int, model_parallel_gpus: int) -> BytesPerParam:
        return self._per_param[zero, model_parallel_gpus > 1]


def share_of(stage: Stage, layout: Layout) -> GpuShare:
    return gpu_share(
        stage.dense,
        stage.routed,
        tp=layout.tp,
        expert_gpus=layout.ep * layout.expert_tp,
        shards=layout.shard_size,
        expert_shards=min(layout.shard_size, layout.expert_replicas),
    )

"""The time of one optimizer step, as the slowest pipeline stage lives it."""

import math
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.layout import Layout
from llmplan.engine.layout.stages import Stage
from llmplan.engine.memory.peak import MemoryModel
from llmplan.engine.memory.states import held_by_gpu
from llmplan.engine.speed import pipeline, states
from llmplan.engine.speed.collectives import Fabric
from llmplan.engine.speed.kernels import Kernels
from llmplan.engine.speed.layers import LayerTime, Slice, Work, layer_time, layer_work

_NO_LAYER = LayerTime(0, 0, 0, 0, 0, 0, 0, 0)


class SliceTime(NamedTuple):
    """Seconds for one micro-batch."""

    dense: LayerTime
    sparse: LayerTime
    output_products_s: float
    loss_s: float
    dense_s: float
    sparse_s: float
    output_s: float
    model_s: float  # through every layer


class Step(NamedTuple):
    """Seconds. `layers` is the stage's own work on all its micro-batches."""

    layers: float
    pp_traffic: float
    bubble: float
    dp_traffic: float
    optimizer: float
    offload: float
    stragglers: float


def slice_of(layout: Layout) -> Slice:
    return Slice(layout.tp, layout.cp, layout.ep, layout.expert_tp, layout.micro_batch, layout.sequence_parallel)


def straggler_share(job: Job, gpus: int) -> float:
    """A step ends when its slowest GPU does, and the slowest of more is slower."""
    return job.catalog.calibration.constants.straggler_share * max(0, math.log2(gpus / 8))


class StepModel:
    """Step time for any layout of one job. It keeps what layouts have in common."""

    def __init__(self, job: Job, memory: MemoryModel) -> None:
        self.job, self.memory = job, memory
        self.kernels, self.fabric = Kernels(job), Fabric(job)
        self._work: dict[Slice, tuple[Work | None, Work | None]] = {}
        self._times: dict[tuple[Slice, str], SliceTime] = {}

    def slice_time(self, part: Slice, recompute: str) -> SliceTime:
        if known := self._times.get((part, recompute)):
            return known
        kernels, shape = self.kernels, self.job.shape
        sparse_layers, dense_layers = shape.expert_layers, shape.layers - shape.expert_layers
        if part not in self._work:
            self._work[part] = (
                layer_work(kernels, self.fabric, part, has_experts=False) if dense_layers else None,
                layer_work(kernels, self.fabric, part, has_experts=True) if sparse_layers else None,
            )
        dense, sparse = (
            layer_time(kernels, work, recompute, part.sequence_parallel) if work else _NO_LAYER
            for work in self._work[part]
        )
        products_s, loss_s = kernels.output_layer(part.micro_batch * self.job.data.seq_len / part.cp, part.tp)
        dense_s, sparse_s, output_s = sum(dense), sum(sparse), products_s + loss_s
        model_s = dense_layers * dense_s + sparse_layers * sparse_s + output_s
        time = SliceTime(dense, sparse, products_s, loss_s, dense_s, sparse_s, output_s, model_s)
        self._times[part, recompute] = time
        return time

    def slowest_stage(self, time: SliceTime, pp: int, vpp: int) -> tuple[float, Stage]:
        return max(
            (
                stage.dense_layers * time.dense_s + stage.expert_layers * time.sparse_s + stage.is_last * time.output_s,
                stage,
            )
            for stage in self.memory.stages(pp, vpp)
        )

    def step(self, layout: Layout) -> Step:
        job, pp, vpp = self.job, layout.pp, layout.vpp
        time = self.slice_time(slice_of(layout), layout.recompute)
        stage_s, stage = self.slowest_stage(time, pp, vpp)
        each = self.memory.each[layout.zero]
        held = held_by_gpu(job, layout, stage, each)
        layers_s = layout.accumulation * stage_s
        bubble_s = pipeline.bubble_s(slowest_stage_s=stage_s, all_stages_s=time.model_s, vpp=vpp)
        return Step(
            layers_s,
            (layout.accumulation + (pp - 1) / vpp) * pipeline.handover_s(job, self.fabric, layout),
            max(0.0, bubble_s),
            states.data_parallel_s(job, self.fabric, layout, stage, held, each, stage_s),
            states.optimizer_s(job, layout, held, each, self.kernels.flops_per_s),
            states.offload_s(job, layout, held),
            (layers_s + bubble_s) * straggler_share(job, layout.tp * pp * layout.replicas),
        )

    def causes_s(self, layout: Layout) -> dict[str, float]:
        """The step's time by cause. The parts sum to the step."""
        time = self.slice_time(slice_of(layout), layout.recompute)
        _, stage = self.slowest_stage(time, layout.pp, layout.vpp)
        causes = {
            cause: stage.dense_layers * dense_s + stage.expert_layers * sparse_s
            for cause, dense_s, sparse_s in zip(LayerTime._fields, time.dense, time.sparse, strict=True)
        }
        causes["products"] += stage.is_last * time.output_products_s
        causes["elementwise"] += stage.is_last * time.loss_s
        rest = self.step(layout)._asdict()
        del rest["layers"]
        return {cause: layout.accumulation * seconds for cause, seconds in causes.items()} | rest

"""The time of one phase of a step, as its slowest pipeline stage lives it."""

import math
from typing import NamedTuple

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.recomputation import kept_input_share
from llmplan.engine.operations.setting import Shard
from llmplan.engine.sharding.placed import PlacedPhase, share_of
from llmplan.engine.sharding.states import BytesPerParam
from llmplan.engine.speed import pipeline
from llmplan.engine.speed.layer import LayerTime, LayerTimer, LayerWork, smooth_max
from llmplan.engine.speed.states import StateTimer
from llmplan.engine.step.collectives import Fabric
from llmplan.engine.step.stages import PipelineStage

_GPUS_WITHOUT_STRAGGLERS = 8
_ENDLESS = 2**20  # examples: more than any micro-batch has


class Slice(NamedTuple):
    """What a layer's time depends on. Many layouts share one."""

    shard: Shard
    cp: int
    micro_batch: int
    recompute: str


class SliceTime(NamedTuple):
    """For one micro-batch, and each of the phase's parts."""

    work: tuple[LayerWork, ...]
    causes: list[LayerTime]
    seconds: list[float]
    model_s: float  # through every layer


class PhaseTime(NamedTuple):
    """Seconds. `layers` is the stage's own work on all its micro-batches."""

    layers: float
    pp_traffic: float
    bubble: float
    dp_traffic: float
    optimizer: float
    offload: float
    stragglers: float


CAUSES_IN_A_PHASE = (*LayerTime._fields, *PhaseTime._fields[1:])


def slice_of(layout: Layout) -> Slice:
    return Slice(layout.shard, layout.cp, layout.micro_batch, layout.recompute)


def straggler_share(job: Workload, gpus: int) -> float:
    """A step ends when its slowest GPU does, and the slowest of more is slower."""
    return job.constants.straggler_share * max(0, math.log2(gpus / _GPUS_WITHOUT_STRAGGLERS))


class PhaseTimer:
    def __init__(self, job: Workload, placed: PlacedPhase, fabric: Fabric) -> None:
        self.job, self.placed, self.fabric = job, placed, fabric
        self.layers = LayerTimer(job, fabric)
        self.states = StateTimer(job, fabric, self.layers.rates, placed.phase)
        self._trains = placed.phase.name == "update"
        self._work: dict[tuple[Shard, Length, str], tuple[LayerWork, ...]] = {}
        self._times: dict[tuple[Slice, int], SliceTime] = {}
        self._lengths: dict[int, Length] = {}

    def _length(self, micro_batch: int) -> Length:
        if micro_batch not in self._lengths:
            self._lengths[micro_batch] = self.job.data.mean_length(micro_batch)
        return self._lengths[micro_batch]

    def _tokens(self, micro_batch: int) -> float:
        return micro_batch * self.job.data.rows_per_example * self._length(micro_batch).positions

    def _timed(self, shard: Shard, cp: int, recompute: str, length: Length, tokens: float) -> SliceTime:
        if (work := self._work.get((shard, length, recompute))) is None:
            policy = self.job.recipe.policy(recompute)
            work = tuple([self.layers.work(each, length, shard, policy) for each in self.placed.parts])
            self._work[shard, length, recompute] = work
        causes = [self.layers.time(each, tokens, shard, cp) for each in work]
        seconds = list(map(sum, causes))
        model_s = sum([count * seconds[index] for index, count in self.placed.stages.whole.parts])
        return SliceTime(work, causes, seconds, model_s)

    def slice_time(self, part: Slice, *, replicas: int = 1) -> SliceTime:
        """On whichever of so many replicas has the longest rows."""
        if known := self._times.get((part, replicas)):
            return known
        shard, cp, micro_batch, recompute = part
        examples = micro_batch * replicas
        time = self._timed(shard, cp, recompute, self._length(examples), self._tokens(examples) / replicas)
        return self._times.setdefault((part, replicas), time)

    def least_example_s(self, shard: Shard, cp: int, recompute: str) -> float:
        """Through every layer, in a micro-batch so large that nothing is left of its fixed costs, and unpadded."""
        return self._timed(shard, cp, recompute, self._length(1), _ENDLESS * self._tokens(1)).model_s / _ENDLESS

    def slowest_stage(self, time: SliceTime, pp: int, vpp: int) -> tuple[float, PipelineStage]:
        seconds, stages = time.seconds, self.placed.stages.distinct(pp, vpp)
        return max([(sum([count * seconds[index] for index, count in stage.parts]), stage) for stage in stages])

    def pipeline_s(self, part: Slice, pp: int, vpp: int, accumulation: int) -> float:
        """The slowest stage's layers and its bubble, which no way of sharding changes."""
        time = self.slice_time(part)
        stage_s, _ = self.slowest_stage(time, pp, vpp)
        return accumulation * stage_s + pipeline.bubble_s(slowest_stage_s=stage_s, all_stages_s=time.model_s, vpp=vpp)

    def handovers_s(self, layout: Layout) -> float:
        """Between the pipeline's stages. No way of sharding changes them either."""
        rounds = layout.accumulation + (layout.pp - 1) / layout.vpp
        return rounds * pipeline.handover_s(self.job, self.fabric, layout, self._tokens(layout.micro_batch) / layout.cp)

    def _gathering_s(
        self, layout: Layout, stage: PipelineStage, per_param: BytesPerParam, time: SliceTime, waiting_share: float
    ) -> float:
        """For one micro-batch: what shows of the CPU's time to gather and free each layer's weights.

        The CPU runs on while the GPU waits for traffic or for other replicas, which `waiting_share` adds to its time.
        """
        if layout.zero < per_param.backend.weights_shard_from or layout.pp > 1 or layout.shard_size == 1:
            return 0
        constants, shown_s = self.layers.constants, 0.0
        for index, count in stage.parts:
            work = time.work[index]
            hooks_s = per_param.backend.gather_hooks_s(
                constants, matmul_calls=work.kernels.matmul_calls, is_run=work.rows > 0
            )
            layer_s = time.seconds[index] * (1 + waiting_share)
            gpu_s = layer_s - time.causes[index].launch
            shown_s += count * max(0.0, smooth_max(gpu_s, work.launch_s + hooks_s) - layer_s)
        return shown_s

    def _activation_offload_s(self, layout: Layout, stage: PipelineStage, tokens: float, stage_s: float) -> float:
        recipe, shape = self.job.recipe, self.job.shape
        if not recipe.offload_activations or not self._trains:
            return 0
        values = tokens * stage.layers * shape.stream_copies * shape.hidden * layout.shard.stream_share
        size_bytes = kept_input_share(recipe.policy(layout.recompute)) * values * recipe.value_bytes
        return layout.accumulation * self.states.activation_offload_s(size_bytes, stage_s)

    def _ragged_share(self, layout: Layout, stage: PipelineStage, stage_s: float) -> float:
        """Replicas wait for the one with the longest rows: in every micro-batch if they share sharded states,
        and otherwise once a step, when the differences have partly averaged out."""
        if not self.job.data.is_ragged or layout.dp == 1:
            return 0
        seconds = self.slice_time(slice_of(layout), replicas=layout.dp).seconds
        slowest_s = sum([count * seconds[index] for index, count in stage.parts])
        return max(0.0, slowest_s / stage_s - 1) / (1 if layout.zero >= 2 else math.sqrt(layout.accumulation))

    def time(self, layout: Layout) -> PhaseTime:
        job, states, time = self.job, self.states, self.slice_time(slice_of(layout))
        stage_s, stage = self.slowest_stage(time, layout.pp, layout.vpp)
        share, per_param = share_of(stage, layout), self.placed.bytes_per_param(layout.zero, layout.tp * layout.pp)
        tokens = self._tokens(layout.micro_batch) / layout.cp
        layers_s = layout.accumulation * stage_s
        bubble_s = max(0.0, pipeline.bubble_s(slowest_stage_s=stage_s, all_stages_s=time.model_s, vpp=layout.vpp))
        ragged_share = self._ragged_share(layout, stage, stage_s)
        sharing_s = states.data_parallel_s(layout, stage, per_param, stage_s * (1 + ragged_share))
        gathering_s = self._gathering_s(layout, stage, per_param, time, sharing_s / layers_s + ragged_share)
        offload_s = states.offload_s(layout, share, per_param)
        return PhaseTime(
            layers=layers_s,
            pp_traffic=self.handovers_s(layout),
            bubble=bubble_s,
            dp_traffic=sharing_s + layout.accumulation * gathering_s,
            optimizer=states.accumulation_s(layout, share, per_param) + states.optimizer_s(layout, share, per_param),
            offload=offload_s + self._activation_offload_s(layout, stage, tokens, stage_s),
            stragglers=(layers_s + bubble_s) * (straggler_share(job, layout.gpus) + ragged_share),
        )

    def causes_s(self, layout: Layout) -> dict[str, float]:
        """The parts sum to the phase's time."""
        time = self.slice_time(slice_of(layout))
        _, stage = self.slowest_stage(time, layout.pp, layout.vpp)
        in_layers = {
            cause: layout.accumulation * sum(count * getattr(time.causes[index], cause) for index, count in stage.parts)
            for cause in LayerTime._fields
        }
        rest = self.time(layout)._asdict()
        del rest["layers"]
        return in_layers | rest

    def recomputed_flops_per_token(self, layout: Layout) -> float:
        work = self.slice_time(Slice(Shard(), 1, layout.micro_batch, layout.recompute)).work
        parts = self.placed.stages.whole.parts
        return sum(count * work[index].rows * work[index].kernels.recomputed_flops for index, count in parts)

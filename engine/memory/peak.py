"""Memory per GPU: the worst moment, on the worst stage, in the worst phase."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.buffers import runtime_bytes
from llmplan.engine.memory.moments import MOMENTS, Moment, PhaseMemory, StagePeak
from llmplan.engine.operations.setting import FP32_BYTES
from llmplan.engine.step.phase import PlacedPhase
from llmplan.engine.step.states import owned_states
from llmplan.engine.units import GIB

# The estimate is good to about a tenth, so within a tenth of the card nothing is promised either way.
FITS_BELOW = 0.9
TIGHT_BELOW = 1.1
PARTS = (*Moment._fields, "slack", "runtime")


class Memory(NamedTuple):
    parts_gib: dict[str, float]
    allocated_gib: float
    reserved_gib: float
    peak_gib: float
    capacity_gib: float
    verdict: str
    moment: str
    host_gib_per_node: float
    checkpoint_bytes: float
    worst: StagePeak


def verdict_of(share_of_capacity: float) -> str:
    if share_of_capacity <= FITS_BELOW:
        return "fits"
    return "tight" if share_of_capacity <= TIGHT_BELOW else "no"


class MemoryModel:
    """Memory for any layout of one job, on any number of GPUs."""

    def __init__(self, job: Job, placed: Sequence[PlacedPhase]) -> None:
        self.job, self.phases = job, [PhaseMemory(each) for each in placed]
        self.capacity_bytes = job.cluster.gpu.capacity_gib * GIB

    def _worst(self, layout: Layout) -> StagePeak:
        peaks = [
            phase.stage_peak(layout, stage)
            for phase in self.phases
            for stage in phase.placed.stages.distinct(layout.pp, layout.vpp)
        ]
        return max(peaks, key=attrgetter("reserved_bytes"))

    def share_of_capacity(self, layout: Layout) -> float:
        return (self._worst(layout).reserved_bytes + runtime_bytes(layout)) / self.capacity_bytes

    def _host_bytes(self, layout: Layout, peak: StagePeak) -> float:
        """For one GPU. Offloaded states come with FP32 gradients for the CPU's optimizer to read."""
        offload, owned = self.job.recipe.offload, peak.share.owned(layout.zero)
        if offload == "none":
            return peak.activations.offloaded + peak.per_param.paged * owned
        states = owned_states(peak.share, peak.per_param, layout.zero)
        weights = states.weights if offload == "all" else 0
        return peak.activations.offloaded + states.optimizer + FP32_BYTES * owned + weights

    def estimate(self, layout: Layout) -> Memory:
        peak, runtime = self._worst(layout), runtime_bytes(layout)
        moment = max(peak.moments, key=sum)
        sizes = (*moment, peak.slack_bytes, runtime)
        gpus_on_node = min(layout.gpus, self.job.cluster.gpus_per_node)
        # Trained weights and their optimizer state; a frozen base is not saved again.
        checkpoint_bytes = self.job.trainable_params * (peak.per_param.weight + peak.per_param.optimizer)
        return Memory(
            {part: size / GIB for part, size in zip(PARTS, sizes, strict=True)},
            allocated_gib=sum(moment) / GIB,
            reserved_gib=peak.reserved_bytes / GIB,
            peak_gib=(peak.reserved_bytes + runtime) / GIB,
            capacity_gib=self.capacity_bytes / GIB,
            verdict=verdict_of((peak.reserved_bytes + runtime) / self.capacity_bytes),
            moment="the loss" if moment.logits else MOMENTS[peak.moments.index(moment)],
            host_gib_per_node=gpus_on_node * self._host_bytes(layout, peak) / GIB,
            checkpoint_bytes=checkpoint_bytes,
            worst=peak,
        )

"""Memory per GPU: the worst moment, on the worst stage, in the worst phase."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.generation.engines import Engines, Footprint, rollout_of
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.phases import PHASES
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.memory.buffers import runtime_bytes
from llmplan.engine.memory.moments import MOMENTS, Moment, PhaseMemory, StagePeak
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.units import GIB

# The estimate is good to about a tenth, so within a tenth of the card nothing is promised either way.
FITS_BELOW = 0.9
TIGHT_BELOW = 1.1
PARTS = (*Moment._fields, "slack", "runtime")
POST_TRAINING_PARTS = ("other_models", "engine", "cache")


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
    worst: StagePeak | None  # of the phases that the training GPUs run; None for generation alone
    phases: dict[str, dict[str, float]]  # the parts of each, in GiB
    engine: Footprint | None

    @property
    def is_generating(self) -> bool:
        """Whether the peak is in generation."""
        return self.parts_gib is self.phases.get("generate")

    @property
    def phases_gib(self) -> dict[str, float]:
        return {name: sum(self.phases.get(name, {}).values()) for name in PHASES}


class _Peak(NamedTuple):
    reserved_bytes: float
    memory: PhaseMemory
    stage: StagePeak
    other_bytes: float  # of the other models


def verdict_of(share_of_capacity: float) -> str:
    if share_of_capacity <= FITS_BELOW:
        return "fits"
    return "tight" if share_of_capacity <= TIGHT_BELOW else "no"


class MemoryModel:
    """Memory for any layout of one job, on any number of GPUs."""

    def __init__(
        self, job: Workload, placed: Sequence[PlacedPhase], engines: Engines | None = None, *, site_factor: float = 1
    ) -> None:
        self.job, self.engines = job, engines
        # Where the site's runs take more than is counted, fewer counted bytes fill a GiB, and the card.
        self._gib = GIB / site_factor
        self.capacity_bytes = job.cluster.gpu.capacity_gib * self._gib
        self.phases = [PhaseMemory(each, self.capacity_bytes) for each in placed]

    def _footprint(self, layout: Layout) -> Footprint | None:
        return self.engines.footprint(rollout_of(layout)) if self.engines else None

    def _awake_engine_bytes(self, layout: Layout) -> tuple[float, float]:
        """The engine and its KV cache, where they stay on the training GPUs through the update."""
        framework, footprint = self.job.recipe.framework, self._footprint(layout)
        if footprint is None or layout.rollout_gpus or framework.post_training.engine_sleeps:
            return 0, 0
        weight_bytes = 0 if framework.post_training.engine_shares_weights else footprint.weight_bytes
        return weight_bytes + footprint.workspace_bytes, footprint.kv_cache_bytes

    def _peaks(self, layout: Layout) -> list[_Peak]:
        at_rest = [phase.resting_bytes(layout) for phase in self.phases] if len(self.phases) > 1 else [0.0]
        engine_bytes = sum(self._awake_engine_bytes(layout)) if self.engines else 0
        peaks = []
        for phase, own_bytes in zip(self.phases, at_rest, strict=False):
            # A model that is parked between its phases has the card to itself in them.
            other_bytes = 0 if phase.placed.phase.holding == "parked" else sum(at_rest) - own_bytes
            stage = phase.worst_stage(layout, other_bytes + engine_bytes)
            peaks.append(_Peak(stage.reserved_bytes + other_bytes + engine_bytes, phase, stage, other_bytes))
        return peaks

    def _beside_engine_bytes(self, layout: Layout, footprint: Footprint) -> float:
        """What the trainer keeps on a card while that generates."""
        framework = self.job.recipe.framework
        if layout.rollout_gpus or framework.post_training.offloads_during_rollout:
            return 0
        shared_bytes = footprint.weight_bytes if framework.post_training.engine_shares_weights else 0
        return max(0, sum(phase.resting_bytes(layout) for phase in self.phases) - shared_bytes)

    def _generating_share(self, layout: Layout) -> float:
        if (footprint := self._footprint(layout)) is None:
            return 0
        return footprint.share + self._beside_engine_bytes(layout, footprint) / self.capacity_bytes

    def share_of_capacity(self, layout: Layout) -> float:
        training_bytes = max([peak.reserved_bytes + runtime_bytes(layout) for peak in self._peaks(layout)], default=0)
        return max(training_bytes / self.capacity_bytes, self._generating_share(layout))

    def _training_parts(self, layout: Layout, peak: _Peak) -> dict[str, float]:
        sizes = (*max(peak.stage.moments, key=sum), peak.stage.fragmentation_bytes, runtime_bytes(layout))
        parts = dict(zip(PARTS, sizes, strict=True))
        if self.job.objective.kind.is_plain:
            return parts
        return parts | dict(
            zip(POST_TRAINING_PARTS, (peak.other_bytes, *self._awake_engine_bytes(layout)), strict=True)
        )

    def _generating_parts(self, layout: Layout, engines: Engines, footprint: Footprint) -> dict[str, float]:
        """On cards of its own an engine is shown with the KV cache that it needs, though it takes its whole share."""
        kv_cache_bytes = footprint.kv_cache_bytes
        if layout.rollout_gpus:
            generation = engines.generation(rollout_of(layout), self.job)
            kv_cache_bytes = min(kv_cache_bytes, generation.most_kv_cache_bytes)
        return dict.fromkeys(PARTS, 0.0) | {
            "weights": footprint.weight_bytes,
            "activations": footprint.workspace_bytes,
            "other_models": self._beside_engine_bytes(layout, footprint),
            "engine": 0,
            "cache": kv_cache_bytes,
        }

    def _checkpoint_bytes(self, peaks: Sequence[_Peak]) -> float:
        """Trained weights and their optimizer state; a frozen base is not saved again."""
        each = (peak.stage.per_param for peak in peaks if peak.memory.placed.phase.name == "update")
        return sum(self.job.trainable_params * (per_param.weight + per_param.optimizer) for per_param in each)

    def _host_bytes(self, layout: Layout, peaks: Sequence[_Peak]) -> float:
        """The host RAM that one GPU needs."""
        total = sum(peak.memory.host_bytes(layout, peak.stage) for peak in peaks)
        if self.engines and not layout.rollout_gpus and self.job.recipe.framework.post_training.offloads_during_rollout:
            total += sum(phase.resting_bytes(layout) for phase in self.phases)
        return total

    def estimate(self, layout: Layout) -> Memory:
        peaks, footprint = sorted(self._peaks(layout), key=lambda peak: peak.reserved_bytes), self._footprint(layout)
        phases = {peak.memory.placed.phase.name: self._training_parts(layout, peak) for peak in peaks}
        if self.engines and footprint:
            phases["generate"] = self._generating_parts(layout, self.engines, footprint)
        phases = {name: {part: size / self._gib for part, size in parts.items()} for name, parts in phases.items()}
        name = max(phases, key=lambda each: sum(phases[each].values()))
        parts, peak_gib = phases[name], sum(phases[name].values())
        return Memory(
            parts,
            allocated_gib=peak_gib - parts["runtime"] - parts["slack"],
            reserved_gib=peak_gib - parts["runtime"],
            peak_gib=peak_gib,
            capacity_gib=self.capacity_bytes / self._gib,
            verdict=verdict_of(self.share_of_capacity(layout)),
            moment="the peak of generation" if name == "generate" else _moment(peaks[-1]),
            host_gib_per_node=min(layout.gpus, self.job.cluster.gpus_per_node) * self._host_bytes(layout, peaks) / GIB,
            checkpoint_bytes=self._checkpoint_bytes(peaks),
            worst=peaks[-1].stage if peaks else None,
            phases=phases,
            engine=footprint,
        )


def _moment(peak: _Peak) -> str:
    phase, moment = peak.memory.placed.phase, max(peak.stage.moments, key=sum)
    if phase.name == "score":
        return f"scoring with the {phase.model}"
    name = "the loss" if moment.logits else MOMENTS[peak.stage.moments.index(moment)]
    return name if phase.model == "policy" else f"{name}, for the {phase.model}"

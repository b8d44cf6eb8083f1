"""Memory per GPU: the worst moment, on the worst stage, in the worst phase."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.generation.engines import Engines, Footprint, rollout_of
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.phases import PHASES
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.memory.buffers import runtime_bytes
from llmplan.engine.memory.moments import MOMENTS, Moment, PhaseMemory, StagePeak
from llmplan.engine.memory.rollouts import Parts, RolloutMemory
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.units import GIB

# The estimate is good to about a tenth, so within a tenth of the card nothing is promised either way.
FITS_BELOW = 0.9
TIGHT_BELOW = 1.1
_REFUSED_SHARE = 1.01 * TIGHT_BELOW  # an engine that won't start doesn't fit, however little it would take
_OF_ROLLOUTS = {"generate": "the peak of generation", "sync": "the weight sync"}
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
    refusal: str = ""  # why the engine would not start

    @property
    def peak_phase(self) -> str:
        return next(name for name, parts in self.phases.items() if parts is self.parts_gib)

    @property
    def is_in_rollout(self) -> bool:
        """Whether the peak is in generation, or in handing it the weights."""
        return self.peak_phase in _OF_ROLLOUTS

    def measured_as(self, kind: str | None) -> float:
        """The peak in GiB: of tensors, of the whole card or, for any other kind, of the allocator's pool."""
        return {"allocated": self.allocated_gib, "device": self.peak_gib}.get(kind or "", self.reserved_gib)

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
        self.job = job
        # Where the site's runs take more than is counted, fewer counted bytes fill a GiB, and the card.
        self._gib = GIB / site_factor
        self.capacity_bytes = job.cluster.gpu.capacity_gib * self._gib
        self.phases = [PhaseMemory(each, self.capacity_bytes) for each in placed]
        self._rollouts = RolloutMemory(engines, self.phases) if engines else None

    def _peaks(self, layout: Layout) -> list[_Peak]:
        at_rest = [sum(phase.resting(layout)) for phase in self.phases] if len(self.phases) > 1 else [0.0]
        engine_bytes = sum(self._rollouts.beside_trainer(layout).values()) if self._rollouts else 0
        peaks = []
        for phase, own_bytes in zip(self.phases, at_rest, strict=False):
            # A model that is parked between its phases has the card to itself in them.
            other_bytes = 0 if phase.placed.phase.holding == "parked" else sum(at_rest) - own_bytes
            stage = phase.worst_stage(layout, other_bytes + engine_bytes)
            peaks.append(_Peak(stage.reserved_bytes + other_bytes + engine_bytes, phase, stage, other_bytes))
        return peaks

    def _rollout_share(self, rollouts: RolloutMemory, layout: Layout) -> float:
        share = (
            max(sum(parts(layout).values()) for parts in (rollouts.generating, rollouts.syncing)) / self.capacity_bytes
        )
        if layout.rollout_gpus and rollouts.responses.has_engine:  # as it was set, with no rounding error
            share = rollouts.footprint(layout).share
        return max(share, _REFUSED_SHARE) if rollouts.refusal(layout) else share

    def share_of_capacity(self, layout: Layout) -> float:
        training_bytes = max([peak.reserved_bytes + runtime_bytes(layout) for peak in self._peaks(layout)], default=0)
        share = training_bytes / self.capacity_bytes
        return max(share, self._rollout_share(self._rollouts, layout)) if self._rollouts else share

    def _training_parts(self, layout: Layout, peak: _Peak) -> Parts:
        sizes = (*max(peak.stage.moments, key=sum), peak.stage.fragmentation_bytes, runtime_bytes(layout))
        parts = dict(zip(PARTS, sizes, strict=True))
        other_bytes, phase = peak.other_bytes, peak.memory.placed.phase
        if phase.holding == "shared" and phase.model != "critic":  # it runs on the policy, whose states these are
            policy = self.phases[-1].resting(layout)
            parts |= {name: parts[name] + size for name, size in policy._asdict().items()}
            other_bytes = max(0, other_bytes - sum(policy))
        if self.job.objective.kind.is_plain:
            return parts
        beside = self._rollouts.beside_trainer(layout) if self._rollouts else {}
        return parts | dict.fromkeys(POST_TRAINING_PARTS, 0.0) | {"other_models": other_bytes} | beside

    def _rollout_phases(self, rollouts: RolloutMemory, layout: Layout) -> dict[str, Parts]:
        """On cards of its own an engine is shown with the KV cache that it needs, though it takes its whole share."""
        generating = rollouts.generating(layout)
        if layout.rollout_gpus and rollouts.responses.has_engine:
            needed_bytes = rollouts.engines.generation(rollout_of(layout), self.job).most_kv_cache_bytes
            generating["cache"] = min(generating["cache"], needed_bytes)
        phases = {"generate": generating, "sync": rollouts.syncing(layout)}
        nothing = dict.fromkeys((*PARTS, *POST_TRAINING_PARTS), 0.0)
        return {name: nothing | parts for name, parts in phases.items() if parts}

    def _checkpoint_bytes(self, peaks: Sequence[_Peak]) -> float:
        """Trained weights and their optimizer state; a frozen base is not saved again."""
        each = (peak.stage.per_param for peak in peaks if peak.memory.placed.phase.name == "update")
        return sum(self.job.trainable_params * (per_param.weight + per_param.optimizer) for per_param in each)

    def _host_bytes(self, layout: Layout, peaks: Sequence[_Peak]) -> float:
        """The host RAM that one GPU needs."""
        total = sum(peak.memory.host_bytes(layout, peak.stage) for peak in peaks)
        return total + (self._rollouts.host_bytes(layout) if self._rollouts else 0)

    def estimate(self, layout: Layout) -> Memory:
        peaks, rollouts = sorted(self._peaks(layout), key=lambda peak: peak.reserved_bytes), self._rollouts
        phases = {peak.memory.placed.phase.name: self._training_parts(layout, peak) for peak in peaks}
        if rollouts:
            phases |= self._rollout_phases(rollouts, layout)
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
            moment=_OF_ROLLOUTS.get(name) or _moment(peaks[-1]),
            host_gib_per_node=min(layout.gpus, self.job.cluster.gpus_per_node) * self._host_bytes(layout, peaks) / GIB,
            checkpoint_bytes=self._checkpoint_bytes(peaks),
            worst=peaks[-1].stage if peaks else None,
            phases=phases,
            engine=rollouts.footprint(layout) if rollouts else None,
            refusal=rollouts.refusal(layout) if rollouts else "",
        )


def _moment(peak: _Peak) -> str:
    phase, moment = peak.memory.placed.phase, max(peak.stage.moments, key=sum)
    if phase.name == "evaluate":
        return "evaluation"
    if phase.name == "score":
        return f"scoring with the {phase.model}"
    name = "the loss" if moment.logits else MOMENTS[peak.stage.moments.index(moment)]
    return name if phase.model == "policy" else f"{name}, for the {phase.model}"

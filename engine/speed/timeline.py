"""How a step's phases add up, or overlap."""

from typing import NamedTuple

from llmplan.engine.jobs.phases import PHASES
from llmplan.engine.jobs.workload import Workload

# Derived from the logs of verl and NeMo-RL (docs/post-training.md).
IN_ROUND_FACTOR = 1.2  # passes over generated text, over those in ordinary training
SWITCH_S = 5
SYNC_S_PER_BILLION = 0.05
OVERLAP_RESIDUE = 0.1  # of the shorter side, which shows when one round's spread meets the other's; no source


class Timeline(NamedTuple):
    """The seconds of one step's phases."""

    generate: float
    score: float
    update: float
    sync: float  # handing over the weights, and the GPUs where they are shared
    is_split: bool  # into GPUs that generate and GPUs that train
    overlaps: bool

    @property
    def training_s(self) -> float:
        return self.score + self.update

    @property
    def shown_shares(self) -> tuple[float, float]:
        """Of generating and of training: how much of each adds to the step."""
        if not self.overlaps:
            return 1, 1
        return (1, OVERLAP_RESIDUE) if self.generate > self.training_s else (OVERLAP_RESIDUE, 1)

    @property
    def step_s(self) -> float:
        of_generating, of_training = self.shown_shares
        return of_generating * self.generate + of_training * self.training_s + self.sync

    @property
    def phases_s(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in PHASES}

    def stretched_to(self, step_s: float) -> "Timeline":
        scale = step_s / self.step_s
        generate, score, update, sync = (scale * seconds for seconds in self.phases_s.values())
        return Timeline(generate, score, update, sync, self.is_split, self.overlaps)


def sync_s(job: Workload, *, is_split: bool) -> float:
    """An engine that stays awake beside its trainer has no phases to switch, and may share its weights."""
    framework = job.recipe.framework
    if not job.objective.trains or (framework.post_training.engine_shares_weights and not is_split):
        return 0
    switch_s = SWITCH_S if framework.post_training.engine_sleeps and not is_split else 0
    return switch_s + SYNC_S_PER_BILLION * job.counts.total / 1e9

"""The time of one optimizer step: its phases, one after another."""

from collections import Counter
from collections.abc import Sequence

from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.speed.collectives import Fabric
from llmplan.engine.speed.phase import PhaseTimer, Slice
from llmplan.engine.step.phase import PlacedPhase


class StepModel:
    """Step time for any layout of one job. It keeps what layouts have in common."""

    def __init__(self, job: Job, placed: Sequence[PlacedPhase]) -> None:
        fabric = Fabric(job)
        self.phases = [PhaseTimer(job, each, fabric) for each in placed]

    def step_s(self, layout: Layout) -> float:
        return sum([sum(phase.time(layout)) for phase in self.phases])

    def micro_batch_s(self, part: Slice) -> float:
        """Through every layer."""
        return sum([phase.slice_time(part).model_s for phase in self.phases])

    def causes_s(self, layout: Layout) -> dict[str, float]:
        """The parts sum to the step."""
        causes: Counter[str] = Counter()
        for phase in self.phases:
            causes.update(phase.causes_s(layout))
        return dict(causes)

    def recomputed_flops_per_token(self, layout: Layout) -> float:
        return sum(phase.recomputed_flops_per_token(layout) for phase in self.phases)

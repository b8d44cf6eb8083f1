"""The time of one step, from its phases."""

from collections.abc import Sequence

from llmplan.engine.generation.engines import Engines, Rollout, rollout_of
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import Shard
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.speed.phase import CAUSES_IN_A_PHASE, PhaseTimer, Slice
from llmplan.engine.speed.timeline import IN_ROUND_FACTOR, Timeline, sync_s
from llmplan.engine.step.collectives import Fabric


class StepModel:
    """Step time for any layout of one job. It keeps what layouts have in common."""

    def __init__(self, job: Workload, placed: Sequence[PlacedPhase], engines: Engines | None = None) -> None:
        fabric, self.job, self.engines = Fabric(job), job, engines
        batches = job.data.updates_per_step * (IN_ROUND_FACTOR if engines else 1)
        # Each with how many global batches pass through it in a step.
        self._phases = [(PhaseTimer(each.job, each, fabric), batches * each.phase.epochs) for each in placed]
        self._least: dict[tuple[Shard, int, str], float] = {}

    def _timeline(self, rollout: Rollout, score_s: float, update_s: float) -> Timeline:
        if self.engines is None:
            return Timeline(0, score_s, update_s, 0, is_split=False, overlaps=False)
        is_split = rollout.gpus > 0 and self.job.objective.trains
        generate_s = self.engines.generation(rollout, self.job).seconds
        overlaps = self.engines.overlaps(rollout)
        return Timeline(generate_s, score_s, update_s, sync_s(self.job, is_split=is_split), is_split, overlaps)

    def step_with_s(self, rollout: Rollout, training_s: float) -> float:
        """The step, if scoring and updating take this long. It never falls as they grow."""
        return self._timeline(rollout, 0, training_s).step_s if self.engines else training_s

    def step_s(self, layout: Layout) -> float:
        training_s = sum([batches * sum(phase.time(layout)) for phase, batches in self._phases])
        return self.step_with_s(rollout_of(layout), training_s) if self.engines else training_s

    def micro_batch_s(self, part: Slice) -> float:
        """Through every layer, once for each global batch of a step."""
        return sum([batches * phase.slice_time(part).model_s for phase, batches in self._phases])

    def pipeline_s(self, part: Slice, pp: int, vpp: int, accumulation: int) -> float:
        return sum([batches * phase.pipeline_s(part, pp, vpp, accumulation) for phase, batches in self._phases])

    def least_example_s(self, shard: Shard, cp: int, recompute: str) -> float:
        """As micro_batch_s, for each example: no micro-batch, and no more recomputation, makes it less."""
        if (known := self._least.get((shard, cp, recompute))) is None:
            known = sum([batches * phase.least_example_s(shard, cp, recompute) for phase, batches in self._phases])
            self._least[shard, cp, recompute] = known
        return known

    def timeline(self, layout: Layout) -> Timeline:
        seconds = {"score": 0.0, "update": 0.0}
        for phase, batches in self._phases:
            seconds[phase.placed.phase.name] += batches * sum(phase.time(layout))
        return self._timeline(rollout_of(layout), seconds["score"], seconds["update"])

    def causes_s(self, layout: Layout) -> dict[str, float]:
        """The parts sum to the step."""
        timeline = self.timeline(layout)
        of_generating, of_training = timeline.shown_shares
        causes = dict.fromkeys(CAUSES_IN_A_PHASE, 0.0)
        for phase, batches in self._phases:
            for cause, seconds in phase.causes_s(layout).items():
                causes[cause] += of_training * batches * seconds
        if self.engines:
            causes |= {"generation": of_generating * timeline.generate, "sync": timeline.sync}
        return causes

    def recomputed_flops_per_token(self, layout: Layout) -> float:
        return sum(phase.placed.phase.epochs * phase.recomputed_flops_per_token(layout) for phase, _ in self._phases)

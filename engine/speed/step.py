"""The time of one step, from its phases."""

from collections.abc import Iterator, Sequence

from llmplan.engine.generation.engines import Engines, Rollout, rollout_of
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import Shard
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.speed.phase import CAUSES_IN_A_PHASE, PhaseTimer, Slice
from llmplan.engine.speed.timeline import Timeline, sync_s
from llmplan.engine.step.collectives import Fabric


class StepModel:
    """Step time for any layout of one job. It keeps what layouts have in common."""

    def __init__(self, job: Workload, placed: Sequence[PlacedPhase], engines: Engines | None = None) -> None:
        fabric, self.job, self.engines = Fabric(job), job, engines
        batches = job.data.updates_per_step * (job.constants.round_pass_factor if engines else 1)
        # Each with how many global batches pass through it in a step.
        timers = [(PhaseTimer(each.job, each, fabric), batches * each.phase.epochs) for each in placed]
        # The search's bounds are of the layout's own micro-batch, so they leave out the phases that may have another.
        self._phases = [pair for pair in timers if pair[0].placed.follows_layout]
        self._others = [pair for pair in timers if pair not in self._phases]
        self._sync_s = {is_split: sync_s(job, is_split=is_split) for is_split in (False, True)}
        self._least: dict[tuple[Shard, int, str], float] = {}

    def _passes(self, layout: Layout) -> Iterator[tuple[PhaseTimer, Layout, float]]:
        """Each phase with its own layout, and how many of that layout's batches pass through it in a step."""
        for timer, batches in self._phases:
            yield timer, layout, batches
        for timer, batches in self._others:
            own = timer.placed.own_layout(layout)
            rows: float = layout.micro_batch * layout.accumulation
            if timer.placed.phase.name == "evaluate":
                rows = self.job.data.evaluated_per_step / layout.dp
            yield timer, own, batches * rows / (own.micro_batch * own.accumulation)

    def _validation_s(self, engines: Engines, rollout: Rollout) -> float:
        """Where text is generated, an evaluation is one response to each of its prompts."""
        data = self.job.data
        if not data.eval_every:
            return 0
        return engines.generation(rollout, self.job, data.evaluated_rows).seconds / data.eval_every

    def _timeline(self, rollout: Rollout, *, score: float = 0, update: float = 0, evaluate: float = 0) -> Timeline:
        if (engines := self.engines) is None:
            return Timeline(0, score, update, 0, evaluate, is_split=False, overlaps=False)
        is_split = rollout.gpus > 0 and self.job.objective.trains
        generate_s, evaluate_s = engines.generation(rollout, self.job).seconds, self._validation_s(engines, rollout)
        overlaps = engines.overlaps(rollout)
        return Timeline(generate_s, score, update, self._sync_s[is_split], evaluate_s, is_split, overlaps)

    def step_with_s(self, rollout: Rollout, training_s: float) -> float:
        """The step, if scoring and updating take this long. It never falls as they grow."""
        return self._timeline(rollout, update=training_s).step_s if self.engines else training_s

    def step_s(self, layout: Layout) -> float:
        training_s = sum([batches * sum(phase.time(own)) for phase, own, batches in self._passes(layout)])
        return self.step_with_s(rollout_of(layout), training_s) if self.engines else training_s

    def micro_batch_s(self, part: Slice) -> float:
        """Through every layer, once for each global batch of a step."""
        return sum([batches * phase.slice_time(part).model_s for phase, batches in self._phases])

    def pipeline_s(self, part: Slice, pp: int, vpp: int, accumulation: int) -> float:
        return sum([batches * phase.pipeline_s(part, pp, vpp, accumulation) for phase, batches in self._phases])

    def handovers_s(self, layout: Layout) -> float:
        return sum([batches * phase.handovers_s(layout) for phase, batches in self._phases])

    def least_example_s(self, shard: Shard, cp: int, recompute: str) -> float:
        """As micro_batch_s, for each example: no micro-batch, and no more recomputation, makes it less."""
        if (known := self._least.get((shard, cp, recompute))) is None:
            known = sum([batches * phase.least_example_s(shard, cp, recompute) for phase, batches in self._phases])
            self._least[shard, cp, recompute] = known
        return known

    def timeline(self, layout: Layout) -> Timeline:
        seconds = {"score": 0.0, "update": 0.0, "evaluate": 0.0}
        for phase, own, batches in self._passes(layout):
            seconds[phase.placed.phase.name] += batches * sum(phase.time(own))
        return self._timeline(rollout_of(layout), **seconds)

    def causes_s(self, layout: Layout) -> dict[str, float]:
        """The parts sum to the step."""
        timeline = self.timeline(layout)
        of_generating, of_training = timeline.shown_shares
        causes = dict.fromkeys(CAUSES_IN_A_PHASE, 0.0)
        for phase, own, batches in self._passes(layout):
            if phase.placed.phase.name != "evaluate":
                for cause, seconds in phase.causes_s(own).items():
                    causes[cause] += of_training * batches * seconds
        if self.engines:
            causes |= {"generation": of_generating * timeline.generate, "sync": timeline.sync}
        return causes | ({"evaluation": timeline.evaluate} if timeline.evaluate else {})

    def recomputed_flops_per_token(self, layout: Layout) -> float:
        return sum(phase.placed.phase.epochs * phase.recomputed_flops_per_token(layout) for phase, _ in self._phases)

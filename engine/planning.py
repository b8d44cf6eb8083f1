"""The whole answer for a job: the rule, and the prediction beside it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from llmplan.engine import advice
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.same_work import keeping_work
from llmplan.engine.prediction import Prediction, predict
from llmplan.engine.rules import Rule, rule_of
from llmplan.engine.search.counts import fewest_gpus
from llmplan.engine.search.placements import NEAR_TIE
from llmplan.engine.search.searcher import Searcher, one_of_each_kind, simplest_near_tie
from llmplan.engine.speed.site import timed_pins


@dataclass(frozen=True)
class Plan:
    job: Job
    rule: Rule
    prediction: Prediction | None  # None when no layout is legal
    searcher: Searcher = field(repr=False, compare=False)

    @cached_property
    def min_gpus(self) -> int | None:
        """Worked out when first asked for, as it takes searches of its own."""
        return fewest_gpus(self.job, self.searcher)

    @cached_property
    def least_gib(self) -> float | None:
        """The peak in the leanest layout. The chosen one spends spare memory on speed."""
        leanest = self.searcher.smallest(self.job)
        if leanest is None or self.prediction is None:
            return None
        return leanest.share_of_capacity * self.prediction.memory.capacity_gib

    @cached_property
    def fits_only_in_pure_bf16(self) -> bool:
        """Many trainers keep no FP32 states unless told to, so a "no" may not be about the user's own recipe."""
        recipe = self.job.recipe
        if (
            self.fitting
            or self.prediction is None
            or recipe.is_lora
            or recipe.precision != "bf16"
            or not self.job.objective.trains
        ):
            return False
        lean = self.job.changed(precision="pure-bf16")
        return Searcher(lean).can_fit(lean)

    @cached_property
    def no_layout(self) -> advice.NoLayout:
        """Why there is no prediction. It is only for a plan that has none."""
        return advice.why_no_layout(self.job)

    def predicted(self) -> Prediction:
        if self.prediction is None:
            raise InputError(str(self.no_layout))
        return self.prediction

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        if self.prediction is None:
            return (str(self.no_layout), *advice.about_inputs(self.job))
        lean = [advice.FITS_IN_PURE_BF16] if self.fits_only_in_pure_bf16 else []
        of_prediction = advice.about_prediction(self.job, self.prediction, lambda: self.min_gpus)
        return (*lean, *of_prediction, *advice.about_inputs(self.job))

    @property
    def fitting(self) -> Prediction | None:
        """The prediction, if its layout is within the card."""
        return self.prediction if self.prediction and self.prediction.is_within_capacity else None


def _timed_here(job: Job, searcher: Searcher) -> Iterator[Prediction]:
    """The best layout that fits, for each work on a GPU that has been timed on this cluster."""
    for pins in timed_pins(job):
        if all(getattr(job.pins, key) in (None, value) for key, value in pins.items()):
            pinned = job.with_pins(pins)
            if fastest := searcher.fitting_ranking(pinned).fastest:
                yield predict(job, simplest_near_tie(fastest, job.recipe.framework).layout, searcher)


def _slow_end_s(prediction: Prediction) -> float:
    """By this, a layout that was timed beats one that only may be as fast."""
    return prediction.speed.step_s * prediction.speed.tokens_per_s_per_gpu / prediction.speed.low


def plan_job(job: Job, searcher: Searcher | None = None) -> Plan:
    searcher = searcher or Searcher(job)
    if (chosen := searcher.choose(job)) is None:
        return Plan(job, rule_of(job), None, searcher)
    best = min([predict(job, chosen.layout, searcher), *_timed_here(job, searcher)], key=_slow_end_s)
    return Plan(job, rule_of(job), best, searcher)


def plan(scenario: Scenario, catalog: Catalog) -> Plan:
    """Time, memory, layout and cost. Raises InputError for an unknown name or an illegal pin."""
    return plan_job(resolve(scenario, catalog))


def replanned(planned: Plan, job: Job) -> Plan | None:
    """The plan for a job that needs no new search, as when only tokens or a price changed. Otherwise None."""
    if planned.prediction is None or job.workload != planned.job.workload:
        return None
    return Plan(job, rule_of(job), predict(job, planned.prediction.layout, planned.searcher), planned.searcher)


def plan_changed(job: Job, /, **changes: object) -> Plan | None:
    """None where the changes contradict the rest of the scenario."""
    try:
        return plan_job(job.changed(**changes))
    except InputError:
        return None


def pinned_to(job: Job, layout: Layout) -> dict[str, object]:
    """The changes that hold a job to this layout, with any default that the pins would move."""
    pins = layout.pins()
    if job.data.micro_batch_tokens:  # it gives the micro-batch, and would be cleared by it
        pins.pop("micro_batch", None)
    return keeping_work(job, pins)[0]


class Layouts(NamedTuple):
    fastest: list[Prediction]
    faster_but_tight: Prediction | None
    faster_but_too_big: Prediction | None
    rejected: dict[str, int]
    considered: int


def rank_layouts(planned: Plan, top: int, *, distinct: bool = False) -> Layouts:
    """With `distinct`, only the fastest of each kind."""
    job, searcher = planned.job, planned.searcher
    ranking = searcher.best_ranking(job, top=top, distinct=distinct)

    def faster_within(most_share: float, than_s: float) -> Prediction | None:
        faster = searcher.rank(job, most_share=most_share, slowest_s=than_s / (1 + NEAR_TIE)).fastest
        return predict(job, faster[0].layout, searcher) if faster else None

    tight = too_big = None
    if ranking.fastest and planned.fitting:
        tight = faster_within(1, ranking.fastest[0].step_s)
        too_big = faster_within(
            math.inf, tight.speed.step_s * tight.speed.factor if tight else ranking.fastest[0].step_s
        )
    listed = one_of_each_kind(ranking.fastest) if distinct else ranking.fastest
    fastest = [predict(job, candidate.layout, searcher) for candidate in listed[:top]]
    if timed := list(_timed_here(job, searcher)):
        fastest = sorted({each.layout: each for each in (*fastest, *timed)}.values(), key=_slow_end_s)[:top]
    rejected = ranking.rejected.copy()
    rejected["slower"] += len(ranking.fastest) - len(fastest)
    return Layouts(fastest, tight, too_big, dict((+rejected).most_common()), ranking.considered)


def scaling(planned: Plan, factors: tuple[float, ...] = (0.125, 0.25, 0.5, 1, 2, 4, 8)) -> list[Plan]:
    """The same job, with the same global batch, on fewer and more GPUs. Counts that don't fit are left out."""
    job = planned.job
    counts = dict.fromkeys(max(1, round(job.cluster.gpus * factor)) for factor in factors)
    held = keeping_work(job, {"global_batch": job.data.global_batch})[0] if job.objective.trains else {}
    plans = (plan_changed(job, gpus=gpus, **held) for gpus in counts)
    return [other for other in plans if other and other.fitting]

"""A programme's stages, planned and put on a calendar, with totals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal, NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.facts.tariffs import tariff_in
from llmplan.engine.inputs.budgets import Grant
from llmplan.engine.inputs.stages import Programme, check_gpus
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.programme.booking import Booking, Demand, book, critical_path
from llmplan.engine.programme.searches import Searches
from llmplan.engine.units import DAY_S

_NOTABLE_SHARE = 0.1

# The fast end of each stage's range, its prediction, the slow end, or that with the margins for lost work too.
Pace = Literal["low", "seconds", "high", "request"]


class PlannedStage(NamedTuple):
    name: str
    plan: Plan
    prediction: Prediction  # for one run

    @property
    def runs(self) -> int:
        return self.plan.job.scenario.repeat

    @property
    def gpus(self) -> int:
        return self.plan.job.cluster.gpus

    @property
    def queue_wait_s(self) -> float:
        return self.plan.job.queue_wait_s

    def _running_s(self, pace: Pace) -> float:
        time = self.prediction.time
        request_s = time.seconds * time.request_gpu_hours / time.gpu_hours
        return {"low": time.low, "seconds": time.seconds, "high": time.high, "request": request_s}[pace]

    def run_s(self, pace: Pace) -> float:
        """With a wait in the queue before each job of its chain."""
        time, running_s = self.prediction.time, self._running_s(pace)
        return running_s + time.reliability.waits_s(time.training_s * (running_s / time.seconds))

    def gpu_hours(self, pace: Pace = "seconds") -> float:
        """Of all its runs. A wait in the queue uses none."""
        time = self.prediction.time
        return self.runs * time.gpu_hours * (self._running_s(pace) / time.seconds)

    @property
    def request_gpu_hours(self) -> float:
        return self.runs * self.prediction.time.request_gpu_hours

    def usd(self, pace: Pace = "seconds") -> float | None:
        return self.plan.job.rent_usd(self.gpu_hours(pace))


class Total(NamedTuple):
    seconds: float
    low: float
    high: float
    gpu_hours: float
    gpu_hours_low: float
    gpu_hours_high: float
    node_hours: float
    request_gpu_hours: float
    usd: float | None  # None, with the next three, unless every stage has a price
    usd_low: float | None
    usd_high: float | None
    request_usd: float | None


def _sum_if_known(amounts: Sequence[float | None]) -> float | None:
    return None if None in amounts else math.fsum(filter(None, amounts))


@dataclass(frozen=True)
class Schedule:
    programme: Programme
    stages: tuple[PlannedStage, ...]

    @cached_property
    def start(self) -> date | None:
        """None only where the catalog doesn't know the day."""
        return self.programme.shared.start or self.stages[0].plan.job.catalog.today

    def seconds_until(self, day: date | None) -> float:
        return (day - self.start).days * DAY_S if day and self.start else 0

    @property
    def time_limit_s(self) -> float | None:
        """From the start, by the shared deadline or duration. A date before the start leaves none."""
        deadline, duration = self.programme.shared.deadline, self.programme.shared.duration
        if isinstance(deadline, date):
            deadline = max(0, self.seconds_until(deadline)) if self.start else None
        return min((limit for limit in (deadline, duration) if limit is not None), default=None)

    def bookings_at(self, pace: Pace) -> list[Booking]:
        demands = []
        for stage, waits_for in zip(self.stages, self.programme.waits or [()], strict=True):
            scenario = stage.plan.job.scenario
            earliest_s = max(0, self.seconds_until(scenario.start))
            demands.append(Demand(stage.gpus, stage.runs, stage.run_s(pace), waits_for, earliest_s, scenario.max_gpus))
        return book(demands, self.programme.shared.max_gpus)

    @cached_property
    def bookings(self) -> list[Booking]:
        return self.bookings_at("seconds")

    @cached_property
    def request_s(self) -> float:
        """How long it takes to use what is asked for. Margins are more work on the same GPUs, so they take time."""
        return max(self.end_s("request"), self.total.high)

    @cached_property
    def spans_s(self) -> list[tuple[float, float]]:
        """For each stage, from when its first run leaves the queue to when its last ends."""
        spans = [(math.inf, 0.0)] * len(self.stages)
        for booking in self.bookings:
            start_s, end_s = spans[booking.stage]
            running_s = booking.start_s + self.stages[booking.stage].queue_wait_s
            spans[booking.stage] = min(start_s, running_s), max(end_s, booking.end_s)
        return spans

    @cached_property
    def critical_path(self) -> list[int]:
        return critical_path(self.bookings)

    def end_s(self, pace: Pace) -> float:
        """Slower stages can happen to pack better, so the ends are held to their side of the prediction."""
        expected_s = max(booking.end_s for booking in self.bookings)
        if pace == "seconds":
            return expected_s
        end_s = max(booking.end_s for booking in self.bookings_at(pace))
        return min(end_s, expected_s) if pace == "low" else max(end_s, expected_s)

    def usd(self, pace: Pace) -> float | None:
        return _sum_if_known([stage.usd(pace) for stage in self.stages])

    @property
    def budget(self) -> float | None:
        return self.programme.shared.budget_amount

    def charge(self, pace: Pace) -> float | None:
        """In the budget's unit."""
        if not isinstance(grant := self.programme.shared.budget, Grant):
            return self.usd(pace)
        jobs = ((stage.plan.job, stage.gpu_hours(pace)) for stage in self.stages)
        return sum(
            tariff_in(grant.unit, job.catalog.site, job.cluster.gpu).of(hours, job.cluster) for job, hours in jobs
        )

    def charge_text(self, amount: float | None) -> str:
        grant = self.programme.shared.budget
        return str(grant._replace(amount=amount or 0)) if isinstance(grant, Grant) else fmt.usd(amount)

    @cached_property
    def total(self) -> Total:
        """Stages share a cluster and a stack, so they are all slow or all fast together: their ranges add."""
        stages = self.stages
        return Total(
            seconds=self.end_s("seconds"),
            low=self.end_s("low"),
            high=self.end_s("high"),
            gpu_hours=math.fsum(stage.gpu_hours() for stage in stages),
            gpu_hours_low=math.fsum(stage.gpu_hours("low") for stage in stages),
            gpu_hours_high=math.fsum(stage.gpu_hours("high") for stage in stages),
            node_hours=math.fsum(stage.runs * stage.prediction.time.node_hours for stage in stages),
            request_gpu_hours=math.fsum(stage.request_gpu_hours for stage in stages),
            usd=self.usd("seconds"),
            usd_low=self.usd("low"),
            usd_high=self.usd("high"),
            request_usd=_sum_if_known([stage.plan.job.rent_usd(stage.request_gpu_hours) for stage in stages]),
        )

    @property
    def warnings(self) -> list[str]:
        """About the whole. Each stage's plan has its own."""
        return [*_about_stages(self.stages), *_about_limits(self)]

    def with_plan(self, index: int, planned: Plan) -> "Schedule":
        stage = _stage(self.stages[index].name, planned)
        return Schedule(self.programme, (*self.stages[:index], stage, *self.stages[index + 1 :]))


def _about_stages(stages: Sequence[PlannedStage]) -> Iterator[str]:
    for stage in stages:
        if not stage.plan.fitting:
            memory = stage.prediction.memory
            needed = f"{fmt.figure(memory.peak_gib)} of {fmt.figure(memory.capacity_gib)} GiB"
            yield f"{stage.name} does not fit ({needed}). The totals count it as if it did."
    if guessed := [stage for stage in stages if stage.prediction.speed.evidence.level == "none"]:
        share = sum(map(PlannedStage.gpu_hours, guessed)) / sum(map(PlannedStage.gpu_hours, stages))
        if share >= _NOTABLE_SHARE:
            yield f"No measured run backs the speed of {fmt.percent(share)} of the GPU-hours, as in {guessed[0].name}."
    if unpriced := dict.fromkeys(stage.plan.job.cluster.gpu.label for stage in stages if stage.usd() is None):
        yield f"There is no total cost, as the {fmt.listed(unpriced, 'and')} has no price; set usd_per_gpu_hour."


def _about_limits(schedule: Schedule) -> Iterator[str]:
    total, shared, limit_s = schedule.total, schedule.programme.shared, schedule.time_limit_s
    if limit_s is not None and total.seconds > limit_s:
        yield f"The whole misses its time limit by {fmt.duration(total.seconds - limit_s)}."
    elif limit_s is not None and total.high > limit_s:
        yield f"The slow end of the range, {fmt.duration(total.high)}, misses the time limit."
    if (budget := schedule.budget) and (schedule.charge("seconds") or 0) > budget:
        yield f"The whole is over the budget of {schedule.charge_text(budget)}."
    elif budget and (request := schedule.charge("request") or 0) > budget:
        yield f"What to ask for, {schedule.charge_text(request)}, is over the budget."
    if (granted := shared.allocation_gpu_hours) and granted < total.request_gpu_hours:
        yield f"The {fmt.amount(granted)} GPU-hours that were granted are fewer than those to ask for."


def _stage(name: str, planned: Plan) -> PlannedStage:
    return PlannedStage(name, planned, planned.predicted())


def schedule_of(programme: Programme, jobs: Sequence[Job], searches: Searches | None = None) -> Schedule:
    """`jobs` are the stages, resolved. A programme with no stages has one job, and is one stage."""
    programme.check()
    names, stages = programme.names or (jobs[0].scenario.name or jobs[0].model.name,), []
    for index, (name, planned) in enumerate(zip(names, (searches or Searches()).plans(jobs), strict=True)):
        with programme.naming(index):
            check_gpus(planned.job.cluster.gpus, programme.shared.max_gpus)
            stages.append(_stage(name, planned))
    return Schedule(programme, tuple(stages))

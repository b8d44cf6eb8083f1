"""Rent, energy, and whether to buy."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.same_work import keeping_work
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.rules import TABLE_GPUS
from llmplan.engine.units import HOUR_S, YEAR_S

# A node's power over its GPUs' TDP: as drawn in training (arXiv 2506.14551), and as rated (DGX H100).
DRAWN_POWER_RATIO = 1.4
RATED_POWER_RATIO = 1.8
HOURS_PER_YEAR = YEAR_S / HOUR_S


class Rental(NamedTuple):
    """Of the plan, or of the scenario's `duration`."""

    seconds: float
    gpu_hours: float
    usd: float | None
    tokens: int | None  # None when no layout fits
    usd_low: float | None  # a duration's rent is known, so the range is that of the tokens instead
    usd_high: float | None
    tokens_low: int | None
    tokens_high: int | None

    def while_busy(self, share: float) -> "Rental":
        """Rented GPUs are given back when they are idle."""
        return Rental._make(each and type(each)(each * share) for each in self)

    @property
    def usd_per_billion_tokens(self) -> float | None:
        return self.usd / self.tokens * 1e9 if self.usd is not None and self.tokens else None


def tokens_within(job: Job, prediction: Prediction, calendar_s: float, tokens_per_s_per_gpu: float) -> int:
    """At the predicted speed, or at an end of its range."""
    step_s = prediction.speed.step_s * (prediction.speed.tokens_per_s_per_gpu / tokens_per_s_per_gpu)
    steps = prediction.time.reliability.steps_within(calendar_s, step_s)
    return int(steps * job.data.tokens_per_step)


def _rental_for(planned: Plan, duration_s: float) -> Rental:
    job, gpu_hours = planned.job, duration_s * planned.job.cluster.gpus / HOUR_S
    usd = job.rent_usd(gpu_hours)
    if (fitting := planned.fitting) is None:
        return Rental(duration_s, gpu_hours, usd, None, usd, usd, None, None)
    speeds = fitting.speed.tokens_per_s_per_gpu, fitting.speed.low, fitting.speed.high
    tokens, fewest, most = (tokens_within(job, fitting, duration_s, speed) for speed in speeds)
    return Rental(duration_s, gpu_hours, usd, tokens, usd, usd, fewest, most)


def rental_of(planned: Plan) -> Rental | None:
    """None with neither a duration nor a legal layout."""
    if duration_s := planned.job.scenario.duration:
        return _rental_for(planned, duration_s)
    if (prediction := planned.prediction) is None:
        return None
    time, tokens = prediction.time, planned.job.data.tokens
    ends_usd = prediction.usd_low, prediction.usd_high
    return Rental(time.seconds, time.gpu_hours, prediction.usd, tokens, *ends_usd, tokens, tokens)


class Power(NamedTuple):
    provision_kw: float  # the servers' rating, without cooling
    kwh: float  # at the meter, with cooling
    kg_co2: float


def power_of(job: Job, seconds: float) -> Power | None:
    if job.cluster.gpu.tdp_w is None:
        return None
    gpu_kw = job.cluster.gpus * job.cluster.gpu.tdp_w / 1000
    drawn_kw = gpu_kw * DRAWN_POWER_RATIO * job.scenario.pue
    kwh = drawn_kw * seconds / HOUR_S
    return Power(gpu_kw * RATED_POWER_RATIO, kwh, kwh * job.scenario.grid_kg_co2_per_kwh)


class Ownership(NamedTuple):
    """For one GPU. Overhead is paid on idle hours too; rent only on busy ones."""

    purchase_usd: float
    overhead_usd_per_hour: float
    years: float
    utilization: float
    rent_usd_per_hour: float | None

    @property
    def usd_per_calendar_hour(self) -> float:
        return self.purchase_usd / (self.years * HOURS_PER_YEAR) + self.overhead_usd_per_hour

    @property
    def usd_per_useful_hour(self) -> float:
        return self.usd_per_calendar_hour / self.utilization

    @property
    def break_even_gpu_hours(self) -> float | None:
        """Busy hours until the purchase is paid back. None for never, or without a rent."""
        saved = (self.rent_usd_per_hour or 0) - self.overhead_usd_per_hour / self.utilization
        return self.purchase_usd / saved if saved > 0 else None

    @property
    def break_even_days(self) -> float | None:
        hours = self.break_even_gpu_hours
        return None if hours is None else hours / self.utilization / 24

    @property
    def break_even_utilization(self) -> float | None:
        """The use at which owning and renting cost the same over the write-off. None for never."""
        share = self.usd_per_calendar_hour / self.rent_usd_per_hour if self.rent_usd_per_hour else None
        return share if share is not None and share <= 1 else None

    def cumulative_usd(self, days: float) -> tuple[float, float]:
        """Renting, and owning."""
        hours = 24 * days
        rent = hours * self.utilization * (self.rent_usd_per_hour or 0)
        return rent, self.purchase_usd + hours * self.overhead_usd_per_hour


def ownership_of(job: Job) -> Ownership | None:
    scenario = job.scenario
    if (purchase := scenario.purchase_usd_per_gpu or job.cluster.gpu.purchase_usd) is None:
        return None
    return Ownership(
        purchase,
        scenario.overhead_usd_per_gpu_hour,
        scenario.depreciation_years,
        scenario.utilization,
        job.rent_usd(1),
    )


class RentOrOwn(NamedTuple):
    """Both costs are for the same busy hours."""

    busy_gpu_hours: float
    rent_usd: float | None
    own_usd: float  # their share of the write-off, with the idle hours between them


def rent_or_own(job: Job, rental: Rental, owning: Ownership) -> RentOrOwn:
    """A plan's hours are all busy. Of a duration's, only `utilization` are, and a renter pays for no others."""
    busy_gpu_hours = rental.gpu_hours * (owning.utilization if job.scenario.duration else 1)
    return RentOrOwn(busy_gpu_hours, job.rent_usd(busy_gpu_hours), owning.usd_per_useful_hour * busy_gpu_hours)


def comparable_gpus(job: Job, *, everything: bool = False) -> list[str]:
    """Prices come from different sellers, so by default only the usual cards and those priced locally."""
    usual = (*TABLE_GPUS, *sorted(job.catalog.site_priced), job.cluster.gpu.id)
    return list(job.catalog.gpus if everything else dict.fromkeys(usual))


class Offer(NamedTuple):
    """The job on one GPU type."""

    gpu_id: str
    plan: Plan | None  # None where the GPU lacks the precision
    tie_usd_per_gpu_hour: float | None  # the price at which it costs the same as the chosen GPU
    ties_on_cost: bool
    ties_on_time: bool


def _ranges_overlap(ours: Prediction, theirs: Prediction, our_rate: float = 1, their_rate: float = 1) -> bool:
    """Of time, or of cost, given the price of each."""
    ends = [(each.time.low * rate, each.time.high * rate) for each, rate in ((ours, our_rate), (theirs, their_rate))]
    return max(low for low, _ in ends) <= min(high for _, high in ends)


def _offer(planned: Plan, gpu_id: str) -> Offer:
    job = planned.job
    try:
        other = planned
        if gpu_id != job.cluster.gpu.id:
            other = plan_job(keeping_work(job, job.changes_for_gpu(gpu_id))[1])
    except InputError:
        return Offer(gpu_id, None, None, False, False)
    ours, theirs = planned.fitting, other.fitting
    if not ours or not theirs or other is planned:
        return Offer(gpu_id, other, None, False, False)
    our_price, their_price = job.rent_usd(1), other.job.rent_usd(1)
    return Offer(
        gpu_id,
        other,
        None if ours.usd is None else ours.usd / theirs.time.gpu_hours,
        bool(our_price and their_price and _ranges_overlap(ours, theirs, our_price, their_price)),
        _ranges_overlap(ours, theirs),
    )


def rank_gpus(planned: Plan, *, everything: bool = False) -> list[Offer]:
    """The same job on the same number of each GPU: cheapest first, then the unpriced, then the misfits."""

    def order(offer: Offer) -> tuple[int, float]:
        if not offer.plan or not (fitting := offer.plan.fitting):
            return 2, 0
        return (1, fitting.time.seconds) if fitting.usd is None else (0, fitting.usd)

    return sorted((_offer(planned, name) for name in comparable_gpus(planned.job, everything=everything)), key=order)

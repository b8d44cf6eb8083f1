"""Rent, energy, and whether to buy."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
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

    @property
    def usd_per_billion_tokens(self) -> float | None:
        return self.usd / self.tokens * 1e9 if self.usd is not None and self.tokens else None


def tokens_within(job: Job, prediction: Prediction, calendar_s: float) -> int:
    steps = prediction.time.reliability.steps_within(calendar_s, prediction.speed.step_s)
    return int(steps * job.data.tokens_per_step)


def rental_of(planned: Plan) -> Rental | None:
    """None with neither a duration nor a legal layout."""
    job, prediction, duration_s = planned.job, planned.prediction, planned.job.scenario.duration
    if duration_s:
        seconds, tokens = (
            duration_s,
            tokens_within(job, planned.fitting, duration_s) if planned.fitting else None,
        )
    elif prediction:
        seconds, tokens = prediction.time.seconds, job.data.tokens
    else:
        return None
    gpu_hours = seconds * job.cluster.gpus / HOUR_S
    return Rental(seconds, gpu_hours, job.rent_usd(gpu_hours), tokens)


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


def cost_range_usd(prediction: Prediction) -> tuple[float, float] | None:
    if prediction.usd is None:
        return None
    time = prediction.time
    return prediction.usd * time.low / time.seconds, prediction.usd * time.high / time.seconds


def _overlap(a: tuple[float, float] | None, b: tuple[float, float] | None) -> bool:
    return a is not None and b is not None and a[0] <= b[1] and b[0] <= a[1]


def _offer(planned: Plan, gpu_id: str) -> Offer:
    job = planned.job
    try:
        other = planned
        if gpu_id != job.cluster.gpu.id:
            other = plan_job(job.on_gpu(gpu_id, global_batch=job.data.global_batch))
    except InputError:
        return Offer(gpu_id, None, None, False, False)
    ours, theirs = planned.fitting, other.fitting
    if not ours or not theirs or other is planned:
        return Offer(gpu_id, other, None, False, False)
    return Offer(
        gpu_id,
        other,
        None if ours.usd is None else ours.usd / theirs.time.gpu_hours,
        _overlap(cost_range_usd(ours), cost_range_usd(theirs)),
        _overlap((ours.time.low, ours.time.high), (theirs.time.low, theirs.time.high)),
    )


def rank_gpus(planned: Plan, *, everything: bool = False) -> list[Offer]:
    """The same job on the same number of each GPU: cheapest first, then the unpriced, then the misfits."""

    def order(offer: Offer) -> tuple[int, float]:
        if not offer.plan or not (fitting := offer.plan.fitting):
            return 2, 0
        return (1, fitting.time.seconds) if fitting.usd is None else (0, fitting.usd)

    return sorted((_offer(planned, name) for name in comparable_gpus(planned.job, everything=everything)), key=order)

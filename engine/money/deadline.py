"""The fewest GPUs that finish a job in time.

Time does not fall smoothly as GPUs are added, since some counts divide better than others. So a few round counts are
planned to learn how many GPU-seconds the job takes, and only the counts that might then be in time are searched.
"""

import math
from itertools import islice

from llmplan.engine.calendar import reliability_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.ceiling import MOST_GPUS
from llmplan.engine.money.counts import GpuCounts, least_gpu_s
from llmplan.engine.money.limits import Constraints
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.counts import fewest_for_states
from llmplan.engine.speed.evidence import evidence_for, log_widths
from llmplan.engine.speed.site import most_speed_factor

_ROUGH_PER_DOUBLING = 4
_FINE_PER_DOUBLING = 32
_FINE_PER_DOUBLING_WITH_EXPERTS = 8  # each search is several times the work, and only round counts divide well
_EVERY_COUNT_UP_TO_NODES = 32  # an answer this small is the fewest there is
_EVERY_NEAR_COUNT_UP_TO_NODES = 128
_LUCKY_COUNT = 1.2  # no count is taken to use its GPUs this much better than the best of those planned near it
_CLIMB_POWER = 1.3  # twice the GPUs seldom halve the time, so the climb adds more than the lateness asks for
_MOST_MISFITS = 8  # round counts in a row, before the climb goes by doublings


def _seconds(planned: Plan, limits: Constraints) -> float:
    return limits.seconds_of(planned.prediction) if planned.prediction else math.inf


def _least_gpus(counts: GpuCounts, limits: Constraints, like: Plan | None = None) -> float:
    """To hold the states, and to be in time. With `like` it is a guess: that as much is lost as in that plan."""
    gpu_s = counts.least_gpu_s
    if like:
        gpu_s *= like.job.cluster.gpus * _seconds(like, limits) / least_gpu_s(like.job, like.searcher)
    return max(1, fewest_for_states(counts.searcher), min(gpu_s / limits.seconds, counts.most_gpus / 2))


def first_that_fits(counts: GpuCounts, limits: Constraints, like: Plan | None = None) -> Plan | None:
    """By doublings, from about the fewest that could be in time. Failing those, from there downwards."""
    start = _least_gpus(counts, limits, like)
    nearest = islice(counts.ladder(start, counts.most_gpus, per_doubling=_ROUGH_PER_DOUBLING), 1 if like else 0)
    upwards = counts.ladder(start, counts.most_gpus, per_doubling=1)
    downwards = reversed(list(counts.ladder(fewest_for_states(counts.searcher), start, per_doubling=1)))
    return next(filter(None, map(counts.plan_on, (*nearest, *upwards, *downwards))), None)


def _climb(counts: GpuCounts, limits: Constraints, start: Plan) -> Plan:
    """Adds GPUs for the lateness, until a plan is in time or more of them no longer help."""
    latest = fastest = start
    while (seconds := _seconds(latest, limits)) > limits.seconds and latest.job.cluster.gpus < counts.most_gpus:
        gpus = latest.job.cluster.gpus
        wanted = min(gpus * math.pow(seconds / limits.seconds, _CLIMB_POWER), 16 * gpus, counts.most_gpus)
        near = islice(counts.ladder(wanted, counts.most_gpus, per_doubling=_ROUGH_PER_DOUBLING), _MOST_MISFITS)
        tried = (*near, *counts.ladder(gpus + 1, counts.most_gpus, per_doubling=1))
        if (larger := next(filter(None, map(counts.plan_on, tried)), None)) is None:
            break
        latest = larger
        if _seconds(latest, limits) < _seconds(fastest, limits):
            fastest = latest
        elif latest.job.cluster.gpus >= 4 * fastest.job.cluster.gpus:
            break
    return fastest


def _longest_step_s(job: Job, limits: Constraints, like: Prediction) -> float:
    """By the built-in model. No layout with a longer step is in time, once failures and the range are allowed for."""
    training_s = limits.seconds * reliability_of(job, like.memory.checkpoint_bytes).useful_share
    if limits.is_safe and not like.speed.site:
        least_width, _ = log_widths(job.catalog.calibration.spread, evidence_for(job), overhead=0)
        training_s *= math.exp(-least_width)
    return training_s / job.data.steps * most_speed_factor(job)


def _is_in_time(counts: GpuCounts, limits: Constraints, gpus: int, like: Plan) -> bool:
    """Most counts are refused by the search's bounds alone, once it knows how short a step must be."""
    if (job := counts.job_on(gpus)) is None:
        return False
    step_s = math.inf
    if like.prediction and not job.scenario.measured_tokens_per_s_per_gpu:
        step_s = _longest_step_s(job, limits, like.prediction)
    planned = counts.plan_on(gpus, step_s)
    return planned is not None and _seconds(planned, limits) <= limits.seconds


def _gpus_needed(counts: GpuCounts, limits: Constraints, near: int) -> float:
    """If they were used as well as on the best of the counts planned within a doubling of this one."""
    plans = ((gpus, each) for gpus, each in counts.plans.items() if near / 2 <= gpus <= 2 * near)
    return min(gpus * _seconds(each, limits) for gpus, each in plans) / limits.seconds


def _fewer(counts: GpuCounts, limits: Constraints, enough: Plan, *, start: float, per_doubling: int) -> Plan:
    fewer = counts.ladder(start, enough.job.cluster.gpus - 1, per_doubling=per_doubling)
    return next((counts.plans[n] for n in fewer if _is_in_time(counts, limits, n, enough)), enough)


def roughly_fewest(counts: GpuCounts, limits: Constraints, start: Plan | None = None) -> Plan | None:
    """A round count that is in time, near the fewest; failing that, the fastest plan found. None if nothing fits."""
    if (start := start or first_that_fits(counts, limits)) is None:
        return None
    found, least = _climb(counts, limits, start), _least_gpus(counts, limits)
    while _seconds(found, limits) <= limits.seconds:
        needed = max(least, _gpus_needed(counts, limits, found.job.cluster.gpus))
        if (fewer := _fewer(counts, limits, found, start=needed, per_doubling=_ROUGH_PER_DOUBLING)) is found:
            break
        found = fewer
    return found


def _fastest_of_doublings(counts: GpuCounts, limits: Constraints, fastest: Plan) -> Plan:
    """The climb takes long strides, and may have passed the count beyond which more GPUs only slow it down."""
    gpus = fastest.job.cluster.gpus
    others = map(counts.plan_on, counts.ladder(gpus / 8, min(8 * gpus, counts.most_gpus), per_doubling=1))
    return min((fastest, *filter(None, others)), key=lambda planned: _seconds(planned, limits))


def fewest_in_time(counts: GpuCounts, limits: Constraints, start: Plan) -> Plan:
    """As `roughly_fewest`, but with the counts between the round ones searched too."""
    found = roughly_fewest(counts, limits, start) or start
    if _seconds(found, limits) > limits.seconds:
        found = _fastest_of_doublings(counts, limits, found)
        if _seconds(found, limits) > limits.seconds:
            return found
    nodes, least = found.job.cluster.nodes, _least_gpus(counts, limits)
    if nodes > _EVERY_COUNT_UP_TO_NODES:
        least = max(least, _gpus_needed(counts, limits, found.job.cluster.gpus) / _LUCKY_COUNT)
    if nodes <= _EVERY_NEAR_COUNT_UP_TO_NODES:
        return _fewer(counts, limits, found, start=least, per_doubling=_EVERY_NEAR_COUNT_UP_TO_NODES)
    per_doubling = _FINE_PER_DOUBLING_WITH_EXPERTS if counts.job.counts.is_moe else _FINE_PER_DOUBLING
    found = _fewer(counts, limits, found, start=least, per_doubling=per_doubling)
    while True:  # until one node fewer is late
        next_below = found.job.cluster.gpus - found.job.cluster.gpus_per_node
        if (fewer := _fewer(counts, limits, found, start=next_below, per_doubling=MOST_GPUS)) is found:
            return found
        found = fewer

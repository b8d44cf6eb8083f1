"""The fewest GPUs that finish a job in time.

Time does not fall smoothly as GPUs are added, since some counts divide better than others. So a few round counts are
planned to learn how many GPU-seconds the job takes, and only the counts that might then be in time are searched.
"""

import math
from itertools import islice

from llmplan.engine.calendar import reliability_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.counts import Counts
from llmplan.engine.money.limits import Limits
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.counts import fewest_for_states
from llmplan.engine.speed.evidence import evidence_for, log_widths
from llmplan.engine.speed.site import most_speed_factor

_MOST_GPUS = 2**17
_ROUGH_PER_DOUBLING = 8
_FINE_PER_DOUBLING = 16
_EVERY_COUNT_UP_TO_NODES = 32  # an answer this small is the fewest there is
_EVERY_NEAR_COUNT_UP_TO_NODES = 128
_LUCKY_COUNT = 1.2  # no count is taken to use its GPUs this much better than the best of those planned near it
_MOST_MISFITS = 8  # round counts in a row, before the climb goes by doublings


def _least_gpus(counts: Counts, limits: Limits) -> float:
    """To hold the states, and to be in time at the best speed that a layer reaches, with nothing lost between them."""
    job, scenario = counts.job, counts.job.scenario
    if measured := scenario.measured_tokens_per_s_per_gpu:
        gpu_s = job.data.steps * job.data.processed_per_step(scenario.micro_batch or 1) / measured
    else:
        gpu_s = job.data.tokens / (counts.searcher.top_speed(job) * most_speed_factor(job))
    return max(1, fewest_for_states(counts.searcher), min(gpu_s / limits.seconds, _MOST_GPUS / 2))


def first_that_fits(counts: Counts, limits: Limits) -> Plan | None:
    """By doublings, from the fewest that could be in time. Failing those, from the fewest that could hold it."""
    least = _least_gpus(counts, limits)
    upwards = counts.ladder(least, _MOST_GPUS, per_doubling=1)
    downwards = reversed(list(counts.ladder(fewest_for_states(counts.searcher), least, per_doubling=1)))
    return next(filter(None, map(counts.plan_on, (*upwards, *downwards))), None)


def _seconds(planned: Plan, limits: Limits) -> float:
    return limits.seconds_of(planned.prediction) if planned.prediction else math.inf


def _climb(counts: Counts, limits: Limits, start: Plan) -> Plan:
    """Adds GPUs in proportion to the lateness, until a plan is in time or more of them no longer help."""
    latest = fastest = start
    while (seconds := _seconds(latest, limits)) > limits.seconds and latest.job.cluster.gpus < _MOST_GPUS:
        gpus = latest.job.cluster.gpus
        wanted = min(gpus * seconds / limits.seconds, 8 * gpus, _MOST_GPUS)
        near = islice(counts.ladder(wanted, _MOST_GPUS, per_doubling=_ROUGH_PER_DOUBLING), _MOST_MISFITS)
        tried = (*near, *counts.ladder(gpus + 1, _MOST_GPUS, per_doubling=1))
        if (larger := next(filter(None, map(counts.plan_on, tried)), None)) is None:
            break
        latest = larger
        if _seconds(latest, limits) < _seconds(fastest, limits):
            fastest = latest
        elif latest.job.cluster.gpus >= 4 * fastest.job.cluster.gpus:
            break
    return fastest


def _longest_step_s(job: Job, limits: Limits, like: Prediction) -> float:
    """By the built-in model. No layout with a longer step is in time, once failures and the range are allowed for."""
    training_s = limits.seconds * reliability_of(job, like.memory.checkpoint_bytes).useful_share
    if limits.is_safe and not like.speed.site:
        least_width, _ = log_widths(job.catalog.calibration.spread, evidence_for(job), overhead=0)
        training_s *= math.exp(-least_width)
    return training_s / job.data.steps * most_speed_factor(job)


def _is_in_time(counts: Counts, limits: Limits, gpus: int, like: Plan) -> bool:
    """Most counts are refused by the search's bounds alone, once it knows how short a step must be."""
    if (job := counts.job_on(gpus)) is None:
        return False
    is_predicted = not job.scenario.measured_tokens_per_s_per_gpu
    known = like.prediction if is_predicted and gpus not in counts.plans else None
    if known and not counts.searcher_for(job).has_faster(job, _longest_step_s(job, limits, known)):
        return False
    planned = counts.plan_on(gpus)
    return planned is not None and _seconds(planned, limits) <= limits.seconds


def _gpus_needed(counts: Counts, limits: Limits, near: int) -> float:
    """If they were used as well as on the best of the counts planned within a doubling of this one."""
    plans = ((gpus, each) for gpus, each in counts.plans.items() if each and near / 2 <= gpus <= 2 * near)
    return min(gpus * _seconds(each, limits) for gpus, each in plans) / limits.seconds


def _fewer(counts: Counts, limits: Limits, enough: Plan, *, start: float, per_doubling: int) -> Plan:
    fewer = counts.ladder(start, enough.job.cluster.gpus - 1, per_doubling=per_doubling)
    return next((counts.plans[n] for n in fewer if _is_in_time(counts, limits, n, enough)), None) or enough


def roughly_fewest(counts: Counts, limits: Limits) -> Plan | None:
    """A round count that is in time, near the fewest; failing that, the fastest plan found. None if nothing fits."""
    if (start := first_that_fits(counts, limits)) is None:
        return None
    found = _climb(counts, limits, start)
    if _seconds(found, limits) > limits.seconds:
        return found
    least = max(_least_gpus(counts, limits), _gpus_needed(counts, limits, found.job.cluster.gpus))
    return _fewer(counts, limits, found, start=least, per_doubling=_ROUGH_PER_DOUBLING)


def _fastest_of_doublings(counts: Counts, limits: Limits, fastest: Plan) -> Plan:
    """The climb takes long strides, and may have passed the count beyond which more GPUs only slow it down."""
    gpus = fastest.job.cluster.gpus
    others = map(counts.plan_on, counts.ladder(gpus / 8, min(8 * gpus, _MOST_GPUS), per_doubling=1))
    return min((fastest, *filter(None, others)), key=lambda planned: _seconds(planned, limits))


def fewest_in_time(counts: Counts, limits: Limits) -> Plan | None:
    """As `roughly_fewest`, but with the counts between the round ones searched too."""
    if (found := roughly_fewest(counts, limits)) is None:
        return None
    if _seconds(found, limits) > limits.seconds:
        found = _fastest_of_doublings(counts, limits, found)
        if _seconds(found, limits) > limits.seconds:
            return found
    nodes, least = found.job.cluster.nodes, _least_gpus(counts, limits)
    if nodes > _EVERY_COUNT_UP_TO_NODES:
        least = max(least, _gpus_needed(counts, limits, found.job.cluster.gpus) / _LUCKY_COUNT)
    if nodes <= _EVERY_NEAR_COUNT_UP_TO_NODES:
        return _fewer(counts, limits, found, start=least, per_doubling=_EVERY_NEAR_COUNT_UP_TO_NODES)
    found = _fewer(counts, limits, found, start=least, per_doubling=_FINE_PER_DOUBLING)
    while True:  # until one node fewer is late
        start = found.job.cluster.gpus - found.job.cluster.gpus_per_node
        if (fewer := _fewer(counts, limits, found, start=start, per_doubling=_MOST_GPUS)) is found:
            return found
        found = fewer

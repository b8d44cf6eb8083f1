"""The time that a run has left, with its range, and whether each limit will last."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.calendar import Reliability
from llmplan.engine.jobs.job import Job
from llmplan.engine.tracking.contradictions import has_length
from llmplan.engine.tracking.measurement import History
from llmplan.engine.tracking.stretches import stall_share
from llmplan.engine.units import HOUR_S

# A judgement: no log shows the future, and one of few lines shows little of the present.
_LEAST_DRIFT = 0.02
_DRIFT_OF_ONE_SPAN = 0.15
_MOST_STALL_SHARE = 0.999


class Finding(NamedTuple):
    text: str
    is_good: bool = False


class Outlook(NamedTuple):
    done_share: float
    seconds: float
    low_s: float
    finish_s: float  # from now until the end: `seconds`, with the waits between jobs and the steps that they redo
    high_s: float  # the slow end of that
    high_running_s: float  # without the waits, which are not paid for
    spent_s: float  # on the GPUs so far


def _steps_left(whole: Job, now: Job, history: History | None, *, is_ramping: bool) -> tuple[float, float]:
    """At the present batch, with the share that is done. `whole` has the batch that a ramp leads to."""
    last = history.last if history else None
    if history is None or last is None or history.series is None:
        return now.data.steps, 0
    total_steps = history.stated.get("total_steps")
    if history.series.total_is_of_epoch and has_length(now) and total_steps:
        total_steps = max(total_steps, now.data.steps)
    if total_steps and not is_ramping:
        return max(0, total_steps - last.step), min(1, last.step / total_steps)
    batch = now.data.global_batch
    sequences = whole.data.steps * whole.data.global_batch if is_ramping else now.data.steps * batch
    done = last.sequences_done or (last.tokens_done or 0) / now.data.seq_len or last.step * batch
    return max(0, sequences - done) / batch, min(1, done / sequences)


def _job_s(history: History, reliability: Reliability) -> float:
    """How long a job lasts: the time limit, or as long as those in the log have."""
    limit_s = reliability.job_limit_s or math.inf
    if not history.lost.restarts:
        return limit_s
    return min(limit_s, max(history.jobs_s), sum(history.jobs_s) / history.lost.restarts)


def _waits_s(running_s: float, history: History | None, reliability: Reliability) -> float:
    """Before each job that is still to come: the mean wait in the log, or queue_wait if that is longer."""
    if history is None:
        return (reliability.jobs(running_s * reliability.useful_share) - 1) * reliability.queue_wait_s
    lost = history.lost
    wait_s = max(reliability.queue_wait_s, (lost.between_s or 0) / max(1, lost.restarts))
    restart_s = wait_s + lost.redone_s / max(1, lost.restarts)
    job_s = _job_s(history, reliability)
    left_in_job_s = 0 if history.ending else max(0, job_s - history.jobs_s[-1])
    if running_s <= left_in_job_s:
        return 0
    return restart_s * max(1, math.ceil((running_s - left_in_job_s) / job_s))


def outlook_of(
    whole: Job, now: Job, history: History | None, step_s: float, reliability: Reliability, *, is_ramping: bool
) -> Outlook:
    steps, done = _steps_left(whole, now, history, is_ramping=is_ramping)
    training_s = steps * step_s
    if history is None:
        seconds = reliability.calendar_s(training_s)
        finish_s = seconds + _waits_s(seconds, history, reliability)
        return Outlook(done, seconds, seconds, finish_s, finish_s, seconds, 0)

    def with_stalls(share: float) -> float:
        # The log's stalls include its checkpoints, so the larger of the two losses is taken, not both.
        return max(training_s / (1 - min(share, _MOST_STALL_SHARE)), reliability.calendar_s(training_s))

    current = history.stretches[-1]
    stalls_now, stalls_ever = stall_share([current]), stall_share(history.stretches)
    drift = max(_LEAST_DRIFT, 2 * current.drift, _DRIFT_OF_ONE_SPAN / math.sqrt(len(current.spans)))
    useful_s = max(history.running_s - history.lost.redone_s, step_s)
    slow_s = with_stalls(max(stalls_now, stalls_ever)) * math.exp(drift)
    seconds = with_stalls(stalls_now)
    return Outlook(
        done,
        seconds,
        low_s=training_s * math.exp(-drift),
        finish_s=seconds + _waits_s(seconds, history, reliability),
        high_s=slow_s + max(_waits_s(slow_s, history, reliability), slow_s * history.lost.seconds / useful_s),
        high_running_s=slow_s * (1 + history.lost.redone_s / useful_s),
        spent_s=history.running_s + max(0, history.first_step) * history.stretches[0].step_s,
    )


def _deadline(deadline_s: float, outlook: Outlook) -> Finding:
    if outlook.high_s <= deadline_s:
        return Finding("It will meet the deadline, counted from now.", is_good=True)
    if outlook.finish_s <= deadline_s:
        slow_end = fmt.duration(outlook.high_s)
        return Finding(f"It may miss the deadline, counted from now: the slow end of the range is {slow_end}.")
    return Finding(f"It will miss the deadline, counted from now, by {fmt.duration(outlook.finish_s - deadline_s)}.")


def limits(job: Job, outlook: Outlook) -> Iterator[Finding]:
    """Whether each limit that was set will last."""
    scenario, gpu_hours_per_s = job.scenario, job.cluster.gpus / HOUR_S
    tariff = job.budget_tariff
    if job.deadline_s:
        yield _deadline(job.deadline_s, outlook)
    for name, limit, per_s, show in (
        ("allocation", scenario.allocation_gpu_hours, gpu_hours_per_s, lambda hours: f"{fmt.amount(hours)} GPU-hours"),
        ("budget", job.budget, tariff and tariff.of(gpu_hours_per_s, job.cluster), job.tariff.text),
        ("duration", scenario.duration, 1, fmt.duration),
    ):
        if not limit or not per_s:
            continue
        need, most = ((outlook.spent_s + left_s) * per_s for left_s in (outlook.seconds, outlook.high_running_s))
        takes = f"the whole run takes {show(need)} of {show(limit)}"
        if most <= limit:
            yield Finding(f"The {name} will last: {takes}.", is_good=True)
        elif need <= limit:
            yield Finding(f"The {name} may not last: {takes}, and {show(most)} at the slow end.")
        else:
            yield Finding(f"The {name} will not last: {takes}.")

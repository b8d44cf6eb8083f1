"""The time that a run has left, with its range, and whether each limit will last."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.calendar import Reliability
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.tracking.contradictions import has_length
from llmplan.engine.questions.tracking.measurement import History
from llmplan.engine.questions.tracking.stretches import stall_share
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
    high_s: float  # with restarts and waits between jobs as costly as they have been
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


def outlook_of(
    whole: Job, now: Job, history: History | None, step_s: float, reliability: Reliability, *, is_ramping: bool
) -> Outlook:
    steps, done = _steps_left(whole, now, history, is_ramping=is_ramping)
    training_s = steps * step_s
    if history is None:
        seconds = reliability.calendar_s(training_s)
        return Outlook(done, seconds, seconds, seconds, seconds, 0)

    def with_stalls(share: float) -> float:
        # The log's stalls include its checkpoints, so the larger of the two losses is taken, not both.
        return max(training_s / (1 - min(share, _MOST_STALL_SHARE)), reliability.calendar_s(training_s))

    current = history.stretches[-1]
    stalls_now, stalls_ever = stall_share([current]), stall_share(history.stretches)
    drift = max(_LEAST_DRIFT, 2 * current.drift, _DRIFT_OF_ONE_SPAN / math.sqrt(len(current.spans)))
    useful_s = max(history.running_s - history.lost.redone_s, step_s)
    slow_s = with_stalls(max(stalls_now, stalls_ever)) * math.exp(drift)
    return Outlook(
        done,
        with_stalls(stalls_now),
        low_s=training_s * math.exp(-drift),
        high_s=slow_s * (1 + history.lost.seconds / useful_s),
        high_running_s=slow_s * (1 + history.lost.redone_s / useful_s),
        spent_s=history.running_s + max(0, history.first_step) * history.stretches[0].step_s,
    )


def _deadline(deadline_s: float, outlook: Outlook) -> Finding:
    if outlook.high_s <= deadline_s:
        return Finding("It will meet the deadline, counted from now.", is_good=True)
    if outlook.seconds <= deadline_s:
        slow_end = fmt.duration(outlook.high_s)
        return Finding(f"It may miss the deadline, counted from now: the slow end of the range is {slow_end}.")
    return Finding(f"It will miss the deadline, counted from now, by {fmt.duration(outlook.seconds - deadline_s)}.")


def limits(job: Job, outlook: Outlook) -> Iterator[Finding]:
    """Whether each limit that was set will last."""
    scenario, gpu_hours_per_s = job.scenario, job.cluster.gpus / HOUR_S
    if job.deadline_s:
        yield _deadline(job.deadline_s, outlook)
    for name, limit, per_s, show in (
        ("allocation", scenario.allocation_gpu_hours, gpu_hours_per_s, lambda hours: f"{fmt.amount(hours)} GPU-hours"),
        ("budget", scenario.budget, job.rent_usd(gpu_hours_per_s), fmt.usd),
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

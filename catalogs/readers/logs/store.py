"""One format's readings, kept in bounded memory however long the log is."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from llmplan.engine.tracking.campaign import LEAST_OUTAGE_S
from llmplan.engine.tracking.readings import LoggedStep

# Kept whole after each break, so that warm-up and the logging interval still show.
_KEPT_AFTER_BREAK = 25


def filled(reading: LoggedStep, other: LoggedStep) -> LoggedStep:
    """With whatever only `other` gives."""
    return LoggedStep._make(
        theirs if ours is None or ours is False else ours for ours, theirs in zip(reading, other, strict=True)
    )


def is_surprising(before: LoggedStep, after: LoggedStep) -> bool:
    """Whether something happened between two readings that is worth knowing the exact step of."""
    return (
        after.step <= before.step
        or after.has_bad_loss != before.has_bad_loss
        or after.has_bad_gradient != before.has_bad_gradient
        or (after.clock_s or 0) < (before.clock_s or 0)
    )


def _has_gap(before: LoggedStep, after: LoggedStep) -> bool:
    if before.time_s is None or after.time_s is None:
        return False
    return after.time_s - before.time_s - (after.step - before.step) * (after.step_s or 0) > LEAST_OUTAGE_S


def _one_for(before: LoggedStep, group: Sequence[LoggedStep]) -> LoggedStep:
    """The last of the group, with its median step time and the rest of its time as a pause."""
    last = group[-1]
    if last.loss is None:
        last = last._replace(loss=next((each.loss for each in reversed(group) if each.loss is not None), None))
    times = [(b.step - a.step, b.step_s, b.pause_s) for a, b in pairwise([before, *group]) if b.step_s]
    if len(times) < len(group):
        return last
    step_s = median(step_s for _, step_s, _ in times)
    return last._replace(
        step_s=step_s, pause_s=sum(steps * (each_s - step_s) + pause for steps, each_s, pause in times)
    )


def _thinned(readings: Sequence[LoggedStep], least_steps: float) -> Iterator[LoggedStep]:
    kept, since_break = readings[0], 0
    group: list[LoggedStep] = []
    yield kept
    for before, reading in pairwise(readings):
        is_break = is_surprising(before, reading) or _has_gap(before, reading)
        since_break = 0 if is_break else since_break + 1
        if is_break and group:
            kept = _one_for(kept, group)
            yield kept
            group = []
        group.append(reading)
        if since_break < _KEPT_AFTER_BREAK or reading.step - kept.step >= least_steps or reading is readings[-1]:
            kept = reading if len(group) == 1 else _one_for(kept, group)
            yield kept
            group = []


class Store:
    def __init__(self, most: int) -> None:
        self.readings: list[LoggedStep] = []
        self._most = most
        self._step_of_rank: dict[str, int] = {}

    def add(self, reading: LoggedStep, rank: str = "") -> None:
        """`rank` is the launcher's label. Where every rank logs, one that lags behind is no restart."""
        last = self.readings[-1] if self.readings else None
        is_first = not self._step_of_rank
        own_step = self._step_of_rank.get(rank, -1)
        self._step_of_rank[rank] = reading.step
        if last and reading.step == last.step and (reading.clock_s or 0) >= (last.clock_s or 0):
            self.readings[-1] = filled(last, reading)
            return
        if last and reading.step < last.step:
            is_later = (reading.wall_s or 0) > (last.wall_s or 0) + 1
            if rank and reading.step >= own_step and not (is_later or is_first):
                return
            self._step_of_rank = {rank: reading.step}
        self.readings.append(reading)
        if len(self.readings) > self._most:
            self._thin()

    def forget_ranks(self) -> None:
        """After a failure, the next job's steps may come from any rank."""
        self._step_of_rank = {}

    def _thin(self) -> None:
        """Evenly by steps, but for the latest tenth."""
        old, recent = self.readings[: -self._most // 10], self.readings[-self._most // 10 :]
        steps = sum(max(0, b.step - a.step) for a, b in pairwise(old))
        self.readings = [*_thinned(old, steps / (self._most / 3)), *recent][-self._most * 3 // 4 :]

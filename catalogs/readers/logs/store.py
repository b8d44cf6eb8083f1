"""One format's readings, kept in bounded memory however long the log is."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from llmplan.engine.tracking.campaign import LEAST_OUTAGE_S
from llmplan.engine.tracking.readings import LoggedStep

# Kept whole after each break, so that warm-up and the logging interval still show.
_KEPT_AFTER_BREAK = 25
_FALLS_OF_A_REVERSED_LOG = 2  # at its very start
_MOST_LINES_OF_LAGGARD = 4  # between two of the leader's
_SAME_CLOCK_SHARE = 0.9  # of two writers at one step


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
    last = last._replace(follows_save=any(each.follows_save for each in group))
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


def _first_overtaken(recent: Sequence[LoggedStep], reading: LoggedStep) -> int | None:
    """Where the steps fell back, if this reading leaps on from before that. A restart would do each step again."""
    for at in range(len(recent) - 1, 1, -1):
        earlier, leader, fallen = recent[at - 2 : at + 1]
        if fallen.step < leader.step:
            interval = leader.step - earlier.step
            goes_on = 0 < reading.step - leader.step <= interval and (reading.clock_s or 0) >= (leader.clock_s or 0)
            return at if goes_on and reading.step - recent[-1].step >= 2 * (reading.step - leader.step) else None
    return None


class Store:
    def __init__(self, most: int) -> None:
        self.readings: list[LoggedStep] = []
        self._most = most
        self._step_of_rank: dict[str, int] = {}
        self._laggard_step: int | None = None  # of a second, unlabelled writer

    @property
    def _is_newest_first(self) -> bool:
        first = self.readings[: _FALLS_OF_A_REVERSED_LOG + 1]
        return len(first) > _FALLS_OF_A_REVERSED_LOG and all(b.step < a.step for a, b in pairwise(first))

    def in_order(self) -> list[LoggedStep]:
        if not self._is_newest_first:
            return self.readings[:]
        pairs = zip(reversed(self.readings), self.readings, strict=True)
        return [reading._replace(place=mirrored.place) for reading, mirrored in pairs]

    def _is_from_laggard(self, reading: LoggedStep, last: LoggedStep) -> bool:
        """Where two jobs write to one file, the one that is ahead is followed."""
        if self._laggard_step is not None and self._laggard_step < reading.step <= last.step:
            self._laggard_step = reading.step
            return True
        if reading.step < last.step:
            self._laggard_step = None
        recent = self.readings[-_MOST_LINES_OF_LAGGARD - 2 :] if reading.step > last.step + 1 else ()
        if at := _first_overtaken(recent, reading):
            self._laggard_step = last.step
            del self.readings[at - len(recent) :]
        return False

    def add(self, reading: LoggedStep, rank: str = "") -> None:
        """`rank` is the launcher's label. Where every rank logs, one that lags behind is no restart."""
        last = self.readings[-1] if self.readings else None
        is_first = not self._step_of_rank
        own_step = self._step_of_rank.get(rank, -1)
        self._step_of_rank[rank] = reading.step
        if last and not rank and self._is_from_laggard(reading, last):
            return
        if last and reading.step == last.step and (reading.clock_s or 0) >= _SAME_CLOCK_SHARE * (last.clock_s or 0):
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
        self._step_of_rank, self._laggard_step = {}, None

    def _thin(self) -> None:
        """Evenly by steps, but for the latest tenth."""
        if self._is_newest_first:
            del self.readings[self._most // 10 :: 2]
            return
        old, recent = self.readings[: -self._most // 10], self.readings[-self._most // 10 :]
        steps = sum(max(0, b.step - a.step) for a, b in pairwise(old))
        self.readings = [*_thinned(old, steps / (self._most / 3)), *recent][-self._most * 3 // 4 :]

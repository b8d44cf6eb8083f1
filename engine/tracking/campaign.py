"""Logs joined into one campaign: the attempts at a run, in order, and how each ended."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from statistics import median

from llmplan.engine.tracking.readings import Log, LoggedStep, Mark, Series

# A longer silence is taken as time between two jobs, and a shorter one as a stall within a job.
LEAST_OUTAGE_S = 1800
# Slurm lets a job run on after telling it to stop: 30 s by default (KillWait), and more at many sites.
_GRACE_S = 120
# Programs catch these and go on, so they end an attempt only if no step follows.
_SURVIVABLE = ("crash", "oom", "nan")
# Files written closer together than this were probably copied, and their dates say nothing.
_LEAST_AGE_GAP_S = 60


@dataclass
class Attempt:
    """What one job did, from its start or resumption to its end. It has no readings if it died first."""

    log: Log
    readings: Sequence[LoggedStep]
    marks: list[Mark] = field(default_factory=list)

    @property
    def total_steps(self) -> int | None:
        return self.readings[-1].total_steps if self.readings else None

    @property
    def interval(self) -> int:
        """The steps from one of its first lines to the next."""
        gaps = [b.step - a.step for a, b in pairwise(self.readings[:6])]
        return round(median(gaps)) if gaps else 1

    @property
    def resumed_step(self) -> int:
        return max(0, self.readings[0].step - self.interval)

    @property
    def endings(self) -> list[str]:
        """The kinds of failure that ended it. A traceback counts only if nothing more telling does."""
        last_place = self.readings[-1].place if self.readings else -1
        fatal = (mark for mark in self.marks if mark.kind not in _SURVIVABLE or mark.place > last_place)
        kinds = list(dict.fromkeys(mark.kind for mark in fatal))
        return [kind for kind in kinds if kind not in ("crash", "cancelled")] or kinds[:1]

    def detail_of(self, kind: str) -> str:
        return next((mark.detail for mark in reversed(self.marks) if mark.kind == kind), "")


@dataclass
class JobChain:
    series: Series | None  # its traits hold for every attempt; None if no step was timed
    attempts: list[Attempt]
    earlier: list[Attempt]  # of runs with other settings, which were given up


def _usual_step_s(readings: Sequence[LoggedStep]) -> float:
    paces = [
        (b.wall_s - a.wall_s) / (b.step - a.step)
        for a, b in pairwise(readings)
        if a.wall_s and b.wall_s and b.step > a.step
    ]
    return sorted(paces)[(len(paces) - 1) // 2] if paces else 0


def _is_break(before: LoggedStep, after: LoggedStep, usual_step_s: float) -> bool:
    """Whether a new job began between two readings."""
    if after.step <= before.step:
        return True
    if before.clock_s is not None and after.clock_s is not None:
        return after.clock_s < before.clock_s
    if before.wall_s is None or after.wall_s is None:
        return False
    passed_s, steps = after.wall_s - before.wall_s, after.step - before.step
    expected_s = steps * (after.step_s or usual_step_s)
    # Without the trainer's timer, a slow stretch between two distant lines must not pass for an outage.
    return passed_s - expected_s > max(LEAST_OUTAGE_S, expected_s * (0.25 if after.step_s else 2))


def _outlives(before: LoggedStep, last: LoggedStep) -> bool:
    """Whether the steps between these take too long to be a stopped job's last."""
    if before.time_s is not None and last.time_s is not None:
        return last.time_s - before.time_s > _GRACE_S
    return not last.step_s or (last.step - before.step) * last.step_s > _GRACE_S


def _starts(readings: Sequence[LoggedStep], marks: Sequence[Mark]) -> list[int]:
    usual_step_s = _usual_step_s(readings)
    breaks = [at for at in range(1, len(readings)) if _is_break(readings[at - 1], readings[at], usual_step_s)]
    starts, ends = {0, *breaks}, [*breaks, len(readings)]
    for mark in marks:
        at = bisect_left(readings, mark.place, key=attrgetter("place"))
        end = ends[bisect_left(ends, at)]
        if mark.kind not in _SURVIVABLE and 0 < at < end and _outlives(readings[at - 1], readings[end - 1]):
            starts.add(at)
    return sorted(starts)


def _attempts_in(log: Log, series: Series) -> list[Attempt]:
    readings = series.readings
    starts = _starts(readings, log.marks)
    attempts = [Attempt(log, readings[start:end]) for start, end in pairwise([*starts, len(readings)])]
    places = [attempt.readings[0].place for attempt in attempts]
    failed_first = Attempt(log, ())
    for mark in log.marks:
        at = bisect_left(places, mark.place)
        if at or mark.kind != "crash":
            (attempts[at - 1] if at else failed_first).marks.append(mark)
    return [failed_first, *attempts] if failed_first.marks else attempts


def _best_series(log: Log) -> Series | None:
    usable = [series for series in log.series if series.is_timed or series.has_rate]
    return min(usable, key=lambda series: (not series.is_timed, series.rank), default=None)


def _chosen(logs: Sequence[Log]) -> list[tuple[Log, Series]]:
    """One format for the whole campaign, since a trainer often writes the same steps in several."""
    best = [series for log in logs if (series := _best_series(log))]
    if not best:
        return []
    furthest = max(series.readings[-1].step for series in best)
    first = min(best, key=lambda each: (not each.is_timed, each.readings[-1].step < 0.9 * furthest, each.rank))
    return [(log, series) for log in logs for series in log.series if series.format == first.format and series.readings]


def _stepped(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.readings]


def _in_order(files: list[list[Attempt]]) -> list[list[Attempt]]:
    """By the dates in the lines if all have them, and otherwise by step."""
    if all(_stepped(file)[0].readings[0].wall_s for file in files):
        return sorted(files, key=lambda file: (_stepped(file)[0].readings[0].wall_s, -file[-1].readings[-1].step))
    newest: dict[int | None, float] = defaultdict(float)
    for file in files:
        newest[file[-1].total_steps] = max(newest[file[-1].total_steps], file[0].log.modified_s or 0)
    are_dates_telling = max(newest.values()) - min(newest.values()) > _LEAST_AGE_GAP_S

    def key(file: list[Attempt]) -> tuple[float, ...]:
        last = file[-1]
        age = newest[last.total_steps] if are_dates_telling else 0
        return age, _stepped(file)[0].resumed_step, last.log.job_id, not last.endings, last.readings[-1].step

    return sorted(files, key=key)


def _is_copy(attempt: Attempt, other: Attempt) -> bool:
    """Whether two files tell of the same job, as those of two ranks do."""
    ours, theirs = attempt.readings, other.readings
    if attempt.log is other.log or not ours or not theirs:
        return False
    if ours[0].wall_s and theirs[0].wall_s and theirs[-1].wall_s and theirs[-1].wall_s > theirs[0].wall_s:
        return ours[0].wall_s < theirs[-1].wall_s and ours[0].step <= theirs[-1].step
    is_as_long = abs(ours[-1].step - theirs[-1].step) <= other.interval
    return ours[0].step == theirs[0].step and is_as_long and attempt.total_steps == other.total_steps


def _without_copies(files: list[list[Attempt]]) -> list[Attempt]:
    kept = list(files[0])
    for file in files[1:]:
        recent = kept[-len(file) - 100 :]
        for attempt in file:
            if original := next((other for other in recent if _is_copy(attempt, other)), None):
                _add_marks(original, [Mark(kind, 0, detail=attempt.detail_of(kind)) for kind in attempt.endings])
            else:
                kept.append(attempt)
    return kept


def _was_rotated(before: Attempt, after: Attempt) -> bool:
    """Whether one job went on writing in a new file of the same name."""
    if before.log is after.log or not (before.readings and after.readings) or before.endings:
        return False
    last, first = before.readings[-1], after.readings[0]
    is_next = first.step - last.step <= 2 * before.interval and not _is_break(
        last, first, _usual_step_s(before.readings)
    )
    is_renamed = before.log.name != after.log.name and before.log.unrotated_name == after.log.unrotated_name
    return is_next and is_renamed


def _with_rotations_joined(attempts: Sequence[Attempt]) -> list[Attempt]:
    joined: list[Attempt] = []
    for attempt in attempts:
        if joined and _was_rotated(joined[-1], attempt):
            earlier = [reading._replace(place=0) for reading in joined.pop().readings]
            joined.append(Attempt(attempt.log, [*earlier, *attempt.readings], attempt.marks))
        else:
            joined.append(attempt)
    return joined


def _add_marks(attempt: Attempt, marks: Sequence[Mark]) -> None:
    after_all = attempt.readings[-1].place + 1 if attempt.readings else 0
    attempt.marks += [Mark(mark.kind, after_all, detail=mark.detail) for mark in marks]


def _ended_by(log: Log, mark: Mark, attempts: Sequence[Attempt]) -> Attempt | None:
    """The attempt that another file's mark ended, by its date or its file's name or age. None if it came first."""
    stepped = _stepped(attempts)
    own = [attempt for attempt in stepped if attempt.log.job_name == log.job_name]
    if mark.wall_s and all(attempt.readings[0].wall_s for attempt in stepped):
        begun = [attempt for attempt in own or stepped if (attempt.readings[0].wall_s or 0) <= mark.wall_s]
        return begun[-1] if begun else next(iter(own), None)
    if own:
        return own[-1]
    if log.job_id and all(attempt.log.job_id for attempt in stepped):
        return next((attempt for attempt in reversed(stepped) if attempt.log.job_id <= log.job_id), None)
    written_s = (log.modified_s or math.inf) + _LEAST_AGE_GAP_S
    older = [attempt for attempt in stepped if (attempt.log.modified_s or 0) <= written_s]
    return older[-1] if older else None


def _last_words(log: Log) -> Iterator[Mark]:
    """The marks of a file whose steps are not read, without those that the job is seen to have survived."""
    last_place = max((series.readings[-1].place for series in log.series if series.readings), default=-1)
    return (mark for mark in log.marks if mark.place > last_place or (mark.wall_s and mark.kind not in _SURVIVABLE))


def _latest_run(attempts: list[Attempt]) -> int:
    """Where the last run begins: at an attempt that starts afresh towards another total."""
    start = 0
    stepped = [(at, attempt) for at, attempt in enumerate(attempts) if attempt.readings]
    for (_, before), (at, after) in pairwise(stepped):
        if after.readings[0].total_steps != before.readings[0].total_steps and after.resumed_step <= after.interval:
            start = at
    return start


def join(logs: Sequence[Log]) -> JobChain:
    """The order of `logs` makes no difference."""
    logs = sorted(logs, key=lambda log: (log.modified_s or 0, log.name))
    chosen = _chosen(logs)
    if not chosen:
        return JobChain(None, [Attempt(log, (), marks) for log in logs if (marks := list(_last_words(log)))], [])
    attempts = _without_copies(_in_order([_attempts_in(log, series) for log, series in chosen]))
    attempts = _with_rotations_joined(attempts)
    read = {id(log) for log, _ in chosen}
    for log in (log for log in logs if id(log) not in read):
        too_early = []
        # A traceback in a file of its own may be of anything, at any time.
        for mark in (mark for mark in _last_words(log) if mark.kind != "crash"):
            if attempt := _ended_by(log, mark, attempts):
                _add_marks(attempt, [mark])
            else:
                too_early.append(mark)
        if too_early:
            attempts.insert(0, Attempt(log, (), too_early))
    start = _latest_run(attempts)
    series = next(series for log, series in chosen if log is attempts[-1].log)
    return JobChain(series, attempts[start:], attempts[:start])

"""A schedule's use of GPUs and storage, month by month."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import accumulate
from typing import NamedTuple

from llmplan.engine.programme.booking import Booking
from llmplan.engine.programme.schedule import Schedule
from llmplan.engine.units import YEAR_S

_MOST_S_BY_MONTH = 4 * YEAR_S  # a longer schedule is told by year
_MOST_S_WITH_DATES = 100 * YEAR_S


class Period(NamedTuple):
    name: str  # 2027-03, or 2027
    gpu_hours: float
    node_hours: float
    request_gpu_hours: float
    usd: float | None
    peak_gpus: int
    storage_bytes: float  # at its fullest


def day_at(schedule: Schedule, seconds: float) -> date | None:
    """None where the start is unknown, or the day absurdly far off."""
    if schedule.start is None or seconds > _MOST_S_WITH_DATES:
        return None
    return schedule.start + timedelta(seconds=seconds)


def _period_starts(first: date, last: date, *, by_month: bool) -> Iterator[date]:
    day = date(first.year, first.month if by_month else 1, 1)
    while day <= last:
        yield day
        day = date(day.year, day.month + 1, 1) if by_month and day.month < 12 else date(day.year + 1, 1, 1)


def _gpu_changes(schedule: Schedule, bookings: Sequence[Booking]) -> Iterator[tuple[float, float]]:
    for booking in bookings:
        stage = schedule.stages[booking.stage]
        yield booking.start_s + stage.queue_wait_s, booking.lanes * stage.gpus
        yield booking.end_s, -booking.lanes * stage.gpus


def _storage_changes(schedule: Schedule) -> Iterator[tuple[float, float]]:
    """A run holds checkpoints_kept checkpoints while it lasts, and its last one from then on."""
    for booking in schedule.bookings:
        stage = schedule.stages[booking.stage]
        last_bytes = stage.prediction.memory.checkpoint_bytes
        older_bytes = stage.prediction.time.reliability.storage_bytes - last_bytes
        yield booking.start_s + stage.queue_wait_s, booking.lanes * (booking.rounds * last_bytes + older_bytes)
        yield booking.end_s, -booking.lanes * older_bytes


def _peaks(changes: Iterator[tuple[float, float]], starts_s: list[float]) -> list[float]:
    """The highest level in each period. What ends at a moment is gone before what starts at it."""
    ordered = sorted(changes)
    times_s, levels = [time_s for time_s, _ in ordered], [0.0, *accumulate(change for _, change in ordered)]
    firsts = [bisect_right(times_s, start_s) for start_s in starts_s]
    return [max(levels[first : last + 1]) for first, last in zip(firsts, [*firsts[1:], len(ordered)], strict=True)]


def peak_gpus(schedule: Schedule) -> int:
    return round(_peaks(_gpu_changes(schedule, schedule.bookings), [-1])[0])


def peak_storage_bytes(schedule: Schedule) -> float:
    return _peaks(_storage_changes(schedule), [-1])[0]


def _runs_by_period(schedule: Schedule, bookings: Sequence[Booking], starts_s: list[float]) -> list[dict[int, float]]:
    """For each period and stage, how many runs' worth of work falls in it. A booking's is spread evenly."""
    runs: list[dict[int, float]] = [{} for _ in starts_s]
    ends_s = [*starts_s[1:], float("inf")]
    for booking in bookings:
        from_s, to_s = booking.start_s + schedule.stages[booking.stage].queue_wait_s, booking.end_s
        for at in range(bisect_right(starts_s, from_s) - 1, bisect_right(starts_s, to_s)):
            share = (min(to_s, ends_s[at]) - max(from_s, starts_s[at])) / (to_s - from_s) if to_s > from_s else 1
            runs[at][booking.stage] = runs[at].get(booking.stage, 0) + share * booking.lanes * booking.rounds
    return runs


def periods_of(schedule: Schedule) -> list[Period]:
    """Calendar months. What to ask for is on the longer calendar that the margins make. Empty without dates."""
    total, with_margins = schedule.total, schedule.bookings_at("request")
    if schedule.start is None or (last := day_at(schedule, schedule.request_s)) is None:
        return []
    by_month = schedule.request_s <= _MOST_S_BY_MONTH
    days = list(_period_starts(schedule.start, last, by_month=by_month))
    starts_s = [schedule.seconds_until(day) for day in days]
    calendars = (schedule.bookings, with_margins)
    gpus = [_peaks(_gpu_changes(schedule, bookings), starts_s) for bookings in calendars]
    storage = _peaks(_storage_changes(schedule), starts_s)
    predicted_runs, requested_runs = (_runs_by_period(schedule, bookings, starts_s) for bookings in calendars)
    runs = [stage.prediction for stage in schedule.stages]
    periods = []
    for at, day in enumerate(days):
        done = [(count, runs[index]) for index, count in predicted_runs[at].items()]
        requested = [(count, runs[index]) for index, count in requested_runs[at].items()]
        period = Period(
            name=day.strftime("%Y-%m" if by_month else "%Y"),
            gpu_hours=sum(count * run.time.gpu_hours for count, run in done),
            node_hours=sum(count * run.time.node_hours for count, run in done),
            request_gpu_hours=sum(count * run.time.request_gpu_hours for count, run in requested),
            usd=None if total.usd is None else sum(count * (run.usd or 0) for count, run in done),
            peak_gpus=round(max(peaks[at] for peaks in gpus)),
            storage_bytes=storage[at],
        )
        periods.append(period)
    return periods

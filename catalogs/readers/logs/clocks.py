"""What a log's times mean where one line can't tell, but the whole series can."""

from collections.abc import Sequence
from datetime import date, datetime, time
from itertools import pairwise

from llmplan.catalogs.readers.logs.quantities import swapped_s
from llmplan.engine.tracking.readings import LoggedStep
from llmplan.engine.units import DAY_S, HOUR_S

_MOST_GAP_AT_MIDNIGHT_S = 2 * HOUR_S  # under a heading that may also mean the time elapsed


def with_time_settled(readings: list[LoggedStep]) -> list[LoggedStep]:
    """A column named just `time` is a clock if it keeps rising, and otherwise each step's time."""
    times = [each.clock_s for each in readings if each.clock_s is not None]
    rises = sum(b > a for a, b in pairwise(times))
    if times and rises >= 0.8 * (len(times) - 1) and max(times) > 1.5 * min(times):
        return readings
    return [each._replace(step_s=each.step_s or each.clock_s or None, clock_s=None) for each in readings]


def past_midnight(readings: Sequence[LoggedStep], *, is_time_of_day: bool) -> list[LoggedStep]:
    """A clock that falls while the steps go on has begun a new day."""
    settled, days, before = [], 0, None
    for reading in readings:
        if reading.clock_s is not None:
            gap_s = reading.clock_s + DAY_S - (before.clock_s or 0) if before else DAY_S
            if before and reading.step > before.step:
                days += 0 < gap_s < (DAY_S if is_time_of_day else _MOST_GAP_AT_MIDNIGHT_S)
            before, reading = reading, reading._replace(clock_s=reading.clock_s + days * DAY_S)
        settled.append(reading)
    return settled


def is_day_first(walls_s: Sequence[float], written: date) -> bool:
    """The reading with the shorter gaps or, within one day, the one that ends just before the file was written."""
    written_s = datetime.combine(written, time.max).timestamp()

    def strain(moments_s: Sequence[float]) -> tuple[int, bool, float]:
        gaps_s = sum(abs(b - a) for a, b in pairwise(moments_s))
        return round(gaps_s / DAY_S), moments_s[-1] > written_s, abs(written_s - moments_s[-1])

    return bool(walls_s) and strain(list(map(swapped_s, walls_s))) < strain(walls_s)

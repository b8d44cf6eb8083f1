"""Numbers as people read them."""

import re
from collections.abc import Iterable, Sequence

from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S, MONTH_S, YEAR_S

_CREDENTIALS = re.compile(
    r"(?i)(?<=://)[^/\s]*@|(?<=[?&])[\w-]{0,40}(token|key|secret|signature|sig|password)=[^&\s'\"]*&?"
)
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
# Each unit with the longest time that it is used for.
_TIME_UNITS = (
    (90, 1, "second"),
    (90 * MINUTE_S, MINUTE_S, "minute"),
    (2 * DAY_S, HOUR_S, "hour"),
    (4 * MONTH_S, DAY_S, "day"),
    (3 * YEAR_S, MONTH_S, "month"),
)


def decimal(value: float, places: int = 1) -> str:
    text = f"{value:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def figure(value: float) -> str:
    """Three significant digits, or every whole digit."""
    if abs(value) >= 1e15:
        return scientific(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def compact(value: float) -> str:
    """8.03B, 160B, 1.4T."""
    rounded = float(f"{value:.3g}")
    if abs(rounded) >= 1e18:
        return scientific(value)
    for size, suffix in _SUFFIXES:
        if abs(rounded) >= size:
            return figure(rounded / size) + suffix
    return figure(value)


def amount(value: float) -> str:
    return figure(value) if abs(value) < 1e6 else compact(value)


def scientific(value: float) -> str:
    return f"{value:.3g}".replace("e+", "e")


def percent(share: float) -> str:
    return f"{decimal(100 * share, 1 if abs(share) < 0.1 or 0.99 < share < 1 else 0)}%"


def usd(value: float | None) -> str:
    if value is None:
        return "no price"
    if 0 < value < 0.01:
        return f"${value:.2g}"
    return f"${value:.2f}" if value < 100 else f"${amount(value)}"


def size(size_bytes: float) -> str:
    """Storage, in decimal units."""
    unit, name = next(
        (pair for pair in ((1e15, "PB"), (1e12, "TB"), (1e9, "GB")) if size_bytes >= pair[0]), (1e6, "MB")
    )
    return f"{figure(size_bytes / unit)} {name}"


def time_unit(seconds: float) -> tuple[int, str]:
    return next(((unit, name) for limit, unit, name in _TIME_UNITS if seconds < limit), (YEAR_S, "year"))


def duration(seconds: float, prefix: str = "") -> str:
    unit, name = time_unit(seconds)
    number = decimal(seconds / unit) if seconds >= 1 else f"{seconds:.2g}"
    return f"{number} {prefix}{name}{'' if number == '1' else 's'}"


def duration_range(seconds: float, low: float, high: float) -> str:
    """33 days (28–40)."""
    unit, _ = time_unit(seconds)
    if low == high:
        return duration(seconds)
    places = 0 if low / unit >= 10 else 1
    return f"{duration(seconds)} ({decimal(low / unit, places)}–{decimal(high / unit, places)})"


def single_card_time(seconds: float) -> str:
    if seconds < MONTH_S:
        return duration(seconds, "GPU-")
    return f"{seconds / MONTH_S:,.1f} GPU-months"


def counted(count: float, noun: str) -> str:
    return f"{amount(count)} {noun}{'' if count == 1 else 's'}"


def rounded_down(count: float) -> int:
    """To four digits, so that an answer reads well in a file and still meets its limits."""
    unit: int = 10 ** max(0, len(str(int(count))) - 4)
    return int(count) // unit * unit


def first_of(names: Sequence[str], most: int) -> list[str]:
    """With a count of the rest in their place."""
    more = len(names) - most
    return [*names[:most], f"{more:,} more"] if more > 0 else list(names)


def listed(items: Iterable[object], last: str = "or") -> str:
    *others, final = (str(item) for item in items)
    return f"{', '.join(others)} {last} {final}" if others else final


def without_credentials(text: str) -> str:
    """A link may carry a user's name and password, or a token in its query."""
    if "://" not in text:
        return text
    return _CREDENTIALS.sub("", text)


def printable(text: str) -> str:
    """On one line, with escape codes and other control characters spelt out."""
    text = without_credentials(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)

"""Numbers and durations, read as people type them. What is ambiguous gets a question."""

import re
from decimal import Decimal

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S, MONTH_S, WEEK_S, YEAR_S

MAX_NUMBER_CHARS = 80

_LOOKALIKES = str.maketrans("０１２３４５６７８９．，％\u00a0\u202f\u2009\t’−", "0123456789.,%    '-")
_NUMBER = re.compile(r"([+-]?)([0-9.,][0-9.,_' ]*?)(e[+-]?[0-9]{1,3})? *([a-z]*)")
_POINT_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_POWERS = {
    **dict.fromkeys(("k", "thousand"), 1),
    **dict.fromkeys(("m", "million"), 2),
    **dict.fromkeys(("b", "bn", "g", "billion"), 3),
    **dict.fromkeys(("t", "trillion"), 4),
    "": 0,
}
_UNIT_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), Decimal(MINUTE_S)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(HOUR_S)),
    **dict.fromkeys(("d", "day", "days"), Decimal(DAY_S)),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), Decimal(WEEK_S)),
    **dict.fromkeys(("mo", "month", "months"), Decimal(MONTH_S)),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), Decimal(YEAR_S)),
    "ms": Decimal("0.001"),
}
_DURATION_PART = re.compile(r"([0-9.,][0-9.,_]*(?:e[+-]?[0-9]{1,3})?) *([a-z]+) *")
_CLOCK = re.compile(r"(?:([0-9]+)-)?([0-9]+)(?::([0-5]?[0-9]))?(?::([0-5]?[0-9]))?")


class UnreadableError(InputError):
    """Not a value of this kind at all. Whoever knows what was wanted adds that."""

    def __init__(self, value: object) -> None:
        super().__init__(f"can't read {quoted(value)}")


def tidy(value: object) -> str:
    if isinstance(value, int) and abs(value) > 10**MAX_NUMBER_CHARS:
        raise UnreadableError("a number that long")
    text = str(value).translate(_LOOKALIKES).strip().lower()
    if len(text) > MAX_NUMBER_CHARS:
        raise UnreadableError(value)
    return text


def _without_grouping(digits: str) -> str | None:
    """1,400.5, 1.400,5, 1 400 and 1,5 in Python's spelling."""
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", digits)
    if re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", digits):
        return digits
    for group, point in ((",", r"\."), (r"\.", ","), ("[ ']", "[.,]")):
        if match := re.fullmatch(rf"([1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)(?:{point}([0-9]+))?", digits):
            return re.sub(r"\D", "", match[1]) + "." + (match[2] or "0")
    return digits.replace(",", ".") if re.fullmatch(r"[0-9]+,[0-9]+", digits) else None


def read_number(value: object, *, kilo: int = 1000, large: bool = False) -> Decimal:
    """`kilo` is what k means. Where values are often `large`, 1.024 may be a thousand or one."""
    match = _NUMBER.fullmatch(tidy(value))
    digits = _without_grouping(match[2]) if match else None
    if not match or digits is None or match[4] not in _POWERS:
        raise UnreadableError(value)
    sign, typed, exponent, suffix = match.groups("")
    if large and isinstance(value, str) and not exponent + suffix and _POINT_OR_THOUSANDS.fullmatch(typed):
        raise InputError(f"is {typed} {typed.replace('.', '')} or {float(typed):g}? Write it without the point")
    return Decimal(sign + digits + exponent) * Decimal(kilo) ** _POWERS[suffix]


def read_share(value: object, *, one_is_all: bool) -> Decimal:
    """40%, 0.4 and 40 are the same share."""
    text = tidy(value)
    number = read_number(text.removesuffix("%").strip())
    if text.endswith("%") or number > 1:
        return number / 100
    if number == 1 and not one_is_all:
        raise InputError("is 1 meant as 1% or 100%? Write the % sign")
    return number


def read_usd(value: object, *, large: bool) -> Decimal:
    text = re.sub(r"^(us\$|\$|usd) *| *(\$|usd|dollars)$", "", tidy(value))
    return read_number(text, large=large and isinstance(value, str))


def read_duration_s(value: object) -> Decimal:
    """6w, 30 days, 1d 12h, 48:00:00 and Slurm's 2-00:00:00."""
    text = tidy(value)
    if clock := _CLOCK.fullmatch(text):
        return _clock_s(text, *clock.groups())
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text):
        raise UnreadableError(value)
    units = {unit for _, unit in parts}
    if "m" in units and not any(_UNIT_S.get(unit) in (1, HOUR_S) for unit in units):
        raise InputError(f"is the m in {text} minutes or months? Write min or mo")
    if units - {"m", *_UNIT_S}:
        raise UnreadableError(value)
    return sum((read_number(n) * _UNIT_S.get(unit, _UNIT_S["min"]) for n, unit in parts), Decimal(0))


def _clock_s(text: str, days: str | None, hours: str, minutes: str | None, seconds: str | None) -> Decimal:
    if days is None and minutes is None:
        raise InputError(f"{text} of what? Write {text}s, {text}min, {text}h or {text}d")
    if days is None and seconds is None:
        raise InputError(f"is {text} hours or minutes? Write {text}:00 or 0:{text}")
    return Decimal(int(days or 0) * DAY_S + int(hours) * HOUR_S + int(minutes or 0) * 60 + int(seconds or 0))

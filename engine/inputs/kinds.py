"""The kinds of value that a key can hold: how each is read, checked, saved and echoed."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.inputs import numbers
from llmplan.engine.inputs.names import folded
from llmplan.engine.inputs.numbers import UnreadableError
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S, WEEK_S

TomlValue = str | int | float | bool


@dataclass(frozen=True)
class Kind:
    wanted: str
    read: Callable[[Any], Any]
    write: Callable[[Any], TomlValue] = lambda value: value
    echo: Callable[[Any], str] = str
    choices: tuple[str, ...] = ()
    numeric: bool = False

    def parse(self, value: object, key: str | None = None) -> Any:
        """`key` is what an error should name."""
        try:
            return self.read(value)
        except UnreadableError:
            shown = "a number that long" if isinstance(value, int) and abs(value) > 1e80 else quoted(value)
            raise InputError(f"wants {self.wanted}, not {shown}", key) from None
        except InputError as error:
            raise InputError(error.reason, key) from None

    def text(self, value: object) -> str:
        """The value as it would be typed."""
        written = self.write(value)
        if isinstance(written, bool):
            return str(written).lower()
        return written if isinstance(written, str) else str(written).removesuffix(".0")


class BatchTokens(NamedTuple):
    """A global batch that was given in tokens, not sequences."""

    tokens: int


class Pixels(NamedTuple):
    width: int
    height: int


def _within(number: Decimal, low: float, high: float) -> float:
    if not low <= float(number) <= high:
        raise UnreadableError(number)
    return float(number) + 0.0  # -0 becomes 0


def _short_count(value: int) -> TomlValue:
    if value >= 10**6 and len(str(value).rstrip("0")) <= 5:
        power, suffix = next(pair for pair in ((12, "T"), (9, "B"), (6, "M")) if value >= 10 ** pair[0])
        return f"{Decimal(value).scaleb(-power).normalize():f}{suffix}"
    return value


def count(low: int, high: float, *, kilo: int = 1000, in_billions: bool = False) -> Kind:
    """A whole number. For one usually `in_billions`, a bare 8 is a question."""

    def read(value: object) -> int:
        if type(value) is int and low <= value <= high and not in_billions:  # as thousands of shapes' fields are
            return value
        number = numbers.read_number(value, kilo=kilo, large=True)
        if in_billions and 0 < number < 1000:
            raise InputError(f"is that {number:f}M, {number:f}B or {number:f}T? Add the letter")
        _within(number, low, high)
        if number != int(number):
            raise UnreadableError(value)
        return int(number)

    wanted = f"a whole number from {fmt.amount(low)} to {fmt.amount(high)}"
    return Kind(wanted, read, _short_count if kilo == 1000 else int, "{:,}".format, numeric=True)


def length(high: int) -> Kind:
    """A count in which k is 1,024."""
    return count(1, high, kilo=1024)


def number(low: float, high: float, *, kilo: int = 1000) -> Kind:
    return Kind(
        f"a number from {fmt.amount(low)} to {fmt.amount(high)}",
        lambda value: _within(numbers.read_number(value, kilo=kilo), low, high),
        lambda value: int(value) if value == int(value) else value,
        lambda value: fmt.decimal(value, 4),
        numeric=True,
    )


def share(low: float, high: float, *, one_is_all: bool = False) -> Kind:
    def write(value: float) -> str:
        return f"{(Decimal(repr(value)) * 100).normalize():f}%"

    return Kind(
        f"a share from {fmt.percent(low)} to {fmt.percent(high)}",
        # Rounded, so that it can be written without an exponent and read again.
        lambda value: round(_within(numbers.read_share(value, one_is_all=one_is_all), low, high), 18),
        write,
        write,
        numeric=True,
    )


def count_or_share(high: int) -> Kind:
    """A whole number, or a float below 1."""
    whole, part = count(0, high), share(1e-9, 0.99)

    def kind_of(value: object) -> Kind:
        is_share = isinstance(value, float) and 0 < value < 1
        return part if is_share or re.fullmatch(r"0?\.\d*[1-9]\d*|.*%", numbers.tidy(value)) else whole

    return Kind(
        f"{whole.wanted}, or a share such as 5%",
        lambda value: kind_of(value).read(value),
        lambda value: kind_of(value).write(value),
        lambda value: kind_of(value).echo(value),
        numeric=True,
    )


def usd(low: float, high: float) -> Kind:
    return Kind(
        f"US dollars from {fmt.usd(low)} to {fmt.usd(high)}",
        lambda value: _within(numbers.read_usd(value, large=high > 1e4), low, high),
        lambda value: int(value) if value == int(value) else value,
        "${:,.2f}".format,
        numeric=True,
    )


def _write_duration(seconds: float) -> str:
    for unit, suffix in ((WEEK_S, "w"), (DAY_S, "d"), (HOUR_S, "h"), (MINUTE_S, "min")):
        if seconds and seconds % unit == 0:
            return f"{int(seconds // unit)}{suffix}"
    return f"{seconds!r}".removesuffix(".0") + "s"


def duration(low_s: float, high_s: float) -> Kind:
    def read(value: object) -> float:
        # A float is seconds from Python. Files give their numbers as text, which must carry a unit.
        seconds = numbers.read_number(value) if isinstance(value, float) else numbers.read_duration_s(value)
        return _within(seconds, low_s, high_s)

    wanted = f"a time from {fmt.duration(low_s)} to {fmt.duration(high_s)}, such as 6w, 30 days or 48:00:00"
    return Kind(wanted, read, _write_duration, fmt.duration, numeric=True)


def duration_or_date(low_s: float, high_s: float) -> Kind:
    span = duration(low_s, high_s)

    def read(value: object) -> object:
        if isinstance(value, str) and value.strip().lower() == "tomorrow":
            return DAY_S  # from whenever it is planned
        with suppress(ValueError):
            if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text := numbers.tidy(value)):
                return date.fromisoformat(text)
        return span.read(value)

    return Kind(
        f"{span.wanted}, or a date such as 2027-03-01",
        read,
        lambda value: str(value) if isinstance(value, date) else span.write(value),
        lambda value: str(value) if isinstance(value, date) else span.echo(value),
        numeric=True,
    )


def batch(high: int) -> Kind:
    sequences, tokens = count(1, high), length(2**40)

    def read(value: object) -> object:
        if isinstance(value, BatchTokens):
            return BatchTokens(tokens.read(value.tokens))
        text = numbers.tidy(value)
        if match := re.fullmatch(r"(.*?) *tok(?:ens?)?", text):
            return BatchTokens(tokens.read(match[1]))
        if match := re.fullmatch(r"(.*?) *seq(?:s|uences?)?", text):
            return sequences.read(match[1])
        if re.fullmatch(r"[0-9.,]+ *m", text):
            raise InputError(f'is that sequences or tokens? Write "{value} tokens", or the sequences in full')
        return sequences.read(value)

    def write(value: int | BatchTokens) -> TomlValue:
        if isinstance(value, int):
            return value
        return f"{value.tokens // 2**20}M tokens" if value.tokens % 2**20 == 0 else f"{value.tokens} tokens"

    def echo(value: int | BatchTokens) -> str:
        return f"{value:,} sequences" if isinstance(value, int) else f"{value.tokens:,} tokens"

    wanted = f'1 to {fmt.amount(high)} sequences, or tokens such as "4M tokens"'
    return Kind(wanted, read, write, echo, numeric=True)


def pixels(high: int) -> Kind:
    side = count(1, high)

    def read(value: object) -> Pixels:
        sides = value if isinstance(value, list | tuple) else re.split(r" *[x×*] *", numbers.tidy(value))
        if len(sides) not in (1, 2):
            raise UnreadableError(value)
        return Pixels(side.read(sides[0]), side.read(sides[-1]))

    def write(size: Pixels) -> str:
        return f"{size.width}x{size.height}"

    return Kind(f"a width and a height such as 1280x720, each at most {high:,}", read, write, write)


def choice(*names: str, also: Mapping[str, str] | None = None) -> Kind:
    """`also` has other words for some of the names."""
    by_folded = {folded(name): name for name in names} | dict(also or {})

    def read(value: object) -> str:
        if name := by_folded.get(folded(numbers.tidy(value))):
            return name
        hint = did_you_mean(str(value), names)
        raise InputError(f"wants {fmt.listed(names)}, not {quoted(value)}" + (hint and f"; {hint}"))

    return Kind(fmt.listed(names), read, choices=names)


def _read_flag(value: object) -> bool:
    word = numbers.tidy(value)
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise UnreadableError(value)
    return word in ("true", "yes", "on", "1")


FLAG = Kind("true or false", _read_flag, echo=lambda value: str(value).lower(), choices=("true", "false"))


def text(max_chars: int) -> Kind:
    def read(value: object) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int | float | date):
            raise UnreadableError(value)
        if len(str(value)) > max_chars or re.search("[\0\ud800-\udfff]", str(value)):
            raise UnreadableError(value)
        return fmt.without_credentials(str(value))

    return Kind(f"text of at most {max_chars:,} characters", read, str)


def words(*names: str, everything: str) -> Kind:
    """Some of `names`, kept in that order, or the word for all of them."""

    def read(value: object) -> str:
        typed = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        given = {word.removesuffix("_proj") for word in re.findall(r"[^\s,;]+", numbers.tidy(typed))}
        if given in ({everything}, {f"{everything}-linear"}):
            return everything
        if not given or given - set(names):
            raise UnreadableError(value)
        return " ".join(name for name in names if name in given)

    return Kind(f"{everything}, or some of {' '.join(names)}", read)


# The catalog has the names.
FRAMEWORK = Kind("a framework's name", lambda value: re.sub(r"[\s_]+", "-", text(200).read(value).lower()))

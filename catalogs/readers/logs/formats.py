"""A format of step lines says how to find its lines, and what is in them."""

import math
import re
from collections.abc import Callable
from datetime import date
from functools import cache
from typing import NamedTuple

from llmplan.catalogs.readers.logs import metrics
from llmplan.catalogs.readers.logs.quantities import NUMBER, Values, number
from llmplan.engine.tracking.contradictions import roundest
from llmplan.engine.tracking.readings import Counted

BAR_RANK, LAST_RANK = 3, 9  # of progress bars, and of tables
GRAD_NORM = r"grad[ _]norm:? *<grad_norm>"
# Takes a line or a block, and the day on which its file was last written.
Reader = Callable[[str, date], Values | None]
# Corrects the values in place. The second argument lasts from one line of a file to the next.
Adjuster = Callable[[Values, Values], None]


class Format(NamedTuple):
    """A trainer's log.py lists its own as `FORMATS`."""

    name: str
    markers: tuple[str, ...]  # plain text, one of which is in each of its lines
    read: Reader
    adjust: Adjuster | None = None
    is_block: bool = False  # its metrics follow on lines of their own
    counted: Counted = "padded"
    has_steps: bool = True
    rank: int = 1  # where a job is logged in several formats, the lowest is read
    framework: str = ""  # that a scenario which names none is then taken to be for


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """<name> stands for a number, and names the quantity that it is."""
    return re.compile(re.sub(r"(?<!\?P)<([a-z_]+)>", lambda name: f"(?P<{name[1]}>{NUMBER})", pattern))


def found_in(text: str, pattern: str) -> Values | None:
    if not (match := compiled(pattern).search(text)):
        return None
    numbers = ((name, number(part)) for name, part in match.groupdict().items() if part)
    return {name: value for name, value in numbers if value is not None}


def fields_in(needed: str, *optional: str) -> Reader:
    def read(text: str, written: date) -> Values | None:
        values = found_in(text, needed)
        if values is not None:
            for pattern in optional:
                values.update(found_in(text, pattern) or ())
        return values

    return read


def dict_with(needed: str) -> Reader:
    def read(text: str, written: date) -> Values | None:
        return metrics.values_of(metrics.pairs_in(text), written) if compiled(needed).search(text) else None

    return read


def batch_from_rate(values: Values, memo: Values) -> None:
    step_s = values.get("step_s") or values.get("step_ms", 0) / 1000
    if "batch" not in values and 0 < (batch := values.get("samples_per_s", 0) * step_s) < 1e9:
        values["batch"] = roundest(batch, metrics.THREE_DIGITS)


def from_one(values: Values, memo: Values) -> None:
    """For programs that call their first step 0."""
    values["step"] = values.get("step", math.nan) + 1

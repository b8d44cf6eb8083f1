"""A budget: dollars, or a grant of a centre's time."""

import re
from contextlib import suppress
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs import kinds, numbers
from llmplan.engine.inputs.kinds import Kind

GPU_HOURS, NODE_HOURS = "GPU-hours", "node-hours"
_SPELLINGS = {GPU_HOURS: r"gpu[-_ ]?h((ou)?rs?)?", NODE_HOURS: r"node[-_ ]?h((ou)?rs?)?"}
_GRANT = re.compile(r"(?i)([0-9][0-9.,_' ]*(?:e[0-9]+)? ?(?:(?:k|m|b|thousand|million|billion) )?) ?([a-z][a-z _-]*)")
_DOLLARS, _AMOUNT = kinds.usd(0.01, 1e13), kinds.number(0.01, 1e15)


class Grant(NamedTuple):
    amount: float
    unit: str  # GPU_HOURS, NODE_HOURS or, as it was typed, the site's own

    def __str__(self) -> str:
        return f"{fmt.amount(self.amount)} {self.unit}"


def _read(value: object) -> float | Grant:
    if isinstance(value, Grant):
        return value
    if not isinstance(value, str) or len(value) > numbers.MAX_NUMBER_CHARS:
        return float(_DOLLARS.read(value))
    with suppress(numbers.UnreadableError):
        return float(_DOLLARS.read(value))
    found = _GRANT.fullmatch(value.strip())
    if found is None or len(found[2]) < 2:
        raise numbers.UnreadableError(value)
    unit = next((name for name, spelt in _SPELLINGS.items() if re.fullmatch(spelt, found[2].lower())), found[2])
    return Grant(_AMOUNT.read(found[1]), unit)


BUDGET = Kind(
    f"{_DOLLARS.wanted}, or a grant such as 100k {GPU_HOURS}",
    _read,
    lambda value: f"{_AMOUNT.text(value.amount)} {value.unit}" if isinstance(value, Grant) else _DOLLARS.write(value),
    lambda value: str(value) if isinstance(value, Grant) else _DOLLARS.echo(value),
    numeric=True,
)

"""The kinds of value that only a schedule has: a list of stages, and a date."""

import json
import re
from contextlib import suppress
from datetime import date, datetime

from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds, numbers
from llmplan.engine.inputs.numbers import UnreadableError

MAX_STAGES = 500
STAGE_NAME = kinds.text(200)
_LIST_TEXT = kinds.text(200 * MAX_STAGES)
_YEARS = range(2000, 2201)


def _typed_names(text: str) -> list[object]:
    if not text.strip().startswith("["):
        return list(text.split(","))
    if text.count("[") <= MAX_STAGES:  # the parser recurses
        with suppress(ValueError):
            return list(json.loads(text))
    raise UnreadableError(text)


def _read_names(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else _typed_names(_LIST_TEXT.read(value))
    if len(listed) > MAX_STAGES:
        raise InputError(f"names more than the limit of {MAX_STAGES} stages")
    return tuple(dict.fromkeys(filter(None, (STAGE_NAME.read(name).strip() for name in listed))))


class _Names(kinds.Kind):
    def text(self, value: object) -> str:
        """With commas between them, or as a list where that would be misread."""
        names = _read_names(value)
        is_plain = bool(names) and not any("," in name or name.startswith("[") for name in names)
        return ", ".join(names) if is_plain else json.dumps(names, ensure_ascii=False)


def _read_date(value: object) -> date:
    text = str(value.date()) if isinstance(value, datetime) else numbers.tidy(value)
    with suppress(ValueError):
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text) and int(text[:4]) in _YEARS:
            return date.fromisoformat(text)
    raise UnreadableError(value)


STAGE_NAMES = _Names(
    'names of stages, such as ["ablations", "pretraining"], or [] for none',
    _read_names,
    list,  # type: ignore[arg-type]  # the one value that a file holds as an array
    lambda names: ", ".join(names) or "nothing",
)
DATE = kinds.Kind("a date such as 2027-03-01", _read_date, str)

"""pydantic's complaints about a catalog entry, as one plain line."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.inputs.entries import Entry

E = TypeVar("E", bound=Entry)


def validated(kind: type[E], values: Mapping[str, Any], where: str = "") -> E:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            hint = did_you_mean(key, kind.model_fields, "docs/site.md lists the keys")
            key, reason = "", f"unknown key {quoted(key)}; {hint}"
        else:
            reason = "is needed" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        raise InputError(reason, ".".join(filter(None, (where, key))) or None) from None

"""The base of catalog entries, whose values are read as forgivingly as a scenario's."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.inputs import kinds


def read_as(kind: kinds.Kind) -> Any:
    return BeforeValidator(lambda value: None if value is None else kind.parse(value))


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


Positive = Annotated[float, read_as(kinds.number(0.01, 1e7))]
Size = Annotated[int, read_as(kinds.count(1, 10**8))]
SizeOrZero = Annotated[int, read_as(kinds.count(0, 10**9))]
Share = Annotated[float, read_as(kinds.number(0, 1))]
Flag = Annotated[bool, read_as(kinds.FLAG)]
Text = Annotated[str, read_as(kinds.text(2000))]

E = TypeVar("E", bound=Entry)


def validated(kind: type[E], values: Mapping[str, Any], where: str = "") -> E:
    """pydantic's complaint becomes one plain line."""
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

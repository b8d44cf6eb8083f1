"""The base of catalog entries, whose values are read as forgivingly as a scenario's."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from llmplan.engine.inputs import kinds


def read_as(kind: kinds.Kind) -> Any:
    return BeforeValidator(lambda value: None if value is None else kind.parse(value))


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


Positive = Annotated[float, read_as(kinds.number(0.01, 1e7))]
Size = Annotated[int, read_as(kinds.count(1, 10**8))]
SizeOrZero = Annotated[int, read_as(kinds.count(0, 10**9))]
Flag = Annotated[bool, read_as(kinds.FLAG)]
Text = Annotated[str, read_as(kinds.text(2000))]

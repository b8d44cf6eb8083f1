"""One key varied, with the rest held."""

import re
from typing import NamedTuple

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.inputs.scenario import known_key, parse_value

MOST_VALUES = 200


class Sweep(NamedTuple):
    key: str
    values: tuple[object, ...]


def read_sweep(text: str) -> Sweep:
    """`gpus=64,128,256`. Where the values have commas of their own, semicolons separate them."""
    name, _, listed = text.partition("=")
    key = known_key(name)
    typed = [value.strip() for value in listed.split(";" if ";" in listed else ",") if value.strip()]
    if not 1 <= len(typed) <= MOST_VALUES:
        raise InputError(
            f"a sweep wants a key and 1 to {MOST_VALUES} values, such as gpus=64,128,256; not {quoted(text)}"
        )
    if any(re.match("0[0-9]{2}", value) for value in typed):
        raise InputError("commas separate the values, so write 1024, not 1,024; or separate them with ;", key)
    return Sweep(key, tuple(parse_value(key, value) for value in typed))

"""The frameworks' rows, from frameworks.toml."""

import tomllib
from typing import Any

from llmplan.catalogs.text import data_text
from llmplan.engine.facts.frameworks import Framework


def _traits(table: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, tuple(value) if isinstance(value, list) else value) for name, value in table.items())


def builtin_frameworks() -> dict[str, Framework]:
    document = tomllib.loads(data_text("frameworks.toml"))
    everyones = document.pop("before")
    frameworks = {}
    for name, row in document.items():
        tables = [*row.pop("before", {}).items(), *everyones.items()]
        earlier = sorted(((int(year), _traits(table)) for year, table in tables), key=lambda pair: -pair[0])
        frameworks[name] = Framework(name, earlier=tuple(earlier), **dict(_traits(row)))
    return frameworks

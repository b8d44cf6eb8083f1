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
    frameworks: dict[str, Framework] = {}
    for name, row in document.items():
        base = frameworks.get(row.get("based_on", ""), Framework(name))
        tables = [*everyones.items(), *row.pop("before", {}).items()]
        own_earlier = [(int(year), _traits(table)) for year, table in tables]
        earlier = sorted([*base.earlier, *own_earlier], key=lambda pair: -pair[0])
        frameworks[name] = base._replace(name=name, earlier=tuple(earlier), **dict(_traits(row)))
    return frameworks

"""Finds the trainers' folders. Nothing lists them, and each file in one is imported only when it is needed."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

_PACKAGE = "llmplan.catalogs.trainers"


def trainers_files(name: str) -> Iterator[Path]:
    for root in import_module(_PACKAGE).__path__:
        yield from (folder / name for folder in sorted(Path(root).iterdir()) if (folder / name).is_file())


def part_of(trainer: str, module: str, name: str) -> Any:
    return getattr(import_module(f"{_PACKAGE}.{trainer}.{module}"), name)


@cache
def parts_of_all(module: str, name: str) -> tuple[Any, ...]:
    """What each trainer that has this module lists under this name."""
    return tuple(each for path in trainers_files(f"{module}.py") for each in part_of(path.parent.name, module, name))

"""A data file of ours, parsed one table at a time, so that its length costs nothing at start-up."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any


class Sections(Mapping[str, dict[str, Any]]):
    """The tables under `prefix`, by name. Each has one header line, and writes its own tables with dotted keys."""

    def __init__(self, text: str, prefix: str = "") -> None:
        _, *parts = re.split(rf'(?m)^\[{re.escape(prefix)}"?([^"\]]+)"?\]\n', text)
        self._texts = dict(zip(parts[::2], parts[1::2], strict=True))

    def __getitem__(self, name: str) -> dict[str, Any]:
        return tomllib.loads(self._texts[name])

    def __contains__(self, name: object) -> bool:
        return name in self._texts

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)

    def opening(self, name: str, before: str) -> dict[str, Any]:
        """Only the keys of a table that come before this one."""
        return tomllib.loads(self._texts[name].partition(f"\n{before} = ")[0])

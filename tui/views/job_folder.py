"""A job's folder that has been written, and the way from there to a run."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from llmplan.tui.views.blocks import Block, Heading, ShellLine, aside, bullets


def written_view(folder: Path, names: Iterable[str], to_fill: Sequence[str], commands: Sequence[str]) -> list[Block]:
    return [
        Heading(f"Wrote {folder}"),
        aside("  ".join(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))),
        *([Heading("First, supply what only you can"), *bullets(to_fill)] if to_fill else []),
        Heading("To start it"),
        *map(ShellLine, commands),
    ]

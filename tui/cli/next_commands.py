"""The commands that an answer leads to."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from llmplan.tui.cli.output import line_count
from llmplan.tui.views.blocks import Block, Heading, ShellLine

_MOST_LINES_EACH = 2


class NextCommand(NamedTuple):
    name: str
    options: str  # what follows the scenario
    about: str

    def line(self, scenario: str) -> ShellLine:
        return ShellLine(" ".join(filter(None, ("llmplan", self.name, scenario, self.options))), self.about)


WRITE_JOB = NextCommand("export job", "--out job", "a folder that trains")


def next_view(commands: Sequence[NextCommand], scenario_words: Sequence[str]) -> list[Block]:
    """Where the scenario's own arguments would crowd out the answer, being repeated, dots stand for them."""
    lines: list[Block] = [each.line(shlex.join(scenario_words)) for each in commands]
    if len(commands) > 1 and line_count(lines) > _MOST_LINES_EACH * len(lines):
        lines = [each.line("…") for each in commands]
    return [Heading("Next"), *lines]

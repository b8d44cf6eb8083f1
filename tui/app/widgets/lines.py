"""The base of every widget: lines of text that repaint only the cells that changed."""

from collections.abc import Sequence
from functools import cache

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from llmplan.tui.render.spans import clipped, width_of
from llmplan.tui.render.styles import STYLES, as_ascii
from llmplan.tui.views.blocks import Span


@cache
def _style(name: str) -> Style:
    return Style.parse("default on default") + Style.parse(STYLES[name])


def dimmed(line: Sequence[Span]) -> list[Span]:
    return [Span(span.text, "dim") for span in line]


def _changed_cells(old: Sequence[Span], new: Sequence[Span]) -> tuple[int, int]:
    start = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    old_width, new_width = width_of(old), width_of(new)
    same_end = 0
    while (
        old_width == new_width
        and same_end < min(len(old), len(new)) - start
        and old[-1 - same_end] == new[-1 - same_end]
    ):
        same_end += 1
    return width_of(new[:start]), max(old_width, new_width) - width_of(new[len(new) - same_end :])


class Lines(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._given: Sequence[Sequence[Span]] = ()
        self._lines: list[list[Span]] = []
        self._width = 0

    def show(self, lines: Sequence[Sequence[Span]], width: int) -> None:
        given, old, is_same_width = self._given, self._lines, width == self._width
        self._lines = [
            old[y] if is_same_width and y < len(given) and line == given[y] else clipped(line, width)
            for y, line in enumerate(lines)
        ]
        self._given, self._width = lines, width
        regions = []
        for y in range(max(len(old), len(lines))):
            before, after = (each[y] if y < len(each) else [] for each in (old, self._lines))
            if before != after:
                start, end = _changed_cells(before, after)
                regions.append(Region(start, y, max(1, end - start), 1))
        if regions:
            self.refresh(*regions)

    def render_line(self, y: int) -> Strip:
        is_ascii = self.app.has_class("ascii")
        spans = self._lines[y] if y < len(self._lines) else []
        segments = [Segment(as_ascii(text) if is_ascii else text, _style(style)) for text, style in spans]
        return Strip(segments).simplify().adjust_cell_length(self.size.width, _style(""))

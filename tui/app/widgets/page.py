"""The results: a view's blocks, with a cursor on the rows that do something."""

import math
from collections.abc import Sequence

from llmplan.tui.app.widgets.lines import Lines, dimmed
from llmplan.tui.render.lines import Line, lines_of
from llmplan.tui.render.spans import clipped, width_of
from llmplan.tui.views.blocks import OLD_ANSWER, Action, Block, Span


class Scroller:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.top, self.height = 0, 1
        self.cursor: int | None = None

    def _stops(self) -> list[int]:
        """Rows in view that do something."""
        return [at for at in range(self.top, min(self.top + self.height, len(self.lines))) if self.lines[at].action]

    def settle(self) -> None:
        self.top = max(0, min(self.top, len(self.lines) - self.height))
        if self.cursor not in (stops := self._stops()):
            self.cursor = min(stops, key=lambda at: abs(at - (self.cursor or 0)), default=None)

    def _step(self, direction: int) -> None:
        """To the next row that does something, scrolling a little at a time so that no text is jumped over."""
        for scroll in (0, 1, 1, 1):
            self.top = max(0, min(self.top + scroll * direction, len(self.lines) - self.height))
            ahead = [at for at in self._stops() if self.cursor is None or (at - self.cursor) * direction > 0]
            if ahead:
                self.cursor = ahead[0 if direction > 0 else -1]
                return

    def handle(self, key: str) -> bool:
        jumps = {
            "pageup": 1 - self.height,
            "pagedown": self.height - 1,
            "space": self.height - 1,
            "home": -len(self.lines),
            "end": len(self.lines),
        }
        if key in ("up", "down"):
            self._step(1 if key == "down" else -1)
        elif key in jumps:
            self.top += jumps[key]
        else:
            return False
        self.settle()
        return True

    def _thumb(self) -> range:
        """The rows of the scroll bar that stand for the lines in view."""
        total = len(self.lines)
        return range(self.top * self.height // total, math.ceil((self.top + self.height) * self.height / total))

    def visible(self, width: int, *, has_cursor: bool) -> list[Sequence[Span]]:
        """With a scroll bar in the last column, when there is more than fits."""
        shown: list[Sequence[Span]] = []
        total = len(self.lines)
        for y, line in enumerate(self.lines[self.top : self.top + self.height]):
            spans = line.spans
            if has_cursor and self.top + y == self.cursor:
                spans = [
                    Span(spans[0].text[:1] + "▶", "accent"),
                    *(Span(span.text, "cursor") for span in spans[1:]),
                ]
            if total > self.height:
                spans = clipped(spans, width - 1)
                spans += [Span(" " * (width - 1 - width_of(spans))), Span("█" if y in self._thumb() else "│", "dim")]
            shown.append(spans)
        return shown


class Page(Lines):
    def __init__(self) -> None:
        super().__init__("page")
        self.scroller = Scroller()
        self._laid_out: tuple[Sequence[Block], int] = ((), 0)

    def clear(self) -> None:
        self.scroller, self._laid_out = Scroller(), ((), 0)

    @property
    def action(self) -> Action | None:
        cursor = self.scroller.cursor
        return None if cursor is None else self.scroller.lines[cursor].action

    @property
    def hotkeys(self) -> list[str]:
        return [line.hotkey for line in self.scroller.lines if line.hotkey]

    def action_for(self, hotkey: str) -> Action | None:
        return next((line.action for line in self.scroller.lines if line.hotkey == hotkey), None)

    def lay_out(self, blocks: Sequence[Block], size: Sequence[int]) -> None:
        if blocks is not self._laid_out[0] or size[0] != self._laid_out[1]:
            self._laid_out = blocks, size[0]
            self.scroller.lines = lines_of(blocks, size[0] - 2)
        self.scroller.height = size[1]
        self.scroller.settle()

    def draw(self, *, is_active: bool, is_stale: bool) -> None:
        width = self._laid_out[1]
        lines = self.scroller.visible(width, has_cursor=is_active)
        if is_stale and lines:  # over the top line, so that nothing moves and no scrolling hides it
            label = Span(f"{OLD_ANSWER}what follows is for the earlier inputs.", "warn")
            lines = [[label], *map(dimmed, lines[1:])]
        self.show(lines, width)

"""The frame that shows a dialog, below the headline so that the answer stays in view."""

from llmplan.tui.app.dialogs import Dialog
from llmplan.tui.app.widgets.lines import Lines
from llmplan.tui.render.spans import clipped, width_of, wrapped
from llmplan.tui.views.blocks import Span

_WIDEST = 100


class Overlay(Lines):
    def __init__(self) -> None:
        super().__init__("overlay")
        self._placed = (0, 0, 0, 0)

    def draw(self, dialog: Dialog | None, top: int, room: tuple[int, int]) -> None:
        if self.display != (dialog is not None):
            self.display = dialog is not None
        if dialog is None:
            return
        width = max(12, min(_WIDEST, room[0]))
        inner = width - 4

        def edge(left: str, text: str, right: str) -> list[Span]:
            label = clipped([Span(f" {text} ", "bold")], inner)
            return [
                Span(left + "─", "cyan"),
                *label,
                Span("─" * (width - 3 - width_of(label)) + right, "cyan"),
            ]

        last_word = Span(dialog.error, "bad") if dialog.error else Span(dialog.remark, "dim")
        below = wrapped([last_word], inner)[:3] if last_word.text else []
        body = [clipped(line, inner) for line in (*dialog.lines(inner, max(2, room[1] - 2 - len(below))), *below)]
        framed = [
            [Span("│ ", "cyan"), *line, Span(" " * (inner - width_of(line))), Span(" │", "cyan")] for line in body
        ]
        place = (max(0, (room[0] - width) // 2), top, width, len(body) + 2)
        if place != self._placed:
            self._placed, self.styles.offset = place, place[:2]
            self.styles.width, self.styles.height = place[2:]
        self.show([edge("┌", dialog.title, "┐"), *framed, edge("└", dialog.hints, "┘")], width)

"""One line of editable text.

Textual's Input takes characters and editing keys by different routes, so keys that arrive in a burst, as
they do over SSH, can be applied out of order. This is driven in order, by whoever holds it.
"""

import re

from rich.cells import cell_len

from llmplan.engine.formatting import printable
from llmplan.tui.views.blocks import Span

MAX_CHARS = 25_000
_LONGEST_WORD = 200  # that Ctrl+W looks back over


class Editor:
    def __init__(self, text: str = "", *, selected: bool = True) -> None:
        self.text, self.cursor = text, len(text)
        self.is_selected = selected and bool(text)  # typing then replaces it all

    def _replace(self, start: int, end: int, new: str = "") -> None:
        if self.is_selected:
            start, end = 0, len(self.text)
        self.text = (self.text[:start] + new + self.text[end:])[:MAX_CHARS]
        self.cursor = min(start + len(new), len(self.text))

    def handle(self, key: str, typed: str) -> bool:
        """Whether the key was one for editing."""
        at, end = self.cursor, len(self.text)
        behind = self.text[:at][-_LONGEST_WORD:]
        word_start = at - len(behind) + len(re.sub(r"[^\s/]*[\s/]*$", "", behind, count=1))
        moves = {"left": at - 1, "right": at + 1, "home": 0, "ctrl+a": 0, "end": end, "ctrl+e": end}
        cuts = {
            "backspace": (max(0, at - 1), at),
            "delete": (at, at + 1),
            "ctrl+u": (0, at),
            "ctrl+k": (at, end),
            "ctrl+w": (word_start, at),
        }
        if typed:
            self._replace(at, at, typed)
        elif key in moves:
            self.cursor = min(max(moves[key], 0), end)
        elif key in cuts:
            self._replace(*cuts[key])
        else:
            return False
        self.is_selected = False
        return True

    def spans(self, width: int, placeholder: str = "") -> list[Span]:
        """The part around the cursor that fits."""
        if not self.text:
            return [Span(placeholder[:1] or " ", "cursor"), Span(placeholder[1:], "dim")]
        before = printable(self.text[: self.cursor][-width:])
        after = printable(self.text[self.cursor :][:width])
        while before and cell_len(before) > width - 2:
            before = before[1:]
        if self.is_selected:
            return [Span(before, "cursor")]
        return [Span(before, "bold"), Span(after[:1] or " ", "cursor"), Span(after[1:], "bold")]

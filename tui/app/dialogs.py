"""Dialogs. Each takes keys and gives lines; one widget shows whichever is open."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from llmplan.engine.inputs.names import folded, looks_like_size
from llmplan.tui.app.editor import Editor
from llmplan.tui.app.widgets.page import Scroller
from llmplan.tui.render.lines import lines_of
from llmplan.tui.render.spans import padded, wrapped
from llmplan.tui.views.blocks import Block, Span

Drawn = Sequence[Sequence[Span]]
# What to do as the dialog closes. It may open another, or raise InputError to keep this one open.
Outcome = Callable[[], object]


class Dialog:
    title = ""
    hints = "Esc close"
    error = ""

    def handle(self, key: str, typed: str) -> Outcome | None:
        raise NotImplementedError

    def lines(self, width: int, most_height: int) -> Drawn:
        raise NotImplementedError


class Option(NamedTuple):
    label: str
    detail: str
    choose: Outcome


class Picker(Dialog):
    """A list that typing filters. `other` offers the typed text itself, as a path or a size."""

    hints = "Type to filter  ↑↓ move  Enter choose  Esc close"

    def __init__(
        self, title: str, options: Callable[[], Sequence[Option]], *, text: str = "", start: str = "",
        other: Callable[[str], Sequence[Option]] = lambda text: (),
        empty: Callable[[], str] = lambda: "Nothing matches.",
    ) -> None:  # fmt: skip
        self.title, self.options, self.other, self.empty = title, options, other, empty
        self.editor = Editor(text, selected=False)
        self.index = next((at for at, option in enumerate(self._matches()) if option.label == start), 0)

    def _matches(self) -> list[Option]:
        text = self.editor.text.strip()
        words, whole = [folded(word) for word in text.split()], folded(text)
        matches = [
            option for option in self.options() if all(word in folded(option.label + option.detail) for word in words)
        ]
        if whole:
            matches.sort(
                key=lambda o: (
                    folded(o.label) != whole,
                    not folded(o.label).startswith(whole),
                    whole not in folded(o.label),
                )
            )
        others = list(self.other(text)) if text else []
        is_path_or_size = "/" in text or looks_like_size(text)
        return others + matches if is_path_or_size else matches + others

    def handle(self, key: str, typed: str) -> Outcome | None:
        matches = self._matches()
        moves = {"up": -1, "shift+tab": -1, "down": 1, "tab": 1, "pageup": -10, "pagedown": 10}
        if key == "enter" and matches:
            return matches[min(self.index, len(matches) - 1)].choose
        if key in moves:
            self.index = max(0, min(self.index + moves[key], len(matches) - 1))
        elif not (typed == "/" and not self.editor.text and not self.other("/")) and self.editor.handle(key, typed):
            self.index = 0
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        matches = self._matches()
        rows = max(1, min(most_height - 1, max(3, len(self.options()))))
        top = max(0, min(self.index - rows // 2, len(matches) - rows))
        label_width = min(max((len(option.label) for option in matches), default=0), 2 * width // 3)
        lines: list[Sequence[Span]] = [[Span("Filter: ", "dim"), *self.editor.spans(width - 8)]]
        for at, option in enumerate(matches[top : top + rows], top):
            is_here = at == self.index
            label = Span(padded(option.label, label_width), "cursor" if is_here else "")
            lines.append([Span("▶ " if is_here else "  ", "accent"), label, Span(f"  {option.detail}", "dim")])
        lines += [] if matches else wrapped([Span(self.empty(), "dim")], width)
        return lines + [[]] * (rows + 1 - len(lines))


class Prompt(Dialog):
    hints = "Enter accept  Esc cancel"

    def __init__(self, title: str, about: str, accept: Callable[[str], object], text: str = "") -> None:
        self.title, self.about, self.accept, self.editor = title, about, accept, Editor(text)

    def handle(self, key: str, typed: str) -> Outcome | None:
        if key == "enter" and (text := self.editor.text.strip()):
            return lambda: self.accept(text)
        self.editor.handle(key, typed)
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        return [*wrapped([Span(self.about)], width), [Span("▶ ", "accent"), *self.editor.spans(width - 2)]]


class Viewer(Dialog):
    """Blocks to read, with keys that act: each is given as its label and its outcome."""

    def __init__(
        self, title: str, blocks: Sequence[Block], actions: Mapping[str, tuple[str, Outcome]] | None = None
    ) -> None:
        self.title, self.blocks, self.actions, self.scroller = title, blocks, actions or {}, Scroller()
        self._width = 0

    def handle(self, key: str, typed: str) -> Outcome | None:
        if (pressed := typed.lower() or key) in self.actions:
            return self.actions[pressed][1]
        if key == "enter" and not self.actions:
            return lambda: None
        self.scroller.handle(key)
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        if width != self._width:
            self.scroller.lines, self._width = lines_of(self.blocks, width - 2), width
        self.scroller.height = min(most_height, len(self.scroller.lines))
        self.scroller.settle()
        offered = [
            f"{key.capitalize() if len(key) > 1 else key} {label}" for key, (label, _) in self.actions.items() if label
        ]
        self.hints = "  ".join([*offered, *["↑↓ scroll"] * (len(self.scroller.lines) > most_height), "Esc back"])
        return self.scroller.visible(width, has_cursor=False)

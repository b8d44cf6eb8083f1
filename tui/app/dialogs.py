"""Dialogs. Each takes keys and gives lines; one widget shows whichever is open."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from llmplan.engine.inputs.names import folded, looks_like_size
from llmplan.tui.app.editor import Editor
from llmplan.tui.app.widgets.page import Scroller
from llmplan.tui.files.paths import completions
from llmplan.tui.render.lines import lines_of
from llmplan.tui.render.spans import padded, wrapped
from llmplan.tui.views.blocks import Block, Span

Drawn = Sequence[Sequence[Span]]
# What to do as the dialog closes. It may open another, or raise InputError to keep this one open.
Outcome = Callable[[], object]

LIST_MOVES = {"up": -1, "shift+tab": -1, "down": 1, "tab": 1, "pageup": -10, "pagedown": 10}
_MOST_COMPLETIONS_SHOWN = 60


def list_line(label: Span, label_width: int, detail: str, *, is_here: bool) -> list[Span]:
    return [
        Span("▶ " if is_here else "  ", "accent"),
        Span(padded(label.text, label_width), "cursor" if is_here else label.style),
        Span(f"  {detail}", "dim"),
    ]


class Dialog:
    title = ""
    hints = "Esc close"
    error = ""
    remark = ""  # until the next key, as the error is

    def handle(self, key: str, typed: str) -> Outcome | None:
        raise NotImplementedError

    def lines(self, width: int, most_height: int) -> Drawn:
        raise NotImplementedError


class _Typed(Dialog):
    editor: Editor

    def _complete_path(self) -> bool:
        """As far as it is certain, and then the choices are shown. False if no file starts so."""
        if not (found := completions(self.editor.text.lstrip())):
            return False
        self.editor = Editor(os.path.commonprefix(found), selected=False)  # noqa: RUF071 (part of a name is meant)
        if len(found) > 1:
            folder_length = self.editor.text.rfind("/") + 1
            self.remark = "  ".join(path[folder_length:] for path in found[:_MOST_COMPLETIONS_SHOWN])
        return True


class Option(NamedTuple):
    label: str
    detail: str
    choose: Outcome
    aliases: tuple[str, ...] = ()  # that rank it as its label does


def _distance(label: str, typed: str) -> tuple[bool, bool, bool]:
    """The label that is the text comes first, then those that start with it, then those that hold it."""
    return label != typed, not label.startswith(typed), typed not in label


class Picker(_Typed):
    """A list that typing filters. `other` offers the typed text itself, as a path or a size, and Tab completes it."""

    hints = "Type to filter  ↑↓ move  Enter choose  Esc close"

    def __init__(
        self, title: str, options: Callable[[], Sequence[Option]], *, text: str = "", start: str = "",
        other: Callable[[str], Sequence[Option]] = lambda text: (),
        empty: Callable[[], str] = lambda: "Nothing matches.",
    ) -> None:  # fmt: skip
        self.title, self.options, self.other, self.empty = title, options, other, empty
        self.editor = Editor(text, selected=False)
        self._takes_paths = bool(other("/"))
        if self._takes_paths:
            self.hints = self.hints.replace("Enter", "Tab complete a path  Enter")
        self.index = next((at for at, option in enumerate(self._matches()) if option.label == start), 0)

    def _matches(self) -> list[Option]:
        text = self.editor.text.strip()
        words, whole = [folded(word) for word in text.split()], folded(text)
        matches = [
            option for option in self.options() if all(word in folded(option.label + option.detail) for word in words)
        ]
        if whole:
            matches.sort(
                key=lambda option: min(_distance(folded(name), whole) for name in (option.label, *option.aliases))
            )
        others = list(self.other(text)) if text else []
        is_path_or_size = "/" in text or looks_like_size(text)
        return others + matches if is_path_or_size else matches + others

    def handle(self, key: str, typed: str) -> Outcome | None:
        matches = self._matches()
        is_idle_slash = typed == "/" and not self.editor.text and not self._takes_paths  # a habit from other lists
        if key == "enter" and matches:
            return matches[min(self.index, len(matches) - 1)].choose
        if key == "tab" and self._takes_paths and self.editor.text and self._complete_path():
            self.index = 0
        elif key in LIST_MOVES:
            self.index = max(0, min(self.index + LIST_MOVES[key], len(matches) - 1))
        elif not is_idle_slash and self.editor.handle(key, typed):
            self.index = 0
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        matches = self._matches()
        rows = max(1, min(most_height - 1, max(3, len(self.options()))))
        top = max(0, min(self.index - rows // 2, len(matches) - rows))
        label_width = min(max((len(option.label) for option in matches), default=0), 2 * width // 3)
        lines: list[Sequence[Span]] = [[Span("Filter: ", "dim"), *self.editor.spans(width - 8)]]
        for at, option in enumerate(matches[top : top + rows], top):
            lines.append(list_line(Span(option.label), label_width, option.detail, is_here=at == self.index))
        if not matches:
            lines += wrapped([Span(self.empty(), "dim")], width)
        return lines + [[]] * (rows + 1 - len(lines))


class Prompt(_Typed):
    hints = "Enter accept  Esc cancel"

    def __init__(
        self, title: str, about: str, accept: Callable[[str], object], text: str = "", *, is_path: bool = False
    ) -> None:
        self.title, self.about, self.accept, self.editor = title, about, accept, Editor(text)
        self._is_path = is_path
        if is_path:
            self.hints = f"Tab complete  {self.hints}"

    def handle(self, key: str, typed: str) -> Outcome | None:
        if key == "enter" and (text := self.editor.text.strip()):
            return lambda: self.accept(text)
        if key == "tab" and self._is_path:
            self._complete_path()
        else:
            self.editor.handle(key, typed)
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        return [*wrapped([Span(self.about)], width), [Span("▶ ", "accent"), *self.editor.spans(width - 2)]]


class Waiting(Dialog):
    """Shown while a thread works, which stops when it finds this closed."""

    hints = "Esc stop"

    def __init__(self, title: str, text: str) -> None:
        self.title, self.text = title, text
        self.typed_ahead: list[tuple[str, str]] = []  # for whatever follows, so that a burst of keys loses none

    def show(self, text: str) -> None:
        self.text = text

    def handle(self, key: str, typed: str) -> Outcome | None:
        self.typed_ahead.append((key, typed))
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        return [[Span(self.text, "accent")]]


class Viewer(Dialog):
    """Blocks to read, with keys that act: each is given as its label and its outcome."""

    def __init__(
        self, title: str, blocks: Sequence[Block], actions: Mapping[str, tuple[str, Outcome]] | None = None
    ) -> None:
        self.title, self.blocks, self.actions = title, blocks, actions or {}
        self.scroller = Scroller()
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
        if len(self.scroller.lines) > most_height:
            offered.append("↑↓ scroll")
        self.hints = "  ".join([*offered, "Esc back"])
        return self.scroller.visible(width, has_cursor=False)

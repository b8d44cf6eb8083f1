"""The input panels: a field for each scenario key, folded away until it is wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.inputs.keys import KEYS, PANELS, Keys, keys_in
from llmplan.engine.inputs.stages import NOT_INHERITED
from llmplan.engine.jobs.layout import Layout
from llmplan.tui.app.document import Document
from llmplan.tui.app.editor import Editor
from llmplan.tui.app.widgets.lines import Lines
from llmplan.tui.render.spans import clipped, width_of, wrapped
from llmplan.tui.views.blocks import Span
from llmplan.tui.views.fields import applies, value_in_use

ALWAYS_OPEN = PANELS[:3]
OWN_MARK, SHARED_MARK = "•", "="
_LABEL_WIDTH = 19
_KEYS_OF = {panel: keys_in(panel) for panel in PANELS}


class FormRow(NamedTuple):
    panel: str
    key: str | None = None  # None for the panel's own row


def _default_text(document: Document, key: str, layout: Layout | None) -> str:
    if document.edits_shared and key in NOT_INHERITED:
        return "–"
    if key == "after" and document.edited:
        return document.sheets.name(document.edited - 1)
    in_use = value_in_use(document.job, key, layout)
    is_derived = bool(in_use) and Keys.model_fields[key].default is None  # from the open stage's other keys
    is_derived &= key not in ("model", "gpu")  # whose defaults are the catalog's
    return "by stage" if document.edits_shared and (is_derived or document.overriders(key)) else in_use or "–"


def _whose_mark(document: Document, key: str) -> str:
    if document.is_own(key):
        return OWN_MARK
    is_shared = document.stage is not None and (document.inherited(key) or key in document.texts)
    return SHARED_MARK if is_shared else " "


def _rule(title: str, width: int) -> list[Span]:
    return [Span(title, "bold"), Span(" " + "─" * (width - len(title) - 1), "dim")]


class Form(Lines):
    def __init__(self) -> None:
        super().__init__("form")
        self.cursor = FormRow("Model", "model")
        self.editor = Editor()
        self._unfolded = set(ALWAYS_OPEN)
        self._top = 0

    def entries(self, document: Document) -> list[FormRow]:
        """A folded panel still shows the keys that are set, so no input is ever hidden."""
        entries = []
        at_fault = document.problem.key if document.problem else None
        unfolded = self._unfolded | ({"Objective"} if not document.job.objective.kind.is_plain else set())
        is_set = {*document.texts, *filter(document.inherited, document.sheets.shared)}
        for panel, keys in _KEYS_OF.items():
            is_wanted = document.stage is not None or self.cursor.panel == panel or not is_set.isdisjoint(keys)
            if panel == "Schedule" and not is_wanted:
                continue
            if panel not in ALWAYS_OPEN:
                entries.append(FormRow(panel))
            shown = (
                key
                for key in keys
                if (panel in unfolded and applies(document.job, key))
                or key in is_set
                or key in (self.cursor.key, at_fault)
            )
            entries += [FormRow(panel, key) for key in shown]
        return entries

    def load(self, document: Document) -> None:
        """Starts editing the field at the cursor afresh."""
        document.end_typing()
        self.editor = Editor(document.texts.get(self.cursor.key or "", ""))

    def move(self, document: Document, rows: int) -> None:
        entries = self.entries(document)
        self.cursor = entries[(entries.index(self.cursor) + rows) % len(entries)]
        self.load(document)

    def go_to(self, document: Document, key: str) -> None:
        self.cursor = FormRow(KEYS[key].panel, key)
        self._unfolded.add(self.cursor.panel)
        self.load(document)

    def toggle_panel(self) -> None:
        self._unfolded ^= {self.cursor.panel}

    def _entry_line(
        self, entry: FormRow, document: Document, layout: Layout | None, width: int, is_active: bool
    ) -> list[Span]:
        is_here = is_active and entry == self.cursor
        mark = Span("▶ " if is_here else "  ", "accent")
        if entry.key is None:
            title = f"{'▾' if entry.panel in self._unfolded else '▸'} {entry.panel}"
            return [mark, Span(title, "cursor" if is_here else "bold")]
        key = entry.key
        is_wrong = document.problem is not None and document.problem.key == key
        usual_style = "accent" if is_here else ""
        label = Span((KEYS[key].label or key).ljust(_LABEL_WIDTH - 1) + " ", "bad" if is_wrong else usual_style)
        texts, inherited = document.texts, document.inherited(key)
        whose = _whose_mark(document, key)
        mark = Span("! ", "bad") if is_wrong and not is_here else Span(mark.text[0] + whose, "accent")
        if key in texts and not is_here:
            return [mark, label, Span(texts[key][:width], "bold")]
        default = "" if key in texts else inherited[:width] or _default_text(document, key, layout)
        room = width - width_of([mark, label])
        style = "" if inherited else "dim"
        return [mark, label, *(self.editor.spans(room, default) if is_here else [Span(default, style)])]

    def _column(
        self, document: Document, layout: Layout | None, width: int, height: int, is_active: bool
    ) -> list[list[Span]]:
        lines: list[list[Span]] = []
        first = last = 0
        for entry in self.entries(document):
            if entry.panel in ALWAYS_OPEN and entry.key == _KEYS_OF[entry.panel][0]:
                lines.append(_rule(entry.panel, width))
            elif entry == FormRow(PANELS[len(ALWAYS_OPEN)]):
                lines.append(_rule("More", width))
            start = len(lines)
            lines.append(self._entry_line(entry, document, layout, width, is_active))
            if document.problem and entry.key and document.problem.key == entry.key:
                lines += [
                    [Span("  "), *line] for line in wrapped([Span(document.problem.reason, "warn")], width - 2)[:4]
                ]
            if entry == self.cursor:
                first, last = start, len(lines)
        self._top = max(0, min(max(self._top, last + 1 - height), first - 1, len(lines) - height))
        return lines[self._top : self._top + height]

    def _grid(
        self, document: Document, layout: Layout | None, width: int, height: int, is_active: bool
    ) -> list[list[Span]]:
        """Two columns, for a terminal too narrow to have the results alongside."""
        entries, half = self.entries(document), (width - 2) // 2
        start = entries.index(self.cursor) // (2 * height) * 2 * height
        cells = [
            clipped(self._entry_line(entry, document, layout, half, is_active), half)
            for entry in entries[start : start + 2 * height]
        ]
        cells += [[]] * (2 * height - len(cells))
        lines = []
        for left, right in zip(cells[:height], cells[height:], strict=True):
            lines.append([Span("│", "dim"), *left, Span(" " * (half - width_of(left))), Span("│", "dim"), *right])
        return lines

    def draw(
        self,
        document: Document,
        layout: Layout | None,
        size: Sequence[int],
        *,
        is_active: bool,
        is_grid: bool,
    ) -> None:
        arrange = self._grid if is_grid else self._column
        self.show(arrange(document, layout, size[0], size[1], is_active), size[0])

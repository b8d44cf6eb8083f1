"""The input panels: a field for each scenario key, folded away until it is wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.inputs.keys import KEYS, PANELS, Keys, keys_in
from llmplan.engine.inputs.stages import NOT_INHERITED
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.tui.app.document import Document
from llmplan.tui.app.editor import Editor
from llmplan.tui.app.widgets.lines import Lines
from llmplan.tui.render.spans import clipped, width_of, wrapped
from llmplan.tui.views.blocks import Span
from llmplan.tui.views.fields import applies, value_in_use

# What matters to each kind of job. They agree in their first rows, so that none moves as it is typed in.
_OF_PRETRAINING = "model method examples tokens gpu gpus seq_len tokens_per_param objective params mfu"
_OF_FINE_TUNING = "model method examples tokens_per_example gpu gpus seq_len epochs objective dataset"
_OF_ROLLOUTS = "model method examples steps gpu gpus response_tokens prompts_per_step objective samples_per_prompt"
_MOST_SHOWN_WHEN_FOLDED = 6  # of the keys that a file set
OWN_MARK, SHARED_MARK = "•", "="
_LABEL_WIDTH = 19
_KEYS_OF = {panel: keys_in(panel) for panel in PANELS}


class FormRow(NamedTuple):
    panel: str
    key: str | None = None  # None for the panel's own row


def _leading_keys(job: Job) -> list[str]:
    keys = (
        _OF_PRETRAINING if job.scenario.is_pretraining else _OF_ROLLOUTS if job.scenario.generates else _OF_FINE_TUNING
    )
    return keys.split() + ["teacher"] * ("teacher" in job.objective.kind.keys)


def _keys_set(document: Document) -> set[str]:
    return {*document.texts, *filter(document.inherited, document.sheets.shared)}


def _shown_when_folded(document: Document, leading: Sequence[str]) -> set[str]:
    """Whatever was typed since the file was opened, and the file's own keys if they are few."""
    is_set = _keys_set(document).difference(leading)
    if document.stage is not None:
        return is_set
    typed = {key for key in is_set if document.texts[key] != document.untouched.shared.get(key)}
    return is_set if len(is_set - typed) <= _MOST_SHOWN_WHEN_FOLDED else typed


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
        self._unfolded: set[str] = set()
        self._top = 0

    def entries(self, document: Document) -> list[FormRow]:
        leading, is_set = _leading_keys(document.job), _keys_set(document)
        entries = [FormRow(KEYS[key].panel, key) for key in leading]
        at_fault = document.problem.key if document.problem else None
        always = {*_shown_when_folded(document, leading), self.cursor.key, at_fault}
        for panel, keys in _KEYS_OF.items():
            others = [key for key in keys if key not in leading]
            is_open = panel in self._unfolded
            shown = [
                key for key in others if key in always or (is_open and (key in is_set or applies(document.job, key)))
            ]
            is_wanted = shown or self.cursor == FormRow(panel) or not is_set.isdisjoint(others)
            if is_wanted or (others and (panel != "Schedule" or document.stage is not None)):
                entries += [FormRow(panel), *(FormRow(panel, key) for key in shown)]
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
        if key not in _leading_keys(document.job):
            self._unfolded.add(self.cursor.panel)
        self.load(document)

    def toggle_panel(self) -> None:
        self._unfolded ^= {self.cursor.panel}

    def _folded_text(self, entry: FormRow, document: Document) -> str:
        leading = _leading_keys(document.job)
        hidden = _keys_set(document).intersection(_KEYS_OF[entry.panel]).difference(leading)
        if not hidden or entry.panel in self._unfolded:
            return ""
        count = len(hidden - _shown_when_folded(document, leading))
        return f"  {count} set" if count else ""

    def _entry_line(
        self, entry: FormRow, document: Document, layout: Layout | None, width: int, is_active: bool
    ) -> list[Span]:
        is_here = is_active and entry == self.cursor
        mark = Span("▶ " if is_here else "  ", "accent")
        if entry.key is None:
            title = f"{'▾' if entry.panel in self._unfolded else '▸'} {entry.panel}"
            return [mark, Span(title, "cursor" if is_here else "bold"), Span(self._folded_text(entry, document), "dim")]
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
        lines, leading = [_rule("The job", width)], len(_leading_keys(document.job))
        first = last = 0
        for number, entry in enumerate(self.entries(document)):
            if number == leading:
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

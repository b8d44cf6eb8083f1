"""What the bars say of a programme: its total, which stage is open, and whose the key at the cursor is."""

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.stages import NOT_INHERITED, OF_THE_WHOLE
from llmplan.tui.app.document import Document
from llmplan.tui.app.totals import Totals
from llmplan.tui.app.widgets.form import OWN_MARK, SHARED_MARK
from llmplan.tui.app.widgets.lines import dimmed
from llmplan.tui.render.spans import width_of
from llmplan.tui.views.blocks import OLD_ANSWER, Span
from llmplan.tui.views.schedule import cost_text, difference_text, short_name, time_text

_DOT = Span(" · ", "dim")


def _fitted(required: list[Span], optional: list[list[Span]], width: int) -> list[Span]:
    line = list(required)
    for spans in optional:
        if width_of([*line, *spans]) <= width:
            line += spans
    return line


def total_line(document: Document, totals: Totals, width: int) -> list[Span]:
    label = Span("In all ", "bold")
    if totals.problem:
        return [label, Span(f"no total: {totals.problem}", "bad")]
    if totals.schedule is None:
        waits = "no total until that is put right" if document.problem else f"{totals.news or 'Adding up'}…"
        return [label, Span(waits, "dim")]
    total, count = totals.schedule.total, len(totals.schedule.warnings)
    is_current = totals.is_current and not document.problem
    head = [label] if is_current else [Span(OLD_ANSWER, "warn")]
    figures = _fitted(
        [Span(time_text(total), "accent"), _DOT, Span(f"{fmt.compact(total.gpu_hours)} GPU-h", "bold")],
        [
            [_DOT, Span(f"! {fmt.counted(count, 'note')} (F2)", "warn")] if count else [],
            [_DOT, Span(cost_text(total))],
            [_DOT, Span(f"ask for {fmt.compact(total.request_gpu_hours)}")],
        ],
        width - width_of(head),
    )
    return [*head, *(figures if is_current else dimmed(figures))]


def edit_line(document: Document, totals: Totals) -> list[Span]:
    if not (totals.schedule and totals.before_edit and totals.is_current) or document.problem:
        return []
    change = difference_text(totals.schedule.total, totals.before_edit)
    return [Span("The last edit, to the total: ", "dim"), Span(change, "warn")]


def stage_line(document: Document, width: int) -> list[Span]:
    """It heads the answer below it, which is for one stage."""
    index, sheets = document.stage or 0, document.sheets
    name = short_name(fmt.printable(sheets.name(index)))
    runs = document.job.scenario.repeat
    each = f", each of {runs:,} runs" if runs > 1 else ""
    line = [Span(f"Stage {index + 1} of {len(sheets.stages)}: ", "bold"), Span(name, "accent"), Span(each)]
    legend = [Span(f"  {OWN_MARK}", "accent"), Span(" own key ", "dim"), Span(SHARED_MARK, "accent")]
    legend.append(Span(" shared", "dim"))
    if document.edits_shared:
        line, legend = [Span("Editing the shared keys", "cursor"), Span("  Below: ", "dim"), *line], []
    keys = [[Span("  F12", "cyan"), Span(" stages", "dim")], [Span("  Shift+↑↓", "cyan"), Span(" switch", "dim")]]
    return _fitted(line, [legend, *keys], width)


def with_whose(status: list[Span], document: Document, key: str) -> list[Span]:
    """A field's status. How its value was understood is said of the open stage, so not among the shared keys."""
    label, understood, help_text = status
    whose = Span(f"{_whose(document, key)} ", "accent")
    return [label, whose, help_text] if document.edits_shared else [label, whose, understood, help_text]


def _whose(document: Document, key: str) -> str:
    shared = document.sheets.shared.get(key)
    if key in NOT_INHERITED:
        return "The whole's." if document.edited is None else "This stage's."
    if document.edited is None:
        count = len(document.overriders(key))
        return f"Shared, but not by {fmt.counted(count, 'stage')}." if count else "Shared."
    if document.is_own(key):
        return f"This stage's own; the shared one is {shared[:30]}." if shared else "This stage's own."
    if key in OF_THE_WHOLE:
        return "Shared: it is for the whole."
    return "Shared; typing makes it this stage's own." if document.inherited(key) else "Not set; typing sets it here."

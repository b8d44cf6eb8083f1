"""The lines above and below the panels."""

from collections.abc import Sequence
from itertools import groupby

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import KEYS, keys_in
from llmplan.engine.planning import Plan
from llmplan.tui.app.answers import STOPPED
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import TABS, Tab
from llmplan.tui.app.widgets.form import FormRow
from llmplan.tui.app.widgets.lines import dimmed
from llmplan.tui.render.spans import clipped, width_of
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import OLD_ANSWER, Action, Apply, Explain, Span
from llmplan.tui.views.fields import understood

_TITLED_COLUMNS = 110


def _file_name(document: Document) -> Span:
    name = (document.file.path.name if document.file else "untitled")[-24:]
    return Span(f"{name}* " if document.is_modified else f"{name} ", "bold")


def _tabs(current: Tab, *, is_brief: bool) -> list[Span]:
    """In brief, only the first spells out its F."""
    spans = []
    for before, tab in zip((None, *TABS), TABS, strict=False):
        label = f"{tab.key.upper().removeprefix('F' if is_brief and before else '')} {tab.name}"
        gap = "" if before in (None, current) else " "
        spans.append(Span(f"[{label}]", "cursor") if tab == current else Span(gap + label))
    return spans


def title_line(document: Document, current: Tab, width: int) -> list[Span]:
    """Every tab is named. Where the file then has no room, `hint_line` has it."""
    if width < _TITLED_COLUMNS:
        tabs = _tabs(current, is_brief=True)
        while width_of(tabs[: 1 + [span.style for span in tabs].index("cursor")]) > width and tabs[0].style != "cursor":
            del tabs[0]
        return tabs
    tabs = _tabs(current, is_brief=False)
    left = clipped([Span("llmplan ", "accent"), _file_name(document)], width - width_of(tabs))
    return [*left, Span(" " * (width - width_of(left + tabs))), *tabs]


def _with_note_count(line: list[Span], count: int, width: int) -> list[Span]:
    """The end of the line gives way."""
    notes = Span(f"  ! {fmt.counted(count, 'note')} (F2, End)", "warn")
    if width_of([*line, notes]) > width:
        notes = Span(f"  ! {fmt.counted(count, 'note')}", "warn")
    while line and width_of([*line, notes]) > width:
        line = line[:-1]
    return [*(line[:-1] if line and line[-1].text.strip() == "·" else line), notes]


def headline_lines(
    document: Document, planned: Plan | None, pinned: Plan | None, waiting: str, width: int, *, is_working: bool
) -> list[list[Span]]:
    """`planned` may be of an earlier job, while the search for this one runs."""
    job = document.job
    no_plan = Span("Searching for the best layout…", "dim") if is_working else Span(f"No answer. {STOPPED}", "warn")
    lines = headline.prediction_lines(planned) if planned else [[no_plan], [], []]
    if width_of(lines[1]) > width and planned:
        lines[1] = headline.memory_line(planned, is_brief=True)
    if planned and planned.job is job and (count := len(planned.warnings)):
        lines[2] = _with_note_count(lines[2], count, width)
    if is_old := planned is not None and planned.job is not job:
        lines = [dimmed(line) for line in lines]
    if pinned:
        lines.append(headline.difference_line(planned, pinned) if planned and planned.job is job else [])
    if document.problem or waiting:
        lines = [dimmed(line) for line in lines]
    if is_old or document.problem or waiting:
        lines[0] = [Span(f"{waiting}. " if waiting else "", "warn"), Span(OLD_ANSWER, "warn"), *lines[0]]
    return lines


def solved_lines(solved: Plan | None, *, is_working: bool) -> list[list[Span]]:
    """On the Solve tab, where the scenario leaves the model to it."""
    if solved is None:
        return [[Span("Solving…" if is_working else "No answer yet.", "dim")], [], []]
    first, *rest = headline.prediction_lines(solved)
    return [[Span(f"Solved: {fmt.compact(solved.job.params)}, ", "accent"), *first], *rest]


def field_status(document: Document, entry: FormRow) -> list[Span]:
    if document.problem:
        return [Span(str(document.problem), "bad")]
    if entry.key is None:
        return [Span(f"{entry.panel}: ", "bold"), Span(" ".join(keys_in(entry.panel)), "dim")]
    echo = understood(document.job, entry.key)
    return [
        Span(f"{entry.key}: ", "bold"),
        Span(f"{echo}. " if echo else ""),
        Span(KEYS[entry.key].help, "dim"),
    ]


def field_hints(entry: FormRow, has_list: bool) -> list[str]:
    if entry.key is None:
        return ["↑↓ field", "Enter fold or unfold", "^F find"]
    if has_list:
        return ["↑↓ field", "Enter list"]
    return ["↑↓ field", "PgUp/PgDn ×2 ÷2" if KEYS[entry.key].kind.numeric else "^F find"]


def _key_range(keys: Sequence[str]) -> str:
    return keys[0] if len(keys) == 1 else f"{keys[0]}-{keys[-1]}"


def page_hints(action: Action | None, hotkeys: Sequence[str]) -> list[str]:
    hints = ["↑↓ move"]
    if action is not None:
        hints.append({Apply: "Enter apply", Explain: "Enter explain"}.get(type(action), "Enter go"))
    if hotkeys:
        ranges = (_key_range(list(keys)) for _, keys in groupby(sorted(hotkeys), str.isdigit))
        hints.append(f"{','.join(ranges)} apply")
    return [*hints, "Tab fields"]


def hint_line(document: Document, hints: list[str], width: int) -> list[Span]:
    """The last of the optional hints give way to those that lead everywhere else."""
    optional = ["^S save", "^Z undo", "^T results", "^L pin", "^X export", "^O open"]
    always = ["^P commands", "F1 help", "^Q quit"]
    is_titled = width >= _TITLED_COLUMNS or not (document.file or document.is_modified)
    spans = [] if is_titled else [_file_name(document), Span(" ")]
    if "Tab fields" in hints:
        optional.remove("^T results")
    while optional and len("  ".join(hints + optional + always)) > width - width_of(spans):
        optional.pop()
    while hints and len("  ".join(hints + always)) > width - width_of(spans):
        hints = hints[1:]
    for hint in hints + optional + always:
        key, _, what = hint.partition(" ")
        spans += [Span(key, "cyan"), Span(f" {what}  ", "dim")]
    return clipped([*spans[:-1], Span(spans[-1].text.rstrip(), "dim")], width)

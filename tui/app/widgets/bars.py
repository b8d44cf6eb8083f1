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


def title_line(document: Document, current: Tab, width: int) -> list[Span]:
    """As many tabs around the current one as there is room for."""
    name = (document.file.path.name if document.file else "untitled")[-24:]
    left = [Span("llmplan ", "accent"), Span(f"{name}* " if document.is_modified else f"{name} ", "bold")]
    shown, before, after = list(TABS), "", ""

    def spans() -> list[Span]:
        tabs = [
            Span(f"[{tab.key.upper()} {tab.name}]", "cursor")
            if tab == current
            else Span(f" {tab.key.upper()} {tab.name}")
            for tab in shown
        ]
        return [Span(before, "dim"), *tabs, Span(after, "dim")]

    while len(shown) > 1 and width_of(left + spans()) > width:
        if shown.index(current) > len(shown) // 2:
            shown, before = shown[1:], "‹"
        else:
            shown, after = shown[:-1], " ›"
    return [*left, Span(" " * (width - width_of(left + spans()))), *spans()]


def _with_note_count(line: list[Span], count: int, width: int) -> list[Span]:
    notes = f"! {fmt.counted(count, 'note')}"
    roomy = [*line, Span("  ·  " if line else "", "dim"), Span(f"{notes} (F2, End)", "warn")]
    return roomy if width_of(roomy) <= width else [*line, Span(f"  {notes}", "warn")]


def headline_lines(
    document: Document, planned: Plan | None, pinned: Plan | None, waiting: str, width: int, *, is_working: bool
) -> list[list[Span]]:
    """`planned` may be of an earlier job, while the search for this one runs."""
    job, rule = document.job, headline.rule_line(document.job)
    no_plan = Span("Searching for the best layout…", "dim") if is_working else Span(f"No answer. {STOPPED}", "warn")
    lines = headline.prediction_lines(planned, with_request=False) if planned else [[no_plan], [], []]
    if width_of(lines[1]) > width and planned:
        lines[1] = headline.memory_line(planned, is_brief=True)
    if planned and planned.job is job and (count := len(planned.warnings)):
        lines[2] = _with_note_count(lines[2], count, width)
    if is_old := planned is not None and planned.job is not job:
        lines = [dimmed(line) for line in lines]
    while width_of(rule) > width and len(rule) > 3:
        rule = rule[:-1]
    lines.append(
        rule if width_of(rule) <= width else [Span(span.text.replace(" × ", "×"), span.style) for span in rule]
    )
    if pinned:
        lines.append(headline.difference_line(planned, pinned) if planned and planned.job is job else [])
    if document.problem or waiting:
        lines = [dimmed(line) for line in lines]
    if is_old or document.problem or waiting:
        lines[0] = [Span(f"{waiting}. " if waiting else "", "warn"), Span(OLD_ANSWER, "warn"), *lines[0]]
    return lines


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


def hint_line(hints: list[str], width: int) -> list[Span]:
    """The last of the optional hints give way to those that lead everywhere else."""
    optional = ["^S save", "^Z undo", "^T results", "^L pin", "^X export", "^O open"]
    always = ["^P commands", "F1 help", "^Q quit"]
    if "Tab fields" in hints:
        optional.remove("^T results")
    while optional and len("  ".join(hints + optional + always)) > width:
        optional.pop()
    spans = []
    for hint in hints + optional + always:
        key, _, what = hint.partition(" ")
        spans += [Span(key, "cyan"), Span(f" {what}  ", "dim")]
    return clipped([*spans[:-1], Span(spans[-1].text.rstrip(), "dim")], width)

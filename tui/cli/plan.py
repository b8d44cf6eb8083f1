"""The plan command."""

import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmplan.engine.errors import InputError
from llmplan.engine.planning import Plan
from llmplan.engine.programme.searches import Searches
from llmplan.tui.cli.arguments import flag_words, only_stage, same_scenario_words
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.next_commands import WRITE_JOB, NextCommand, next_view
from llmplan.tui.cli.output import RECORD_FORMS, line_count, show, tell
from llmplan.tui.render.documents import Record
from llmplan.tui.views import brief, headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Heading,
    Row,
    Span,
    Table,
    aside,
    bullets,
    columns,
    notes,
)

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

MOST_LINES = 36
_MORE_ON_STAGES = "Add --stage NAME for one stage. llmplan schedule gives the calendar and the totals."


def _config_changes(imported: "Imported", planned: Plan) -> tuple[str, ...]:
    from llmplan.catalogs.trainers.what_if import changes

    return changes(imported, planned)


def _full_view(planned: Plan, name: str, imported: "Imported | None", data_notes: Sequence[str]) -> list[Block]:
    from llmplan.tui.views.plan import plan_view

    if imported is None:
        return plan_view(planned, name)
    from llmplan.tui.views.imported import cautions, changes_view, reading_view

    heading, *rest = plan_view(planned, name, imported)
    return [
        heading,
        *bullets([*data_notes, *cautions(imported, planned.job)]),
        *rest,
        *reading_view(imported, planned.job, with_gaps=False),
        *changes_view(imported, _config_changes(imported, planned)),
    ]


def _next_commands(
    planned: Plan, advice: Sequence[Block], *, is_config: bool, has_edits: bool
) -> Iterator[NextCommand]:
    first = next((block.rows[0].action for block in advice if isinstance(block, Table)), None)
    if not planned.fitting and isinstance(first, Apply) and None not in first.changes.values():
        flags = shlex.join(flag_words(first.changes))
        yield NextCommand("plan", flags, "the first change")
        if is_config and not has_edits:
            yield NextCommand("export config", f"{flags} --diff", "its lines")
    if price := headline.trial_price(planned):
        yield NextCommand("probe", "--out trials", f"measure it first, for at most {price}")
    if has_edits:
        yield NextCommand("export config", "", "your config, changed")
    elif planned.fitting and planned.job.objective.trains:
        yield WRITE_JOB
    yield NextCommand("plan", "--full", "every part")


def _brief_view(
    planned: Plan, name: str, imported: "Imported | None", data_notes: Sequence[str], words: Sequence[str]
) -> list[Block]:
    (title, *answer), unread, edits = brief.answer_view(planned, name), list[str](), list[Block]()
    if imported:
        from llmplan.tui.views.imported import cautions, changes_view

        answer = [*bullets(cautions(imported, planned.job)), *answer]
        unread = [f"Not understood: {each}" for each in imported.ignored]
        edits = changes_view(imported, _config_changes(imported, planned))
    noted = notes([*data_notes, *unread, *planned.warnings])
    advice = brief.advice_view(planned, imported)
    last = next_view([*_next_commands(planned, advice, is_config=bool(imported), has_edits=bool(edits))], words)
    basis = brief.basis_view(planned)
    for edit_count, note_count, shown_advice in _ever_less(len(edits), len(noted), advice, planned):
        shown_edits, shown_notes = (
            brief.cut_short(edits, edit_count, "edit"),
            brief.cut_short(noted, note_count, "note"),
        )
        blocks = [title, *answer, *shown_edits, *basis, *shown_notes, *shown_advice, *last]
        if line_count(blocks) <= MOST_LINES:
            break
    return blocks


def _ever_less(edits: int, noted: int, advice: list[Block], planned: Plan) -> Iterator[tuple[int, int, list[Block]]]:
    """Speed-ups give way first, then notes, then edits."""
    yield edits, noted, advice
    advice = brief.first_rows(advice, 1) if planned.fitting else advice
    yield from ((edits, count, advice) for count in range(noted, 1, -1))
    yield from ((count, 1, advice) for count in range(edits, -1, -1))
    yield 0, 0, [] if planned.fitting else brief.first_rows(advice, 1)


def _stages_view(named: Sequence[tuple[str, Plan]]) -> list[Block]:
    rows = []
    for name, planned in named:
        job, prediction = planned.job, planned.prediction
        cells: list[str | Span] = [name + (f" × {job.scenario.repeat:,}" if job.scenario.repeat > 1 else "")]
        cells += [job.model.name, job.cluster.label]
        if prediction:
            budget = job.charge_text(job.scenario.repeat * prediction.time.request_gpu_hours)
            rows.append(Row([*cells, headline.time_range(prediction), headline.memory_cell(prediction.memory), budget]))
        else:
            rows.append(Row([*cells, Span("no layout", "bad"), "", ""]))
    table = Table(columns("<Stage", "<Model?", "<Cluster", "Time of a run", "GiB", "Budget"), rows)
    noted = notes([f"{name}: {warning}" for name, planned in named for warning in planned.warnings])
    for count in range(len(noted), -1, -1):
        blocks = [Heading("Stages"), table, *brief.cut_short(noted, count, "note"), aside(_MORE_ON_STAGES)]
        if line_count(blocks) <= MOST_LINES:
            break
    return blocks


def _outcomes(inputs: Inputs, files: Sequence[str | None]) -> Iterator[tuple[str | None, str, Plan | InputError]]:
    """With several files, a bad one is reported in its place and the rest are still planned."""
    for file in files:
        try:
            searches = Searches()
            for name, job in inputs.named_jobs(file):
                yield file, name, searches.plan(job)
        except InputError as error:
            if len(files) == 1:
                raise
            tell(f"llmplan: {error}")
            yield file, "", error


def run_plan(arguments: Namespace) -> int:
    data = getattr(arguments, "data", None)  # a bare llmplan, with no terminal, has no --data
    inputs = Inputs(arguments.flags, only_stage(arguments), data=data)
    inputs.explains_configs = arguments.format in RECORD_FORMS
    files, failures = arguments.files or [None], []

    def plan_records() -> Iterator[Record]:
        from llmplan.tui.views import records

        for file, name, outcome in _outcomes(inputs, files):
            record: records.Record = {} if file is None else {"file": file}
            if isinstance(outcome, InputError):
                failures.append(file)
            elif inputs.has_stages(file):
                record["stage"] = name
            record |= records.outcome_record(outcome)
            if isinstance(outcome, Plan) and (imported := inputs.imported(file)):
                record["warnings"] = [*inputs.data_notes(file), *outcome.warnings]
                record["config_changes"] = _config_changes(imported, outcome)
            yield record

    def plan_blocks() -> Iterator[Block]:
        stages: list[tuple[str, Plan]] = []
        for file, name, outcome in _outcomes(inputs, files):
            if isinstance(outcome, InputError):
                failures.append(file)
            elif getattr(arguments, "full", False):
                yield from _full_view(outcome, name, inputs.imported(file), inputs.data_notes(file))
            elif not inputs.is_whole(file):
                words = same_scenario_words(arguments, file)
                yield from _brief_view(outcome, name, inputs.imported(file), inputs.data_notes(file), words)
            elif len(stages := [*stages, (name, outcome)]) == len(inputs.programme(file).names):
                yield from _stages_view(stages)
                stages = []

    show(arguments.format, plan_records, plan_blocks)
    return 2 if failures else 0

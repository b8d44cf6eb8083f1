"""Starts the app, and leaves a summary in the scrollback when it ends."""

import asyncio
import gc
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llmplan.catalogs import load_catalog
from llmplan.catalogs.scenarios.files import ScenarioFile, moved_model_path, read_scenario
from llmplan.catalogs.text import in_file
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS, PATH_KEYS
from llmplan.engine.inputs.kinds import FLAG
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme, StageError
from llmplan.engine.planning import Plan
from llmplan.tui.app.document import Document
from llmplan.tui.app.sheets import Sheets
from llmplan.tui.cli.arguments import flag_of
from llmplan.tui.cli.output import print_spans
from llmplan.tui.files import state
from llmplan.tui.render.styles import can_show_unicode
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Span

if TYPE_CHECKING:
    from llmplan.engine.programme.schedule import Schedule


def opened_document(files: Sequence[str], flags: Mapping[str, object], stage: str | None) -> Document:
    """A .toml file that doesn't exist yet is a new scenario of that name. Flags are unsaved edits."""
    changes = Scenario(**flags).given()
    catalog = load_catalog()
    file = None
    for path in map(Path, files):
        is_new = path.suffix == ".toml" and not os.path.lexists(path) and os.path.isdir(path.parent)  # noqa: PTH112
        file = ScenarioFile(path, None, Scenario()) if is_new else read_scenario(path, catalog)
    document = Document(catalog, file)
    paths = {
        key: moved_model_path(changes[key], Path(), document.folder)
        for key in PATH_KEYS
        if key in changes and not catalog.has_model(changes[key])
    }
    changes |= paths
    index = None if stage is None else (file.programme if file else Programme(Scenario())).index(stage)
    if file and file.stages:
        document.show(index)
        flagged = Scenario(**flags).changed(**paths)
        document.replace(Sheets.of(file.programme.overridden_by(flagged, index)))
    else:
        document.fill_in(changes)
    # What a trainer's config leaves open, or names in a way that is unknown here, is put right in the app.
    problem = None if document.unfetched_model else document.problem
    if problem and (problem.key in changes or not document.imported):
        problem = problem if document.stage is None else _with_its_stage(problem, document)
        raise in_file(file.path, problem) if file and problem.key not in changes else problem
    if file and file.content is not None:
        state.remember(file.path)
    return document


def _with_its_stage(problem: InputError, document: Document) -> InputError:
    """The document leaves out the name of the stage that is in its fields."""
    index = document.stage or 0
    return StageError(index, document.sheets.name(index), problem) if problem.key else problem


def _as_file(sheets: Sheets) -> list[str]:
    from llmplan.tui.files.writing import toml_lines

    return "[[stage]]\n".join(map(toml_lines, (sheets.shared, *sheets.stages))).splitlines()


def _as_command(document: Document) -> str:
    words = ["llmplan"]
    for key, text in document.texts.items():
        is_switch = KEYS[key].kind is FLAG and text in FLAG.choices
        words += [flag_of(key if text == "true" else f"no_{key}")] if is_switch else [flag_of(key), text]
    return shlex.join(words)


def _summary(document: Document, planned: Plan | None, whole: "Schedule | None", is_drafted: bool) -> list[list[Span]]:
    job, lines = document.job, []
    if not document.problem:
        # Quitting waits for no search.
        predicted = headline.prediction_lines(planned) if planned and planned.job is job else []
        lines = [[Span(job.model.name, "bold")], *filter(None, predicted)]
        if document.stage is not None:
            lines[0].insert(0, Span(f"Stage {document.sheets.name(document.stage)}: "))
    if whole and whole.programme == document.programme:
        from llmplan.tui.views.schedule import total_text

        lines.append([Span("In all: ", "bold"), Span(total_text(whole.total))])
    if (changes := document.config_changes(planned)) and document.imported:
        lines.append([Span(f"To run this plan, in {document.imported.path}:", "bold")])
        lines += [[Span(f"  {change}")] for change in changes]
    if document.is_modified:
        fate = "Not saved; the next start will offer it back." if is_drafted else "Not saved."
        if document.stage is not None:  # no command line holds stages
            text = [] if is_drafted else ["To get it again, put this in a file:", *_as_file(document.sheets)]
            return [*lines, [Span(fate, "warn")], *([Span(line)] for line in text)]
        return [*lines, [Span(f"{fate} To get it again: ", "warn"), Span(_as_command(document))]]
    if (file := document.file) and file.content and not file.is_template:
        lines.append([Span(f"Saved in {file.path}", "dim")])
    return lines


def _invitation() -> str:
    """For an empty start. It borrows the status line until the first key."""
    if recent := state.recent_files():
        return f"Type over a field, or press ^O for {recent[0].name}, other recent files and the examples."
    return "Type over a field, or press ^O for the examples."


def run_app(
    files: Sequence[str], flags: Mapping[str, object], stage: str | None = None, logs: Sequence[str] = ()
) -> int:
    document = opened_document(files, flags, stage)
    # The kitty keyboard protocol has been seen to stay on after exit.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # Most of what start-up allocates lives for ever, so collecting it is wasted time.
    gc.disable()
    from llmplan.tui.app import internals, terminal
    from llmplan.tui.app.app import Planner

    app = Planner(document, is_ascii=not can_show_unicode(sys.stderr.encoding), logs=list(map(Path, logs)))
    gc.freeze()
    gc.enable()
    if document.file and document.file.content is None:
        app.tell(f"{document.file.path} is a new file.", "warn")
    elif not document.file and not document.texts:
        app.tell(_invitation(), "dim")
    internals.clean_input()

    async def run() -> None:
        terminal.guard(app, asyncio.get_running_loop())
        try:
            # The mouse stays off, which also keeps the terminal's own selection working.
            await app.run_async(mouse=False)
        finally:
            app.answers.stop()
            app.totals.stop()

    try:
        asyncio.run(run())
    finally:
        is_drafted = app.files.keep_draft()
    print_spans(_summary(app.document, app.answers.plan, app.totals.schedule, is_drafted))
    print_spans([Span(line)] for line in app.farewell)
    return app.return_code or 0

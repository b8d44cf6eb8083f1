"""The Run tab's account of a run under way, with what Enter can do about it."""

from collections.abc import Iterator
from datetime import datetime

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.tracking.progress import Progress, correction, progress_of
from llmplan.tui.app.pages import Measure
from llmplan.tui.views.blocks import Apply, Block, Do, aside, say
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.track import details_view, summary_view


def _actions(progress: Progress) -> Iterator[Block]:
    if fixes := {each.key: each.value for each in progress.settings.contradictions if each.value is not None}:
        yield say(f"Put the scenario right: {changes_text(fixes)}", "accent", Apply(fixes))
    try:
        changes = correction(progress)
    except InputError as error:
        yield aside(f"{str(error).capitalize()}.")
        return
    yield say(f"Keep this measurement: {changes_text(changes)}", "accent", Apply(changes))
    yield say("Remember this run, to correct other plans on this cluster (^D)", "accent", Do("remember_run"))


def tracked_page(job: Job, measure: Measure) -> list[Block]:
    try:
        measured = measure(job)
        progress = progress_of(job, measured.measurement)
    except InputError as error:
        return [say(str(error), "bad")]
    return [
        *summary_view(progress, measured.source, datetime.now()),
        *(aside(f"Skipped {problem}") for problem in measured.skipped),
        *_actions(progress),
        *details_view(progress),
    ]

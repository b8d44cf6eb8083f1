"""The track command: a running job against its plan."""

import io
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import cast

from llmplan.catalogs.logs.files import LogFiles, OnProgress
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.tracking.progress import Progress, correction, progress_of
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.cli.planning import only_file, only_job
from llmplan.tui.files import logs
from llmplan.tui.files.logs import Measured
from llmplan.tui.files.scenarios import read_scenario, save_scenario
from llmplan.tui.render.spans import progress_bar
from llmplan.tui.views.blocks import Block, say
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.track import track_line, track_record, track_view

FOLLOW_POLL_S = 2.0
# A speed_factor carries over to other counts and layouts, but not to another of these.
_MEASURED_ON = ("gpu", "tflops", "model", "params", "framework", "precision", "method")
_SCENARIO_SUFFIXES = (".toml", ".yaml", ".yml")


def _log_names(arguments: Namespace) -> list[str]:
    """--log takes every name up to the next flag, so a scenario written after it is handed back here."""
    groups = arguments.log or []
    for group in groups:
        is_scenario = group[-1].lower().endswith(_SCENARIO_SUFFIXES)
        if len(group) > 1 and not arguments.files and (is_scenario or _reads_as_scenario(group[-1])):
            arguments.files = [group.pop()]
    return [name for group in groups for name in group]


def _reads_as_scenario(name: str) -> bool:
    with suppress(InputError):
        return Path(name).is_file() and bool(read_scenario(Path(name)).scenario.given())
    return False


@contextmanager
def _reading_bar() -> Iterator[OnProgress]:
    with status_line() as update:
        yield lambda done, total: update(progress_bar(done, total))


def _from_standard_input(job: Job, others: list[str]) -> Measured:
    if sys.stdin is None:
        raise InputError("--log - reads standard input, which is closed")
    with _reading_bar() as on_progress:
        source = cast(io.BufferedReader, sys.stdin.buffer)
        piped = logs.read_stream(source if hasattr(source, "peek") else io.BufferedReader(source), on_progress)
        read = LogFiles([Path(name) for name in others]).read(on_progress)
    return logs.measure_logs(job, [*read, piped], piped.name)


def _from_files(job: Job, files: LogFiles) -> Measured:
    with _reading_bar() as on_progress:
        return logs.measure_files(job, files, on_progress)


def _measured(job: Job, arguments: Namespace, names: list[str]) -> Measured:
    if arguments.step_time is not None:
        return logs.typed_step_time(arguments.step_time)
    if not names:
        return logs.typed_speed(arguments.speed or arguments.measured_tokens_per_s_per_gpu)
    if "-" in names:
        return _from_standard_input(job, [name for name in names if name != "-"])
    return _from_files(job, LogFiles([Path(name) for name in names]))


def _report(form: str | None, job: Job, measured: Measured) -> Progress:
    for problem in measured.skipped:
        tell(f"llmplan: skipped {problem}")
    progress, now = progress_of(job, measured.measurement), datetime.now()
    show(form, lambda: [track_record(progress, now)], lambda: track_view(progress, measured.source, now))
    return progress


def _changes(job: Job, files: LogFiles) -> Iterator[Measured]:
    """A measurement now, and another whenever the logs have changed. In between, it only asks for their sizes."""
    with _reading_bar() as on_progress:
        files.read(on_progress)  # a path that can't be read is an error; a log with no steps yet is not
    told = ""
    while True:
        try:
            yield _from_files(job, files)
        except InputError as error:
            if str(error) != told:
                tell(f"Waiting. {(told := str(error))}")
        time.sleep(FOLLOW_POLL_S)
        while not files.has_changed():
            time.sleep(FOLLOW_POLL_S)


def _follow(form: str | None, job: Job, files: LogFiles) -> Progress:
    """The whole report whenever there is news, and otherwise a line. As JSON, each is a whole record."""
    news, last = None, None
    for measured in _changes(job, files):
        history = measured.measurement.history
        state = (history.last and history.last.step, [event[:2] for event in history.events]) if history else None
        if state == last:
            continue
        progress, now, last = progress_of(job, measured.measurement), datetime.now(), state
        latest = (progress.verdict, [event.kind for event in history.events] if history else [])
        blocks: list[Block] = [say(track_line(progress, now))]
        if latest != news:
            blocks, news = track_view(progress, measured.source, now), latest
        show(form, lambda: [track_record(progress, now)], lambda: blocks)  # noqa: B023 (called at once)
        sys.stdout.flush()
        if progress.is_finished:
            break
    return progress


def _save(progress: Progress, file: str) -> None:
    old, changes = read_scenario(Path(file)), correction(progress)
    save_scenario(old.path, old.scenario.changed(**changes), old)
    tell(f"Saved {changes_text(changes)} in {file}.")


def _check(arguments: Namespace, names: list[str]) -> None:
    file, speed = only_file(arguments), arguments.speed or arguments.measured_tokens_per_s_per_gpu
    if sum(source is not None for source in (names or None, arguments.step_time, speed)) != 1:
        raise InputError("track needs one of --log, --step-time or --speed")
    if arguments.follow and (not names or "-" in names):
        raise InputError("--follow needs --log with files or a folder")
    if arguments.follow and arguments.format == "csv":
        raise InputError("--follow writes text or --json, a record a line")
    if arguments.save and file is None:
        raise InputError("--save needs a scenario file to write to")
    if arguments.save and (others := [key for key in _MEASURED_ON if key in arguments.flags]):
        raise InputError(f"the measurement would not describe {file}: set {others[0]} there, not as a flag")


def run_track(arguments: Namespace) -> None:
    names = _log_names(arguments)
    _check(arguments, names)
    file, job = only_file(arguments), only_job(arguments)
    if arguments.follow:
        progress = _follow(arguments.format, job, LogFiles([Path(name) for name in names]))
    else:
        progress = _report(arguments.format, job, _measured(job, arguments, names))
    if arguments.save and file:
        _save(progress, file)
    elif file and not arguments.format:
        with suppress(InputError):
            tell(f"Add --save to keep {changes_text(correction(progress))} in {file}.")

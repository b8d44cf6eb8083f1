"""The track command: a running job against its plan."""

import io
import math
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import cast

from llmplan.catalogs.readers.logs.files import LogFiles, OnProgress
from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job
from llmplan.engine.tracking.out_of_memory import ways_to_fit
from llmplan.engine.tracking.progress import Progress, correction, progress_of
from llmplan.tui.cli.arguments import flag_words, only_file, only_stage, same_scenario_words
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.next_commands import NextCommand, next_view
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.files import logs
from llmplan.tui.files.atomic import locked
from llmplan.tui.files.logs import Measured, poll_interval_s
from llmplan.tui.files.remembered import remember, remembered_text
from llmplan.tui.files.scenarios import save_programme
from llmplan.tui.render.spans import progress_bar
from llmplan.tui.views.blocks import say
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.track import silence_s, track_line, track_record, track_view

_MOST_WAIT_S = 300
_FINAL_ENDINGS = ("oom", "host_oom", "time_limit", "cancelled")
# A speed_factor carries over to other counts and layouts, but not to another of these.
_MEASURED_ON = ("gpu", "tflops", "model", "params", "framework", "precision", "method")
_STEPS_TOLERANCE = 0.02  # a data set's last batch, or a rounded count of tokens, moves the total a little
_SCENARIO_SUFFIXES = (".toml", ".yaml", ".yml")


def _log_names(arguments: Namespace) -> list[str]:
    """--log takes every name up to the next flag, so a scenario written after it is handed back here."""
    groups = arguments.log or []
    for group in groups:
        is_scenario = group[-1].lower().endswith(_SCENARIO_SUFFIXES)
        if len(group) > 1 and not arguments.files and (is_scenario or _reads_as_scenario(group[-1])):
            arguments.files = [group.pop()]
    return [name for group in groups for name in group]


def _logs_of_job(arguments: Namespace) -> list[str]:
    """The job's script stands for the scenario, if none was given and it can be read."""
    if arguments.job is None:
        return []
    from llmplan.catalogs.readers.cluster.jobs import find_job

    script, found = find_job(arguments.job)
    if script and not arguments.files:
        try:
            Inputs(arguments.flags).unmeasured_job(str(script))
            arguments.files = [str(script)]
            tell(f"Note: Job {arguments.job} is taken as {script} now is.")
        except InputError as error:
            tell(f"Note: The job's script was left aside. {error}")
    return list(map(str, found))


def _reads_as_scenario(name: str) -> bool:
    with suppress(InputError):
        return Path(name).is_file() and read_scenario(Path(name)).programme != Programme(Scenario())
    return False


def _files(names: list[str]) -> LogFiles:
    return LogFiles([Path(name) for name in names])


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
        read = _files(others).read(on_progress)
    return logs.measure_logs(job, [*read, piped], piped.name)


def _from_files(job: Job, files: LogFiles) -> Measured:
    with _reading_bar() as on_progress:
        return logs.measure_files(job, files, on_progress)


def _from_logs(job: Job, names: list[str]) -> Measured:
    if "-" in names:
        return _from_standard_input(job, [name for name in names if name != "-"])
    return _from_files(job, _files(names))


def _measured(job: Job, arguments: Namespace, names: list[str]) -> Measured:
    if arguments.step_time is not None:
        return logs.typed_step_time(arguments.step_time)
    if not names:
        return logs.typed_speed(arguments.speed or arguments.measured_tokens_per_s_per_gpu)
    return _from_logs(job, names)


def _tell_of_skipped(problems: Sequence[str]) -> None:
    for problem in problems:
        tell(f"llmplan: skipped {problem}")


def _report(form: str | None, job: Job, measured: Measured) -> Progress:
    _tell_of_skipped(measured.skipped)
    progress, now = progress_of(job, measured.measurement), datetime.now()
    show(form, lambda: [track_record(progress, now)], lambda: track_view(progress, measured.source, now))
    return progress


def _wait_for_change(files: LogFiles, worked_s: float) -> None:
    """It only asks for the files' sizes. It gives up now and then, so that a long silence is noticed."""
    poll_s = poll_interval_s(worked_s)
    for _ in range(math.ceil(_MOST_WAIT_S / poll_s)):
        time.sleep(poll_s)
        if files.has_changed():
            return


def _changes(job: Job, files: LogFiles) -> Iterator[Measured]:
    """A measurement now, and another whenever the logs have changed."""
    with _reading_bar() as on_progress:
        files.read(on_progress)  # a path that can't be read is an error; a log with no steps yet is not
    told = ""
    while True:
        began_s = time.process_time()
        try:
            yield _from_files(job, files)
        except InputError as error:
            if str(error) != told:
                told = str(error)
                tell(f"Waiting. {told}")
        _wait_for_change(files, time.process_time() - began_s)


def _is_over(progress: Progress, files: LogFiles) -> bool:
    """A folder may get the next job's log, a requeued job writes to its old one, and an exception may be caught."""
    ending = progress.measurement.history.ending if progress.measurement.history else None
    is_final = ending and ending.kind in _FINAL_ENDINGS and not any(path.is_dir() for path in files.paths)
    return progress.is_finished or bool(is_final)


def _follow(form: str | None, job: Job, files: LogFiles) -> tuple[Measured, Progress]:
    """The whole report whenever there is news, and otherwise a line. As JSON, each is a whole record."""
    told_news, told_step = None, None
    for measured in _changes(job, files):
        progress, now = progress_of(job, measured.measurement), datetime.now()
        history = measured.measurement.history
        kinds = [event.kind for event in history.events] if history else []
        step = history.last.step if history and history.last else None
        news = (progress.verdict, kinds, silence_s(progress, now) is None)
        if (news, step) != (told_news, told_step):
            blocks = (
                [say(track_line(progress, now))] if news == told_news else track_view(progress, measured.source, now)
            )
            show(form, partial(list, [track_record(progress, now)]), partial(list, blocks))
            sys.stdout.flush()
            told_news, told_step = news, step
        if _is_over(progress, files):
            break
    return measured, progress


def _save(progress: Progress, file: str, index: int | None) -> None:
    changes = correction(progress)
    with locked(Path(file)):
        old = read_scenario(Path(file))
        save_programme(old.path, old.programme.changed(index, changes), old)
    place = file if index is None else f"stage {old.programme.names[index]} of {file}"
    tell(f"Saved {changes_text(changes)} in {place}.")


def _stage_of_log(inputs: Inputs, file: str | None, names: list[str]) -> str | None:
    """The stage that has the log's number of steps, if exactly one has."""
    if not names or "-" in names:
        return None
    named = inputs.named_jobs(file)
    history = _from_files(named[0][1], _files(names)).measurement.history
    steps = history.stated.get("total_steps") if history else None
    matches = [name for name, job in named if steps and math.isclose(job.data.steps, steps, rel_tol=_STEPS_TOLERANCE)]
    if len(matches) != 1:
        return None
    tell(f"Note: Taken for {matches[0]}, the only stage of about {steps:,.0f} steps. --stage names another.")
    return matches[0]


def _tell_of_whole(inputs: Inputs, file: str | None, index: int, progress: Progress) -> None:
    from llmplan.tui.cli.stages import scheduled
    from llmplan.tui.views.schedule import difference_text, time_text

    with suppress(InputError):  # the run has no speed to trust, or another stage can't be planned
        changes, before = correction(progress), scheduled(inputs, file)
        total = before.with_plan(index, plan_job(before.stages[index].plan.job.changed(**changes))).total
        tell(f"At this speed, the whole takes {time_text(total)}: {difference_text(total, before.total)}.")


def _check(arguments: Namespace, names: list[str]) -> None:
    file, speed = only_file(arguments), arguments.speed or arguments.measured_tokens_per_s_per_gpu
    if sum(source is not None for source in (names or None, arguments.step_time, speed)) != 1:
        raise InputError("track needs one of --job, --log, --step-time or --speed")
    if arguments.follow and (not names or "-" in names):
        raise InputError("--follow needs --log with files or a folder")
    if arguments.follow and arguments.format == "csv":
        raise InputError("--follow writes text or --json, a record a line")
    if arguments.remember and file is None and not arguments.flags:
        raise InputError("--remember needs to know what ran: give its config, or --model, --gpu and --gpus")
    if arguments.save and file is None:
        raise InputError("--save needs a scenario file to write to")
    if arguments.save and (others := [key for key in _MEASURED_ON if key in arguments.flags]):
        raise InputError(f"the measurement would not describe {file}: set {others[0]} there, not as a flag")


def _tell_of_next(progress: Progress, arguments: Namespace, *, is_config: bool) -> None:
    if progress.out_of_memory:
        if is_config and (first := next(iter(ways_to_fit(progress)), None)):
            changes = {key: value for key, value in first.changes.items() if value is not None}
            options = shlex.join([*flag_words(progress.settings.card_changes | changes), "--diff"])
            diff = NextCommand("export config", options, "the lines of the first change")
            print()
            show(None, list, lambda: next_view([diff], same_scenario_words(arguments)))
        return
    with suppress(InputError):
        saving = f"--save keeps {changes_text(correction(progress))} in {only_file(arguments)}, and "
        tell(f"With llmplan track, {'' if is_config else saving}--remember corrects all plans by this speed.")


def show_logs_alone(form: str | None, names: list[str]) -> None:
    from llmplan.tui.views.log_alone import log_record, log_view

    job = Inputs({}).job(None)  # it only turns a rate into steps, which are then not shown
    measurement, source, skipped, _ = _from_logs(job, names)
    _tell_of_skipped(skipped)
    if history := measurement.history:
        show(form, lambda: [log_record(measurement, history)], lambda: log_view(measurement, history, source))


def run_track(arguments: Namespace) -> None:
    names = _log_names(arguments) + _logs_of_job(arguments)
    _check(arguments, names)
    if names and not (arguments.files or arguments.follow or arguments.flags):
        show_logs_alone(arguments.format, names)
        return
    file, inputs = only_file(arguments), Inputs(arguments.flags, only_stage(arguments))
    if inputs.is_whole(file):
        inputs = Inputs(arguments.flags, _stage_of_log(inputs, file, names))
    job, index = inputs.job(file), inputs.index(file)
    if arguments.follow:
        measured, progress = _follow(arguments.format, job, _files(names))
    else:
        measured = _measured(job, arguments, names)
        progress = _report(arguments.format, job, measured)
    if index is not None and not arguments.format:
        _tell_of_whole(inputs, file, index, progress)
    if arguments.remember:
        path = remember(progress, measured, inputs.model_folder(file), is_config=bool(inputs.imported(file)))
        tell(remembered_text(progress, path))
    if arguments.save and file:
        _save(progress, file, index)
    elif file and not arguments.format and not arguments.remember:
        _tell_of_next(progress, arguments, is_config=bool(inputs.imported(file)))

"""The track command: a running job against its plan."""

import sys
from argparse import Namespace
from datetime import datetime
from pathlib import Path

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.tracking import Measurement, Progress, correction, progress_of
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.cli.planning import only_file, only_job
from llmplan.tui.files import logs
from llmplan.tui.files.scenarios import read_scenario, save_scenario
from llmplan.tui.render.spans import progress_bar
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.track import track_record, track_view

# A speed_factor carries over to other counts and layouts, but not to another of these.
_MEASURED_ON = ("gpu", "tflops", "model", "params", "framework", "precision", "method")


def _measurement(job: Job, arguments: Namespace) -> tuple[Measurement, str]:
    speed = arguments.speed or arguments.measured_tokens_per_s_per_gpu
    if sum(source is not None for source in (arguments.log, arguments.step_time, speed)) != 1:
        raise InputError("track needs one of --log, --step-time or --speed")
    if arguments.step_time is not None:
        return logs.typed_step_time(job, arguments.step_time), "your step time"
    if speed is not None:
        return logs.typed_speed(speed), "your speed"
    with status_line() as update:

        def on_progress(done: int, total: int | None) -> None:
            update(progress_bar(done, total))

        if arguments.log == "-":
            if sys.stdin is None:
                raise InputError("--log - reads standard input, which is closed")
            measurement, form = logs.measure_stream(job, sys.stdin.buffer, on_progress)
        else:
            measurement, form = logs.measure_file(job, Path(arguments.log), on_progress)
    return measurement, f"a {form} log"


def _save(job: Job, progress: Progress, file: str) -> None:
    old, changes = read_scenario(Path(file)), correction(job, progress)
    save_scenario(old.path, old.scenario.changed(**changes), old)
    tell(f"Saved {changes_text(changes)} in {file}.")


def run_track(arguments: Namespace) -> None:
    file, job = only_file(arguments), only_job(arguments)
    if arguments.save and file is None:
        raise InputError("--save needs a scenario file to write to")
    if arguments.save and (others := [key for key in _MEASURED_ON if key in arguments.flags]):
        raise InputError(f"the measurement would not describe {file}: set {others[0]} there, not as a flag")
    measurement, source = _measurement(job, arguments)
    progress = progress_of(job, measurement)
    show(
        arguments.format,
        lambda: [track_record(progress)],
        lambda: track_view(progress, source, datetime.now()),
    )
    if arguments.save and file:
        _save(job, progress, file)
    elif file and not arguments.format and progress.verdict != "impossible":
        tell(f"Add --save to keep speed_factor = {progress.speed_factor:g} in {file}.")

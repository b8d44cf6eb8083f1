"""A measurement from logs on disk or a stream, or from a typed speed."""

import glob
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.readers.logs.files import MAX_FILES, LogFiles, OnProgress, Stream, is_named_like_a_log, unzipped
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.scenario import parse_value
from llmplan.engine.jobs.job import Job
from llmplan.engine.tracking.measurement import Measurement, measure
from llmplan.engine.tracking.readings import Log
from llmplan.tui.files.paths import user_path

LEAST_POLL_S = 2.0
_REST_PER_WORK = 20
_MOST_ENTRIES_LISTED = 2000
# What to log, for each format that can come without times.
_WHAT_TO_LOG = {
    "trainer_state.json": "a checkpoint's copy has none unless include_num_input_tokens_seen is set; give the job's "
    "output, which has the progress bar, or its TensorBoard folder",
    "Trainer": "give the job's standard error too, which has the progress bar",
    "llm.c main.log": "give the job's standard output, which has each step's ms",
    "CSV": "add a column such as timestamp, elapsed_time or step_time; from Weights & Biases, export a chart of the "
    "step time, or the history with _timestamp",
}
_ANY_FORMAT = "log each step's number with the date and time, the time elapsed or the step's own time"


def poll_interval_s(worked_s: float) -> float:
    """Longer after a slow update, so that following takes a small share of a login node's core."""
    return max(LEAST_POLL_S, _REST_PER_WORK * worked_s)


class Measured(NamedTuple):
    measurement: Measurement
    source: str
    skipped: Sequence[str] = ()
    origin: str = ""  # the same whenever the same logs are read


def _why_not(logs: Sequence[Log]) -> str:
    found = sorted((series for log in logs for series in log.series if series.readings), key=lambda each: each.rank)
    if any(reading.time_s is not None for series in found for reading in series.readings[-1:]):
        return "it has too few steps to time yet"
    if found:
        return f"it has steps but no times: {_WHAT_TO_LOG.get(found[0].format, _ANY_FORMAT)}, or use --step-time"
    return (
        f"found no speed in it: {_ANY_FORMAT}. llmplan reads most trainers' step lines, progress bars, TensorBoard "
        "files, and CSV or JSON lines; or it takes a step time or a speed"
    )


def measure_logs(job: Job, logs: Sequence[Log], name: str) -> Measured:
    if (measurement := measure(job, logs)) is None:
        raise InputError(f"{name}: {_why_not(logs)}")
    series = measurement.history.series if measurement.history else None
    return Measured(measurement, f"{name} ({series.format})" if series else name)


def measure_files(job: Job, files: LogFiles, on_progress: OnProgress) -> Measured:
    logs, paths = files.read(on_progress), files.paths
    name = str(paths[0]) if len(paths) == 1 else fmt.counted(len(logs), "file")
    origin = min(os.path.realpath(path) for path in paths)
    if not logs:
        raise InputError(next(iter(files.skipped), f"{name}: no logs here; name the files themselves"))
    return measure_logs(job, logs, name)._replace(skipped=files.skipped, origin=origin)


def read_stream(source: io.BufferedReader, on_progress: OnProgress) -> Log:
    stream, done = Stream("standard input", date.today()), 0

    def advance(data: bytes) -> None:
        nonlocal done
        done += len(data)
        on_progress(done, None)

    try:
        stream.read(unzipped(source), advance)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"standard input: {error}") from None
    return stream.log()


def _logs_in(folder: Path) -> tuple[list[Path], list[Path]]:
    with suppress(OSError), os.scandir(folder) as entries:
        found = sorted((Path(entry.path), entry.is_dir()) for entry in islice(entries, _MOST_ENTRIES_LISTED))
        folders = [path for path, is_folder in found if is_folder and not path.name.startswith(".")]
        return [path for path, is_folder in found if not is_folder and is_named_like_a_log(path)], folders
    return [], []


def logs_nearby(folder: Path) -> Iterator[tuple[str, str, list[Path]]]:
    """Choices for a list: a name, a word about it, and its paths."""
    files, folders = _logs_in(folder)
    yield from ((str(path), "", [path]) for path in files)
    if len(files) > 1:
        yield "All of these", f"{len(files):,} logs, as one run", files
    yield from ((f"{path}/", "a folder", [path]) for path in folders)


def typed_paths(text: str) -> list[Path]:
    path = user_path(text)
    matches = [] if os.path.lexists(path) else sorted(islice(glob.iglob(str(path)), MAX_FILES + 1))  # noqa: PTH207
    return [Path(match) for match in matches] or [path]


def typed_step_time(text: str) -> Measured:
    """A bare number is seconds."""
    try:
        step_s = kinds.duration(1e-4, 1e6).parse(text if text.strip()[-1:].isalpha() or ":" in text else f"{text}s")
    except InputError:
        raise InputError("wants seconds, or a time such as 850ms or 2min", "step time") from None
    return Measured(Measurement(step_s=step_s), "your step time")


def typed_speed(text: str) -> Measured:
    return Measured(Measurement(tokens_per_s_per_gpu=parse_value("measured_tokens_per_s_per_gpu", text)), "your speed")

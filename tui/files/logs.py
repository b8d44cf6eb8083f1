"""A measurement from a log on disk or a stream, or from a typed speed."""

import gzip
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from llmplan.catalogs.logs import FORMATS, LogReader, lines_with_speed
from llmplan.catalogs.text import in_file
from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.scenario import parse_value
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.tracking import Measurement, measure

# Called with the bytes read so far, and the total if that is known.
OnProgress = Callable[[int, int | None], None]


def measure_stream(
    job: Job, stream: BinaryIO, on_progress: OnProgress, size: int | None = None
) -> tuple[Measurement, str]:
    """With the name of the log's format."""
    done, reader = 0, LogReader()

    def advance(count: int) -> None:
        nonlocal done
        done += count
        on_progress(done, size)

    if (measurement := measure(job, reader.readings(lines_with_speed(stream, advance)))) is None:
        raise InputError(f"found no speed in it; llmplan reads {FORMATS} logs, or takes a step time or a speed")
    return measurement, reader.format or ""


def measure_file(job: Job, path: Path, on_progress: OnProgress) -> tuple[Measurement, str]:
    try:
        with path.open("rb") as stream:
            if stream.peek(2)[:2] == b"\x1f\x8b":
                return measure_stream(job, cast(BinaryIO, gzip.GzipFile(fileobj=stream)), on_progress)
            return measure_stream(job, stream, on_progress, os.fstat(stream.fileno()).st_size or None)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except InputError as error:
        raise in_file(path, error) from None


def typed_step_time(job: Job, text: str) -> Measurement:
    """A bare number is seconds."""
    try:
        step_s = kinds.duration(1e-4, 1e6).parse(text if text.strip()[-1:].isalpha() or ":" in text else f"{text}s")
    except InputError:
        raise InputError("wants seconds, or a time such as 850ms or 2min", "step time") from None
    return Measurement(job.data.positions_per_step / job.cluster.gpus / step_s)


def typed_speed(text: str) -> Measurement:
    return Measurement(parse_value("measured_tokens_per_s_per_gpu", text))

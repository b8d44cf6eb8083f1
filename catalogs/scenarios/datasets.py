"""What the key `dataset` leads to: a file to measure, or a published size."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from llmplan.catalogs.scenarios.files import DATA_KEYS, less_flagged
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job

if TYPE_CHECKING:
    from llmplan.engine.questions.data_set import DataSet

# By file and model, so that a file is measured once, and not at each key.
_measured: dict[tuple[object, ...], "DataSet | InputError"] = {}


def dataset_file(scenario: Scenario, folder: Path) -> Path | None:
    path = folder / os.path.expanduser(scenario.dataset or "")  # noqa: PTH111 (never raises)
    return path if os.path.isfile(path) else None  # noqa: PTH113


def published_keys(scenario: Scenario) -> dict[str, object]:
    from llmplan.catalogs.data.datasets import published_set
    from llmplan.engine.questions.data_set import keys_for_sizes

    published = published_set(scenario.dataset or "")
    return keys_for_sizes([published.size], scenario, None) if published else {}


def _needs_measuring(scenario: Scenario) -> bool:
    return bool(scenario.dataset) and not scenario.has(*DATA_KEYS)


def _identity(path: Path, job: Job) -> tuple[object, ...]:
    status = path.stat()
    return path.absolute(), status.st_mtime_ns, status.st_size, job.model.name


def unmeasured_file(job: Job, folder: Path) -> Path | None:
    path = dataset_file(job.scenario, folder) if _needs_measuring(job.scenario) else None
    return path if path and _identity(path, job) not in _measured else None


def measure(path: Path, job: Job, folder: Path, on_progress: Callable[[float], None] = lambda done: None) -> None:
    from llmplan.catalogs.readers.datasets.measuring import measure_files
    from llmplan.catalogs.readers.datasets.tokens import counter_of

    try:
        _measured[_identity(path, job)] = measure_files([path], counter_of(job, folder), on_progress=on_progress)
    except InputError as error:
        _measured[_identity(path, job)] = error


def with_dataset(job: Job, folder: Path, *, waits: bool) -> Job:
    """With the data's count and lengths, unless the scenario says them. A file is measured here only with `waits`."""
    scenario = job.scenario
    if not _needs_measuring(scenario):
        return job
    if waits and (unmeasured := unmeasured_file(job, folder)):
        measure(unmeasured, job, folder)
    path = dataset_file(scenario, folder)
    data = _measured.get(_identity(path, job)) if path else None
    if isinstance(data, InputError):
        raise InputError(str(data), "dataset")
    keys = data.keys_for(scenario) if data else published_keys(scenario)
    return job.changed(**less_flagged(keys, scenario.given()))

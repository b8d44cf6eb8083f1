"""Measured runs, and those most like a job. The shipped ones are shown beside a prediction and never change it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job


class Run(NamedTuple):
    id: str
    source: str
    lab: str  # whose cluster and software made it: its runs are not independent
    year: str
    label: str
    scenario: Scenario
    tokens_per_s_per_gpu: float | None
    step_s: float | None
    generation_s: float | None  # this and the next are parts of step_s
    train_s: float | None
    memory_gib: float | None
    update_memory_gib: float | None  # the update's own peak
    memory_kind: str | None
    outcome: str | None
    group: str  # runs that differ only in layout
    weak: str  # why its speed is not scored
    source_ref: str

    @property
    def scored_speed(self) -> float | None:
        return None if self.weak else self.tokens_per_s_per_gpu

    @property
    def is_timed(self) -> bool:
        return not self.weak and bool(self.tokens_per_s_per_gpu or self.step_s)


def _doublings(a: float, b: float) -> float:
    return abs(math.log2(a / b))


def _distance(job: Job, other: Job) -> float:
    """In doublings of size, weighted by how much each thing matters to speed."""
    gpu, other_gpu = job.cluster.gpu, other.cluster.gpu
    return (
        _doublings(job.active_params, other.active_params)
        + _doublings(job.data.seq_len, other.data.seq_len) / 2
        + _doublings(job.cluster.gpus, other.cluster.gpus) / 4
        + (gpu.id != other_gpu.id)
        + 2 * (gpu.architecture != other_gpu.architecture)
        + 3 * (bool(job.shape.experts) != bool(other.shape.experts))
        + 2 * (job.recipe.method != other.recipe.method)
        + (job.recipe.precision != other.recipe.precision)
        + (job.recipe.framework != other.recipe.framework)
    )


def nearest_runs(job: Job, runs: Iterable[tuple[Run, Job]], count: int = 3) -> list[tuple[Run, Job]]:
    """One from each source, so that a large sweep doesn't fill the list."""
    nearest: dict[str, tuple[Run, Job]] = {}
    for run, other in sorted(runs, key=lambda pair: _distance(job, pair[1])):
        nearest.setdefault(run.source, (run, other))
    return list(nearest.values())[:count]

"""Each measured speed or memory as a log error that depends on the constants."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.constants import Calibration, Constants, Spread
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.peak import MemoryModel
from llmplan.engine.questions.runs import Run
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.speed.evidence import traits_of
from llmplan.engine.speed.step import StepModel

_LOG_STEP = 0.02  # for slopes


@cache
def _traits(scenario: Scenario) -> tuple[str, ...]:
    return tuple(traits_of(resolve(scenario, builtin_catalog())))


def labs_by_trait(runs: Iterable[Run]) -> dict[str, int]:
    labs = defaultdict(set)
    for run in runs:
        if run.is_timed:
            for trait in _traits(run.scenario):
                labs[trait].add(run.lab)
    return {trait: len(labs[trait]) for trait in sorted(labs)}


def catalog_with(logs: np.ndarray, labs: dict[str, int] | None = None) -> Catalog:
    """With no range: that is fitted afterwards."""
    constants = Constants(*(float(value) for value in np.exp(logs)))
    return replace(builtin_catalog(), calibration=Calibration(constants, Spread(0, 0, 0, 0, 0), labs or {}))


class Measurement(NamedTuple):
    """With the run's layout held still."""

    run: Run
    is_speed: bool
    job: Job
    layout: Layout

    def log_error(self, catalog: Catalog) -> float:
        run, job = self.run, replace(self.job, catalog=catalog)
        placed = [PlacedPhase(job, phase) for phase in job.passes]
        if self.is_speed:
            per_gpu = job.data.processed_per_step(self.layout.micro_batch) / job.cluster.gpus
            return math.log(per_gpu / StepModel(job, placed).step_s(self.layout) / (run.scored_speed or 1))
        memory = MemoryModel(job, placed).estimate(self.layout)
        predicted_gib = memory.allocated_gib if run.memory_kind == "allocated" else memory.reserved_gib
        return math.log(predicted_gib / (run.memory_gib or 1))


def measurements_of(runs: Iterable[Run], logs: np.ndarray) -> list[Measurement]:
    """A layout that a run leaves open is searched with these constants."""
    catalog, found = catalog_with(logs), []
    for run in runs:
        job = resolve(run.scenario, catalog)
        if (chosen := Searcher(job).choose(job)) is None:
            raise SystemExit(f"{run.id}: no layout is legal")
        if run.scored_speed:
            found.append(Measurement(run, True, job, chosen.layout))
        if run.memory_gib:
            found.append(Measurement(run, False, job, chosen.layout))
    return found


def log_errors(measurements: Sequence[Measurement], logs: np.ndarray) -> np.ndarray:
    catalog = catalog_with(logs)
    return np.array([measurement.log_error(catalog) for measurement in measurements])


class _Watched:
    """Constants that note which of them are read. Most touch few runs, and knowing which saves most of the work."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self.read: set[int] = set()

    def __getattr__(self, name: str) -> float:
        value: float = getattr(self._constants, name)
        self.read.add(Constants._fields.index(name))
        return value


def slopes(measurements: Sequence[Measurement], logs: np.ndarray) -> np.ndarray:
    """Of each log error, by each log constant."""
    catalog = catalog_with(logs)
    nudged = [catalog_with(logs + _LOG_STEP * unit) for unit in np.eye(len(logs))]
    found = np.zeros((len(measurements), len(logs)))
    for row, measurement in enumerate(measurements):
        watched = _Watched(catalog.calibration.constants)
        calibration = catalog.calibration._replace(constants=watched)  # type: ignore[arg-type]
        here = measurement.log_error(replace(catalog, calibration=calibration))
        for column in watched.read:
            found[row, column] = (measurement.log_error(nudged[column]) - here) / _LOG_STEP
    return found

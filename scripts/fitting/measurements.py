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
from llmplan.engine.generation.plain import engines_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import resolve
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.memory.peak import MemoryModel
from llmplan.engine.questions.runs import Run
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.speed.evidence import traits_of
from llmplan.engine.speed.step import StepModel

_LOG_STEP = 0.02  # for slopes
_NO_RANGE = Spread(*[0] * len(Spread._fields))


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


def constants_of(logs: np.ndarray) -> Constants:
    return Constants(*(float(value) for value in np.exp(logs)))


def catalog_with(logs: np.ndarray, labs: dict[str, int] | None = None) -> Catalog:
    """With no range: that is fitted afterwards."""
    return replace(builtin_catalog(), calibration=Calibration(constants_of(logs), _NO_RANGE, labs or {}))


class Measurement(NamedTuple):
    """With the run's layout held still. `figure` is the run's column that it is of."""

    run: Run
    figure: str
    job: Workload
    layout: Layout

    @property
    def is_speed(self) -> bool:
        return not self.figure.endswith("_gib")

    def log_error(self, constants: Constants) -> float:
        job, layout, measured = replace(self.job, constants=constants), self.layout, getattr(self.run, self.figure)
        placed, engines = [PlacedPhase(job, phase) for phase in job.passes], engines_of(job)
        if not self.is_speed:
            memory = MemoryModel(job, placed, engines).estimate(layout)
            peaks = {
                "memory_gib": memory.measured_as(self.run.memory_kind),
                "update_memory_gib": memory.phases_gib["update"],
            }
            return math.log(peaks[self.figure] / measured)
        timeline = StepModel(job, placed, engines).timeline(layout)
        if self.figure == "tokens_per_s_per_gpu":
            measured = job.data.processed_per_step(layout.micro_batch) / job.cluster.gpus / measured
        parts_s = {"generation_s": timeline.generate, "train_s": timeline.update}
        return math.log(measured / parts_s.get(self.figure, timeline.step_s))


def _figures(run: Run) -> list[str]:
    """Where text is generated, only a reading of the whole card says what it counts."""
    names = []
    if run.is_timed:
        names += ["tokens_per_s_per_gpu" if run.tokens_per_s_per_gpu else "step_s", "generation_s", "train_s"]
    if not run.scenario.generates or run.memory_kind == "device":
        names += ["memory_gib", "update_memory_gib"]
    return [name for name in names if getattr(run, name)]


def measurements_of(runs: Iterable[Run], logs: np.ndarray) -> list[Measurement]:
    """A layout that a run leaves open is searched with these constants."""
    catalog, found = catalog_with(logs), []
    for run in filter(_figures, runs):
        job = resolve(run.scenario, catalog)
        if (chosen := Searcher(job).choose(job)) is None:
            raise SystemExit(f"{run.id}: no layout is legal")
        found += [Measurement(run, figure, job.workload, chosen.layout) for figure in _figures(run)]
    return found


def log_errors(measurements: Sequence[Measurement], logs: np.ndarray) -> np.ndarray:
    constants = constants_of(logs)
    return np.array([measurement.log_error(constants) for measurement in measurements])


class _Watched:
    """Constants that note which of them are read. Most touch few runs, and knowing which saves most of the work."""

    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self.read: set[int] = set()

    def __getattr__(self, name: str) -> float:
        value: float = getattr(self._constants, name)
        self.read.add(Constants._fields.index(name))
        return value


def slopes(measurements: Sequence[Measurement], logs: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Of each log error, by each log constant that is being fitted."""
    constants = constants_of(logs)
    nudged = [constants_of(logs + _LOG_STEP * unit) for unit in np.eye(len(logs))]
    found = np.zeros((len(measurements), len(logs)))
    for row, measurement in enumerate(measurements):
        watched = _Watched(constants)
        here = measurement.log_error(watched)  # type: ignore[arg-type]
        for column in (column for column in watched.read if is_free[column]):
            found[row, column] = (measurement.log_error(nudged[column]) - here) / _LOG_STEP
    return found[:, is_free]

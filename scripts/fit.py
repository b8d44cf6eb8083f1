"""Fits the constants in catalogs/data/fit.toml to the shipped runs, and measures them on unseen sources.

Nothing here is random: each fit starts from the priors, so the result depends on the runs alone.
"""

import argparse
import math
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import tomlkit
from scipy.optimize import least_squares

from llmplan.catalogs.builtin import builtin_catalog
from llmplan.catalogs.runs import shipped_runs
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.constants import Calibration, Constants, Spread
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.validation import Trial, by_source, figures, try_run
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.evidence import log_widths, overhead_share

FIT_FILE = Path(__file__).parent.parent / "catalogs" / "data" / "fit.toml"
OUTLIER_SCALE = 0.1  # log errors beyond this count less and less (a Cauchy loss)
PRIOR_WEIGHT = 2.0  # a constant at one of its bounds costs about as much as six runs that are 10% off
TAIL_SHARE = 0.1  # of runs beyond each end of the range
SEARCH_ROUNDS = 2  # runs that leave part of their layout open are searched again with the fitted constants

DOCUMENT: Any = tomlkit.parse(FIT_FILE.read_text())
ROWS = [DOCUMENT["constants"][name].unwrap() for name in Constants._fields]
PRIOR = np.log([row["prior"] for row in ROWS])
LOW, HIGH = np.log([row["bounds"] for row in ROWS]).T


def catalog_with(logs: np.ndarray, spread: Spread | None = None) -> Catalog:
    constants = Constants(*(float(value) for value in np.exp(logs)))
    return replace(builtin_catalog(), calibration=Calibration(constants, spread or Spread(0, 0, 0, 0)))


def source_weights(runs: Sequence[Run]) -> np.ndarray:
    """A source counts as the square root of its runs: they share their software and their cluster."""
    sizes = Counter(run.source for run in runs)
    weights = np.array([sizes[run.source] ** -0.5 for run in runs])
    return weights / weights.mean()


class Problem:
    """Log errors of speed, and of reserved memory, with each run's layout held still."""

    def __init__(self, runs: Sequence[Run], logs: np.ndarray) -> None:
        timed = [run for run in runs if run.scored_speed]
        reserved = [run for run in runs if run.memory_kind in ("reserved", "unknown")]
        self.weights = np.concatenate([source_weights(timed), source_weights(reserved)])
        self.cases, catalog = [], catalog_with(logs)
        for run, is_timed in [(run, True) for run in timed] + [(run, False) for run in reserved]:
            job = resolve(run.scenario, catalog)
            chosen = Searcher(job).choose(job)
            assert chosen, run.id
            self.cases.append((run, is_timed, job, chosen.layout))
        # Most constants touch few runs, and knowing which saves most of the work.
        start = self.errors(logs, range(len(self.cases)))
        self.touched = [
            np.flatnonzero(self.errors(logs + 0.3 * step, range(len(self.cases))) != start)
            for step in np.eye(len(logs))
        ]

    def errors(self, logs: np.ndarray, indices: Any) -> np.ndarray:
        catalog, ratios = catalog_with(logs), []
        for index in indices:
            run, is_timed, job, layout = self.cases[index]
            job = replace(job, catalog=catalog)
            searcher = Searcher(job)
            if is_timed:
                step_s = searcher.steps(job).step_s(layout)
                ratios.append(job.data.positions_per_step / job.cluster.gpus / step_s / (run.scored_speed or 1))
            else:
                ratios.append(searcher.memory.estimate(layout).reserved_gib / (run.memory_gib or 1))
        return np.log(np.array(ratios))

    def _robust(self, errors: np.ndarray, indices: Any) -> np.ndarray:
        return np.sign(errors) * np.sqrt(self.weights[indices] * np.log1p((errors / OUTLIER_SCALE) ** 2))

    def residuals(self, logs: np.ndarray) -> np.ndarray:
        everything = np.arange(len(self.cases))
        drift = PRIOR_WEIGHT * (logs - PRIOR) / ((HIGH - LOW) / 2)
        return np.concatenate([self._robust(self.errors(logs, everything), everything), drift])

    def jacobian(self, logs: np.ndarray) -> np.ndarray:
        here, step = self.residuals(logs), 1e-4
        slopes = np.zeros((len(self.cases), len(logs)))
        for column, rows in enumerate(self.touched):
            moved = self.errors(logs + step * np.eye(len(logs))[column], rows)
            slopes[rows, column] = (self._robust(moved, rows) - here[rows]) / step
        return np.vstack([slopes, np.diag(PRIOR_WEIGHT / ((HIGH - LOW) / 2))])


def fit(left_out: str | None) -> np.ndarray:
    runs, logs = [run for run in shipped_runs() if run.source != left_out], PRIOR
    for _ in range(SEARCH_ROUNDS):
        problem = Problem(runs, logs)
        logs = least_squares(problem.residuals, logs, problem.jacobian, (LOW, HIGH), ftol=1e-3, max_nfev=25).x
    return logs


def held_out_trials(fits: dict[str, np.ndarray], spread: Spread | None = None) -> list[Trial]:
    runs = [run for run in shipped_runs() if run.source in fits]
    return [try_run(run, resolve(run.scenario, catalog_with(fits[run.source], spread))) for run in runs]


def fit_spread(trials: Sequence[Trial]) -> Spread:
    """The range with the least quantile loss at both ends, with sources weighted as in the fit."""
    timed = [trial for trial in trials if trial.speed_error is not None]
    shortfalls = np.array([math.log1p(trial.speed_error or 0) for trial in timed])
    traits = [(trial.speed.evidence, overhead_share(trial.speed.causes_s)) for trial in timed]
    weights = source_weights([trial.run for trial in timed])
    # The widths are linear in the four numbers, so each run needs only its four coefficients.
    units = np.array([[log_widths(Spread(*unit), *trait) for unit in np.eye(4)] for trait in traits])

    def loss(point: tuple[float, ...]) -> float:
        excess = np.stack([shortfalls, -shortfalls], axis=1) - np.einsum("k,rke->re", point, units)
        return float(weights @ np.maximum((1 - TAIL_SHARE) * excess, -TAIL_SHARE * excess).sum(axis=1))

    widths = np.arange(0.02, 0.32, 0.01)
    best = min(product(widths, widths, np.arange(0, 0.8, 0.05), np.arange(0, 0.4, 0.02)), key=loss)
    return Spread(*(round(float(value), 2) for value in best))


def write(logs: np.ndarray, spread: Spread, trials: Sequence[Trial]) -> None:
    for name, value in zip(Constants._fields, np.exp(logs), strict=True):
        DOCUMENT["constants"][name]["value"] = float(f"{value:.3g}")
    DOCUMENT["spread"] = spread._asdict()
    overall = {name: value for name, value in figures(trials).items() if name.startswith(("speed", "range", "rank"))}
    DOCUMENT["held_out"] = {name: round(value or 0, 4) for name, value in overall.items()}
    DOCUMENT["held_out_by_source"] = {
        source: round(figures(group)["speed_median"] or 0, 4) for source, group in by_source(trials).items()
    }
    FIT_FILE.write_text(tomlkit.dumps(DOCUMENT))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sources = sorted({run.source for run in shipped_runs() if run.scored_speed})
    with ProcessPoolExecutor() as pool:
        logs, *others = pool.map(fit, [None, *sources])
    fits = dict(zip(sources, others, strict=True))
    spread = fit_spread(held_out_trials(fits))
    trials = held_out_trials(fits, spread)
    write(logs, spread, trials)
    errors = [abs(trial.speed_error) for trial in trials if trial.speed_error is not None]
    print(f"Wrote {FIT_FILE.name}. Held out: median error {np.median(errors):.1%}, mean {mean(errors):.1%}.")


if __name__ == "__main__":
    main()

"""Fits the constants in catalogs/data/fit.toml to the shipped runs, and measures them on labs that it left out.

Nothing here is random, and the fit starts from the priors, so the result depends on the runs alone.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from fitting.measurements import Measurement, catalog_with, labs_by_trait, log_errors, measurements_of, slopes
from fitting.ranges import fit_spread, with_unseen_ranges
from fitting.solver import Linearised, Priors, solve

from llmplan.catalogs.data.runs import shipped_runs
from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.validation import Trial, by_kind, by_source, figures, try_run

DATA = Path(__file__).parent.parent / "catalogs" / "data"
HELD_OUT_CONSTANTS = Path(__file__).parent / "fitting" / "held_out_constants.csv"
ROUNDS = 5  # in each, open layouts are searched and the slopes measured again
STEPS = 3  # with the same slopes
REACH = 0.35  # of a step, in log constants


def _descend(measurements: Sequence[Measurement], logs: np.ndarray, along: np.ndarray, priors: Priors) -> np.ndarray:
    for _ in range(STEPS):
        logs = solve(measurements, Linearised(logs, log_errors(measurements, logs), along), priors, REACH)
    return logs


def _rounded(logs: np.ndarray) -> dict[str, float]:
    return {name: float(f"{value:.3g}") for name, value in zip(Constants._fields, np.exp(logs), strict=True)}


def fit(runs: Sequence[Run], priors: Priors) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """On all the runs, and then without each lab. Those fits start from the first, and reuse its slopes."""
    logs = priors.usual
    for _ in range(ROUNDS):
        measurements = measurements_of(runs, logs)
        along = slopes(measurements, logs)
        logs = _descend(measurements, logs, along, priors)
    without = {}
    for lab in sorted({run.lab for run in runs}):
        rows = [row for row, each in enumerate(measurements) if each.run.lab != lab]
        without[lab] = _descend([measurements[row] for row in rows], logs, along[rows], priors)
    return logs, without


def held_out_trials(runs: Sequence[Run], without: dict[str, np.ndarray]) -> list[Trial]:
    catalogs = {
        lab: catalog_with(logs, labs_by_trait(run for run in runs if run.lab != lab)) for lab, logs in without.items()
    }
    return [try_run(run, resolve(run.scenario, catalogs[run.lab])) for run in runs]


def _figures(trials: Sequence[Trial], *, prefixes: tuple[str, ...] = ("",)) -> dict[str, float]:
    known = {name: value for name, value in figures(trials).items() if value is not None}
    return {name: round(value, 4) for name, value in known.items() if name.startswith(prefixes)}


def write_errors(held_out: Sequence[Trial], unfitted: Sequence[Trial]) -> None:
    medians = ("speed_median", "memory_median")
    tables = {
        "held_out": {"all": _figures(held_out)} | {kind: _figures(group) for kind, group in by_kind(held_out).items()},
        "priors": {
            kind: _figures(group, prefixes=medians) for kind, group in ({"all": unfitted} | by_kind(unfitted)).items()
        },
        "speed_by_source": {
            source: error
            for source, group in by_source(held_out).items()
            if (error := _figures(group).get("speed_median")) is not None
        },
    }
    heading = "# Written by `make fit`: errors with each lab left out in turn, and those of the unfitted priors.\n\n"
    (DATA / "held_out.toml").write_text(heading + tomlkit.dumps(tables))


def write_held_out_constants(without: dict[str, np.ndarray]) -> None:
    with HELD_OUT_CONSTANTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["lab", *Constants._fields], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"lab": lab, **_rounded(logs)} for lab, logs in without.items())


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    document: Any = tomlkit.parse((DATA / "fit.toml").read_text())
    rows = [document["constants"][name].unwrap() for name in Constants._fields]
    priors = Priors(np.log([row["prior"] for row in rows]), *np.log([row["bounds"] for row in rows]).T)
    runs = shipped_runs()
    logs, without = fit(runs, priors)
    held_out = with_unseen_ranges(held_out_trials(runs, without))
    for name, value in _rounded(logs).items():
        document["constants"][name]["value"] = value
    document["spread"] = fit_spread(held_out)._asdict()
    document["labs_by_trait"] = labs_by_trait([*runs, *shipped_runs("post_training.csv")])
    (DATA / "fit.toml").write_text(tomlkit.dumps(document))
    write_held_out_constants(without)
    unfitted = catalog_with(priors.usual)
    write_errors(held_out, [try_run(run, resolve(run.scenario, unfitted)) for run in runs])
    print("Held out:", *(f"{name} {value:.1%}" for name, value in _figures(held_out).items()), sep="\n  ")


if __name__ == "__main__":
    main()

"""Fits the constants in catalogs/data/fit.toml to the shipped runs, and measures them on labs that it left out.

Training's constants are fitted first, and then generation's. Nothing here is random, and every fit starts from the
priors, so the result depends on the runs alone.
"""

import argparse
import csv
from collections.abc import Sequence
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from fitting.descent import Descent, Group
from fitting.measurements import catalog_with, labs_by_trait
from fitting.ranges import fit_spread, with_unseen_ranges
from fitting.solver import Priors

from llmplan.catalogs.data.runs import SHIPPED_TABLES, all_shipped_runs, shipped_runs
from llmplan.engine.facts.constants import Constants
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.validation import Trial, by_kind, by_source, figures, try_run

DATA = Path(__file__).parent.parent / "catalogs" / "data"
HELD_OUT_CONSTANTS = Path(__file__).parent / "fitting" / "held_out_constants.csv"
SECTIONS = ("constants", "rollout_constants")  # of fit.toml


def _rows() -> dict[str, dict[str, Any]]:
    """In the order of Constants, each with its section."""
    document = tomlkit.parse((DATA / "fit.toml").read_text()).unwrap()
    rows = {name: row | {"section": section} for section in SECTIONS for name, row in document[section].items()}
    return {name: rows[name] for name in Constants._fields}


def _prior_logs() -> np.ndarray:
    return np.log([row["prior"] for row in _rows().values()])


@cache
def _group(section: str) -> Group:
    rows = _rows().values()
    is_free = np.array([row["section"] == section for row in rows])
    priors = Priors(_prior_logs()[is_free], *np.log([row["bounds"] for row in rows])[is_free].T)
    is_of_rollouts = section == SECTIONS[1]
    return Group(is_free, priors, [run for run in all_shipped_runs() if run.scenario.generates == is_of_rollouts])


@cache
def _descent(section: str) -> Descent:
    return Descent(_group(section), _prior_logs())


def fit(left_out: str | None) -> np.ndarray:
    """Without this lab, or with all of them. Generation's constants keep their priors for a lab that needs none."""
    logs = _descent(SECTIONS[0]).fitted(_prior_logs(), left_out=left_out)
    if left_out is None or any(run.lab == left_out for run in _group(SECTIONS[1]).runs):
        logs = _descent(SECTIONS[1]).fitted(logs, left_out=left_out)
    return logs


def _rounded(logs: np.ndarray) -> dict[str, float]:
    return {name: float(f"{value:.3g}") for name, value in zip(Constants._fields, np.exp(logs), strict=True)}


def held_out_trials(runs: Sequence[Run], without: dict[str, np.ndarray]) -> list[Trial]:
    catalogs = {
        lab: catalog_with(logs, labs_by_trait(run for run in all_shipped_runs() if run.lab != lab))
        for lab, logs in without.items()
    }
    return [try_run(run, resolve(run.scenario, catalogs[run.lab])) for run in runs]


def _figures(trials: Sequence[Trial], *, prefixes: tuple[str, ...] = ("",)) -> dict[str, float]:
    known = {name: value for name, value in figures(trials).items() if value is not None}
    return {name: round(value, 4) for name, value in known.items() if name.startswith(prefixes)}


def _of_table(trials: Sequence[Trial], name: str) -> list[Trial]:
    ids = {run.id for run in shipped_runs(name)}
    return [trial for trial in trials if trial.run.id in ids]


def write_errors(held_out: Sequence[Trial], unfitted: Sequence[Trial]) -> None:
    """The tables by kind are of the benchmarks of training."""
    medians, benchmarks = ("speed_median", "memory_median"), _of_table(held_out, "runs.csv")
    post_training = [trial for trial in held_out if not trial.run.scenario.objective_kind.is_plain]
    tables = {
        "held_out": {kind: _figures(group) for kind, group in ({"all": benchmarks} | by_kind(benchmarks)).items()},
        "priors": {
            kind: _figures(group, prefixes=medians) for kind, group in ({"all": unfitted} | by_kind(unfitted)).items()
        },
        "by_table": {name: _figures(_of_table(held_out, name)) for name in SHIPPED_TABLES},
        "by_objective": {kind: _figures(group) for kind, group in by_kind(post_training).items()},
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
    runs = all_shipped_runs()
    labs = sorted({run.lab for run in runs})
    with get_context("fork").Pool() as pool:
        logs, *others = pool.map(fit, [None, *labs], chunksize=1)
    without = dict(zip(labs, others, strict=True))
    held_out = with_unseen_ranges(held_out_trials(runs, without))
    document: Any = tomlkit.parse((DATA / "fit.toml").read_text())
    for (name, value), row in zip(_rounded(logs).items(), _rows().values(), strict=True):
        document[row["section"]][name]["value"] = value
    document["spread"] = fit_spread(held_out)._asdict()
    document["labs_by_trait"] = labs_by_trait(runs)
    (DATA / "fit.toml").write_text(tomlkit.dumps(document))
    write_held_out_constants(without)
    unfitted = catalog_with(_prior_logs())
    write_errors(held_out, [try_run(run, resolve(run.scenario, unfitted)) for run in shipped_runs()])


if __name__ == "__main__":
    main()

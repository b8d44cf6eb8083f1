"""Fits the priors in catalogs/data/site_fit.toml, and measures what a site gains from its own runs.

Each shipped lab stands for a site. Its runs are predicted with constants, a range and priors that were fitted without
it. Run this after scripts/fit.py; it rewrites the table in docs/tracking.md. The draws are seeded.
"""

import argparse
import csv
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import tomlkit
from fit import DATA, HELD_OUT_CONSTANTS, held_out_trials
from fitting.ranges import with_unseen_ranges
from fitting.solver import lab_weights
from scipy.optimize import minimize

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.data.runs import shipped_runs
from llmplan.engine.facts.constants import Constants
from llmplan.engine.facts.site_runs import Residual, SitePriors, SiteRun
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.site_runs import residual_of
from llmplan.engine.questions.validation import Trial
from llmplan.engine.speed.site import CASES, Fit, alike, covariance, log_memory_ratio

DOC = Path(__file__).parent.parent / "docs" / "tracking.md"
FOLDS = 5  # of labs, for priors that have not seen the lab that they are tried on
TRIPLES = 200  # drawn from each lab, to fit the priors
DRAWS = 30  # of the runs that a lab is given
START = SitePriors(gpu=0.05, software=0.05, nodes=0.05, traffic=0.1, recipe=0.3, causes=0.3, sizes=0.3, own=0.15)
BOUNDS = (0.02, 1)
_OUTLIER_DENSITY = 1e-4  # keeps one wild run from deciding the fit


class Case(NamedTuple):
    trial: Trial
    residual: Residual
    run: SiteRun


class Score(NamedTuple):
    error: float
    is_covered: bool
    half_width: float


def case_of(trial: Trial) -> Case:
    residual = residual_of(trial, resolve(trial.run.scenario, builtin_catalog()))
    return Case(trial, residual, SiteRun(trial.run.id, residual.point.platform, lambda: residual))


def held_out_cases(runs: Sequence[Run]) -> list[Case]:
    with HELD_OUT_CONSTANTS.open() as file:
        without = {row["lab"]: np.log([float(row[name]) for name in Constants._fields]) for row in csv.DictReader(file)}
    return [case_of(trial) for trial in with_unseen_ranges(held_out_trials(runs, without))]


def grouped(cases: Sequence[Case], key: Callable[[Case], object]) -> list[list[Case]]:
    """Groups that have two runs to give and one to predict."""
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return [group for group in groups.values() if len(group) > 2]


def triples_of(lab: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    """The values of random triples of runs, and their covariances in each case for each prior set to 1."""
    draw, values, covariances = random.Random(0), [], []
    units = [SitePriors(*unit) for unit in np.eye(len(START)).tolist()]
    for _ in range(TRIPLES):
        triple = [case.residual for case in draw.sample(lab, 3)]
        values.append([each.log_step_ratio for each in triple])
        covariances.append(
            [
                [[covariance(a.point, b.point, unit, is_same_run=a is b) for unit in units] for b in triple]
                for a in triple
            ]
        )
    return np.array(values), np.einsum("nabpg,cg->ncabp", np.array(covariances), [sizes for _, sizes in CASES])


def fit_priors(labs: Sequence[tuple[np.ndarray, np.ndarray]], weights: Sequence[float]) -> SitePriors:
    """Those under which a lab's third run is likeliest, given two."""
    values, covariances = (np.concatenate(parts) for parts in zip(*labs, strict=True))
    weight = np.repeat(np.array(weights) / sum(weights), TRIPLES) / TRIPLES
    chances = np.array([chance for chance, _ in CASES])

    def loss(logs: np.ndarray) -> float:
        lower = np.linalg.cholesky(covariances @ np.exp(2 * logs))
        whitened, densities = [], []
        for at in range(3):  # each run's density given those before it
            known = sum(lower[:, :, at, before] * whitened[before] for before in range(at))
            whitened.append((values[:, None, at] - known) / lower[:, :, at, at])
            densities.append(np.exp(-(whitened[at] ** 2) / 2) / lower[:, :, at, at])
        given = chances * densities[0] * densities[1] + 1e-300
        return -float(weight @ np.log(_OUTLIER_DENSITY + (given * densities[2]).sum(1) / given.sum(1)))

    best = minimize(loss, np.log(START), method="L-BFGS-B", bounds=[np.log(BOUNDS)] * len(START), tol=1e-5)
    return SitePriors(*(round(float(value), 3) for value in np.exp(best.x)))


def scores(given: Sequence[Case], others: Sequence[Case], priors: SitePriors) -> Iterator[Score]:
    timed = {case.run: (case.residual.point, case.residual.log_step_ratio or 0) for case in given}
    fits: dict[tuple[SiteRun, ...], Fit] = {}
    for case in others:
        shift, narrowing, speed = 0.0, 1.0, case.trial.speed
        if runs := tuple(alike(case.run.platform, list(timed))):
            fits[runs] = fits.get(runs) or Fit([timed[run] for run in runs], priors)
            _, shift, _, narrowing, _ = fits[runs].at(case.residual.point)
        shortfall = (case.residual.log_step_ratio or 0) - shift
        low, high = ((end / speed.tokens_per_s_per_gpu) ** narrowing for end in (speed.low, speed.high))
        yield Score(abs(math.expm1(shortfall)), low <= math.exp(-shortfall) <= high, (high - low) / 2)


def given_some(groups: Sequence[Sequence[Case]], count: int, priors: dict[str, SitePriors]) -> Iterator[Score]:
    draw = random.Random(0)
    for group in groups:
        for _ in range(DRAWS):
            given = draw.sample(group, count)
            others = [case for case in group if not any(case is each for each in given)]
            yield from scores(given, others, priors[group[0].trial.run.lab])


def given_all(labs: Sequence[Sequence[Case]], priors: dict[str, SitePriors]) -> Iterator[Score]:
    """In a random order, as only the latest of many like runs are used."""
    draw = random.Random(0)
    for lab in labs:
        for case in lab:
            given = [other for other in draw.sample(lab, len(lab)) if other is not case]
            yield from scores(given, [case], priors[case.trial.run.lab])


def row(title: str, found: Iterator[Score]) -> str:
    errors, covered, half_widths = zip(*found, strict=True)
    return f"| {title} | {median(errors):.1%} | {mean(covered):.0%} | {median(half_widths):.0%} |"


def best_ratio_error(groups: Sequence[Sequence[Case]]) -> float:
    """What is left if each group is given its own median ratio, from the very runs that are scored."""
    ratios = [[case.residual.log_step_ratio or 0 for case in group] for group in groups]
    return median(abs(math.expm1(ratio - median(group))) for group in ratios for ratio in group)


def memory_errors(cases: Sequence[Case], count: int) -> Iterator[float]:
    draw = random.Random(0)
    for lab in grouped([case for case in cases if case.trial.run.memory_gib], lambda case: case.trial.run.lab):
        for _ in range(DRAWS):
            given = draw.sample(lab, count)
            for case in (case for case in lab if not any(case is each for each in given)):
                runs = alike(case.run.platform, [each.run for each in given])
                shift, _ = log_memory_ratio(case.run.platform, [each.residual for each in given if each.run in runs])
                yield abs(math.expm1(shift - (case.residual.log_memory_ratio or 0)))


def report(cases: Sequence[Case], labs: Sequence[Sequence[Case]], priors: dict[str, SitePriors]) -> str:
    timed = [case for lab in labs for case in lab]
    stacks = grouped(timed, lambda case: (case.trial.run.lab, case.run.platform.gpu, case.run.platform.software))
    return "\n".join(
        [
            f"On {len(timed)} timed runs from {len(labs)} labs:\n",
            "| the lab is given | median error | the range holds | half-width |\n|---|--:|--:|--:|",
            row("none of its runs", given_some(labs, 0, priors)),
            row("two, on any of its GPUs and frameworks", given_some(labs, 2, priors)),
            row("two on the GPU and framework of the run predicted", given_some(stacks, 2, priors)),
            row("all but the run predicted", given_all(labs, priors)),
            f"\nEven each lab's median ratio over the very runs that are scored leaves {best_ratio_error(labs):.1%}.",
            f"Two runs take the median error in memory from {median(memory_errors(cases, 0)):.1%} to "
            f"{median(memory_errors(cases, 2)):.1%}.",
        ]
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = held_out_cases(shipped_runs())
    labs = grouped([case for case in cases if case.trial.run.is_timed], lambda case: case.trial.run.lab)
    triples = [triples_of(lab) for lab in labs]
    weights = [float(lab_weights([0] * len(lab)).sum()) for lab in labs]
    unseen = {}
    for fold in range(FOLDS):
        seen = [at for at in range(len(labs)) if at % FOLDS != fold]
        priors = fit_priors([triples[at] for at in seen], [weights[at] for at in seen])
        unseen |= {lab[0].trial.run.lab: priors for lab in labs[fold::FOLDS]}
    heading = "# Written by scripts/fit_site.py; engine/facts/site_runs.py says what each is.\n\n"
    (DATA / "site_fit.toml").write_text(heading + tomlkit.dumps({"priors": fit_priors(triples, weights)._asdict()}))
    text = report(cases, labs, unseen)
    DOC.write_text(re.sub(r"(?s)(?<=<!-- site -->\n).*(?=<!-- /site -->)", lambda _: text + "\n", DOC.read_text()))
    print(text)


if __name__ == "__main__":
    main()

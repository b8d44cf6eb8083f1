"""The 80% range: a quantile regression at each end, on errors from labs that were left out of the fit."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import eye, hstack

from fitting.solver import lab_weights
from llmplan.engine.facts.constants import Spread
from llmplan.engine.questions.validation import Trial
from llmplan.engine.speed.evidence import log_widths, overhead_share

TAIL_SHARE = 0.1  # of runs beyond each end
LEAST_WIDTH = 0.02
_TERMS = len(Spread._fields)


def _widths(spread: Spread, trial: Trial) -> tuple[float, float]:
    return log_widths(spread, trial.speed.evidence, overhead_share(trial.speed.causes_s))


def fit_spread(trials: Sequence[Trial]) -> Spread:
    """The least quantile loss (Koenker and Bassett 1978), with labs weighted as in the fit."""
    timed = [trial for trial in trials if trial.run.is_timed]
    shortfalls = np.array([math.log1p(trial.speed_error or 0) for trial in timed])
    # The widths are linear in the spread, so each end of each run needs only its coefficients.
    units = np.array([[_widths(Spread(*unit), trial) for unit in np.eye(_TERMS)] for trial in timed])
    coefficients = np.vstack([units[:, :, 0], units[:, :, 1]])
    weights = np.tile(lab_weights([trial.run.lab for trial in timed]), 2)
    ends = len(weights)
    best = linprog(
        np.concatenate([np.zeros(_TERMS), (1 - TAIL_SHARE) * weights, TAIL_SHARE * weights]),
        A_eq=hstack([coefficients, eye(ends), -eye(ends)]),
        b_eq=np.concatenate([shortfalls, -shortfalls]),
        bounds=[(LEAST_WIDTH, None)] * _TERMS + [(0, None)] * (2 * ends),
    )
    return Spread(*(round(float(value), 3) for value in best.x[:_TERMS]))


def with_range(trial: Trial, spread: Spread) -> Trial:
    below, above = _widths(spread, trial)
    speed = trial.speed.tokens_per_s_per_gpu
    return trial._replace(speed=trial.speed._replace(low=speed * math.exp(-below), high=speed * math.exp(above)))


def with_unseen_ranges(trials: Sequence[Trial]) -> list[Trial]:
    """Each lab's runs get the range that the other labs set."""
    labs = {trial.run.lab for trial in trials}
    spreads = {lab: fit_spread([trial for trial in trials if trial.run.lab != lab]) for lab in labs}
    return [with_range(trial, spreads[trial.run.lab]) for trial in trials]

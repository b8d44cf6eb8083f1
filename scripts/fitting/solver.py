"""A robust fit of log constants, with an offset for each lab that no prediction uses.

A slow cluster then raises its lab's offset, and doesn't bend the physics. Memory has no offsets. Both
the runs' errors and the offsets have heavy tails (Student's t), which iteratively reweighted least squares handles.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from fitting.measurements import Measurement

RUN_SCALE = 0.04  # of a run's log error about its lab's
LAB_SCALE = 0.025  # of a lab's offset
DEGREES_OF_FREEDOM = 2
PRIOR_SCALE = 0.35  # of a log constant about its prior, as a share of the way to a bound
LAB_SIZE_EXPONENT = 0.4  # a lab's n runs count as n to this power: they share their software and their cluster
LOW_MEMORY_COST = 1.3  # too low a figure for memory counts this many times, so that errors fall on the safe side
_REWEIGHTINGS = 15


class Priors(NamedTuple):
    """Logs."""

    usual: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Linearised(NamedTuple):
    logs: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray


def lab_weights(labs: Sequence[object]) -> np.ndarray:
    sizes = Counter(labs)
    return np.array([sizes[lab] ** (LAB_SIZE_EXPONENT - 1) for lab in labs])


def _precision(errors: np.ndarray, scale: float) -> np.ndarray:
    return (DEGREES_OF_FREEDOM + 1) / (DEGREES_OF_FREEDOM * scale**2 + errors**2)


def solve(measurements: Sequence[Measurement], around: Linearised, priors: Priors, reach: float = np.inf) -> np.ndarray:
    """The best log constants within `reach` of those that the errors were linearised around."""
    groups = [(each.run.lab, each.is_speed) for each in measurements]
    names, count = sorted({group for group in groups if group[1]}), len(around.logs)
    membership = np.array([[group == name for name in names] for group in groups], dtype=float)
    design, weights = np.hstack([around.slopes, membership]), lab_weights(groups)
    is_memory = np.array([not each.is_speed for each in measurements])
    prior_precision = (PRIOR_SCALE * (priors.high - priors.low) / 2) ** -2
    pull = np.concatenate([priors.usual - around.logs, np.zeros(len(names))])
    low = np.concatenate([np.maximum(priors.low - around.logs, -reach), np.full(len(names), -np.inf)])
    high = np.concatenate([np.minimum(priors.high - around.logs, reach), np.full(len(names), np.inf)])
    step = np.zeros(design.shape[1])
    for _ in range(_REWEIGHTINGS):
        errors = around.errors + design @ step
        of_rows = weights * _precision(errors, RUN_SCALE) * np.where(is_memory & (errors < 0), LOW_MEMORY_COST, 1)
        of_unknowns = np.concatenate([prior_precision, _precision(step[count:], LAB_SCALE)])
        curvature = design.T @ (design * of_rows[:, None]) + np.diag(of_unknowns)
        gradient = of_unknowns * pull - design.T @ (of_rows * around.errors)
        root = np.linalg.cholesky(curvature)
        step = lsq_linear(root.T, np.linalg.solve(root, gradient), (low, high), method="bvls").x
    logs: np.ndarray = around.logs + step[:count]
    return logs

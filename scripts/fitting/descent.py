"""Gauss-Newton steps from the priors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitting.measurements import Measurement, log_errors, measurements_of, slopes
from fitting.solver import Linearised, Priors, solve
from llmplan.engine.questions.runs import Run

STEPS = 3  # with the same slopes
LATER_ROUNDS = 2  # in each, open layouts are searched and the slopes measured again
REACH = 0.35  # of a step, in log constants


class Group(NamedTuple):
    """Constants that are fitted together, with the others held, and the runs that they are fitted to."""

    is_free: np.ndarray
    priors: Priors  # of those alone
    runs: Sequence[Run]


class Descent:
    """Every fit starts cold. Their first round is shared, as its layouts and slopes depend on the priors alone."""

    def __init__(self, group: Group, prior_logs: np.ndarray) -> None:
        self._group, self._first = group, measurements_of(group.runs, prior_logs)
        self._first_slopes = slopes(self._first, prior_logs, group.is_free)

    def _round(self, measurements: Sequence[Measurement], along: np.ndarray, logs: np.ndarray) -> np.ndarray:
        logs, is_free = logs.copy(), self._group.is_free
        for _ in range(STEPS):
            around = Linearised(logs[is_free], log_errors(measurements, logs), along)
            logs[is_free] = solve(measurements, around, self._group.priors, REACH)
        return logs

    def fitted(self, logs: np.ndarray, *, left_out: str | None) -> np.ndarray:
        """It sees nothing of the lab that is left out."""
        rows = [row for row, each in enumerate(self._first) if each.run.lab != left_out]
        logs = self._round([self._first[row] for row in rows], self._first_slopes[rows], logs)
        for _ in range(LATER_ROUNDS):
            measurements = measurements_of((run for run in self._group.runs if run.lab != left_out), logs)
            logs = self._round(measurements, slopes(measurements, logs, self._group.is_free), logs)
        return logs

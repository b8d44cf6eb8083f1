"""Gaussian-process regression on a few points, in closed form (Rasmussen and Williams 2006, algorithm 2.1)."""

import math
from collections.abc import Sequence
from operator import mul

Vector = Sequence[float]


def dot(a: Vector, b: Vector) -> float:
    return float(sum(map(mul, a, b)))


class Regression:
    def __init__(self, covariances: Sequence[Vector], values: Vector) -> None:
        self._lower: list[list[float]] = []  # Cholesky's factor, by rows
        for at, row in enumerate(covariances):
            left = self.whitened(row[:at])
            self._lower.append([*left, math.sqrt(row[at] - dot(left, left))])
        self._values = self.whitened(values)

    def whitened(self, vector: Vector) -> list[float]:
        """Divided by the factor, by forward substitution."""
        solved: list[float] = []
        for row, value in zip(self._lower, vector, strict=False):
            solved.append((value - dot(row, solved)) / row[-1])
        return solved

    @property
    def log_likelihood(self) -> float:
        """It leaves out a constant."""
        return -dot(self._values, self._values) / 2 - sum(math.log(row[-1]) for row in self._lower)

    def mean(self, whitened: Vector) -> float:
        """Of a quantity whose covariances with the points, once whitened, are these."""
        return dot(whitened, self._values)

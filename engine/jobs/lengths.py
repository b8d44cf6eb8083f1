"""How long examples are, from their mean and their longest: for padding, and for attention within documents."""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

# Lengths are taken as log-normal. This spread was measured on generated responses; for other text it has no source.
LOG_SPREAD = 0.7
_POINTS = 200


class Length(NamedTuple):
    positions: float  # in a row of a micro-batch
    span: float  # the mean stretch in which a position attends: long rows hold more of the positions


@lru_cache(maxsize=1)
def _unit_lengths() -> tuple[float, ...]:
    normal = NormalDist(0, LOG_SPREAD)
    return tuple(math.exp(normal.inv_cdf((point + 0.5) / _POINTS)) for point in range(_POINTS))


@lru_cache(maxsize=64)
def quantiles(mean: float, longest: float) -> tuple[float, ...]:
    """Equally likely lengths, shortest first: cut at `longest`, and scaled so that their mean is `mean`."""
    units = _unit_lengths()
    uncut_sum = sum(units)
    for uncut in range(_POINTS, 0, -1):
        scale = (_POINTS * mean - (_POINTS - uncut) * longest) / uncut_sum
        if scale * units[uncut - 1] <= longest:
            return tuple(min(longest, scale * unit) for unit in units)
        uncut_sum -= units[uncut - 1]
    return (longest,) * _POINTS


def mean_when_cut(mean: float, longest: float, seq_len: int) -> float:
    """Cutting the long examples lowers the mean, even if that is below seq_len."""
    return sum(min(length, seq_len) for length in quantiles(mean, longest)) / _POINTS


@lru_cache(maxsize=4096)
def longest_of(count: int, mean: float, longest: float) -> Length:
    """The expected longest of `count` examples: its distribution is one example's, to the power of `count`."""
    if mean >= longest:
        return Length(longest, longest)
    length_sum = square_sum = 0.0
    for point, length in enumerate(quantiles(mean, longest)):
        chance = ((point + 1) / _POINTS) ** count - (point / _POINTS) ** count
        length_sum += chance * length
        square_sum += chance * length**2
    return Length(length_sum, square_sum / length_sum)

"""How long examples are, from their mean and their longest: for padding, and for attention within documents."""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

# Lengths are taken as log-normal. This spread was measured on generated responses; for other text it has no source.
LOG_SPREAD = 0.7
_POINTS = 200
USUAL_FINE_TUNE_SEQ_LEN = 2048  # the median of 599 trainers' examples
TYPICAL_EXAMPLE_TOKENS = 500  # about the median of the published sets in catalogs/data/datasets.csv that fit in it
_HELD_SHARE = 0.98  # of the examples, that a default limit leaves whole


class Length(NamedTuple):
    positions: float  # in a row of a micro-batch
    span: float  # the mean stretch in which a position attends: long rows hold more of the positions


@lru_cache(maxsize=4)
def _unit_lengths(spread: float) -> tuple[float, ...]:
    normal = NormalDist(0, spread)
    return tuple(math.exp(normal.inv_cdf((point + 0.5) / _POINTS)) for point in range(_POINTS))


@lru_cache(maxsize=64)
def quantiles(mean: float, longest: float, spread: float = LOG_SPREAD) -> tuple[float, ...]:
    """Equally likely lengths, shortest first: cut at `longest`, and scaled so that their mean is `mean`."""
    units = _unit_lengths(spread)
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


def share_longer_than(seq_len: int, *, mean: float, longest: float) -> float:
    return sum(length > seq_len for length in quantiles(mean, longest)) / _POINTS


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


def typical_example_tokens(seq_len: int) -> float:
    """A longer limit is taken to mean longer examples: chat sets average about 1,200 tokens, and reasoning 6,000."""
    return min(seq_len, TYPICAL_EXAMPLE_TOKENS * max(1, seq_len / USUAL_FINE_TUNE_SEQ_LEN))


def limit_holding(mean: float | None, longest: float | None) -> int:
    """The usual limit, or the power of two that holds nearly all of the examples."""
    needed = longest or 0.0
    if mean:
        nearly_longest = mean * math.exp(NormalDist(0, LOG_SPREAD).inv_cdf(_HELD_SHARE) - LOG_SPREAD**2 / 2)
        needed = min(nearly_longest, longest or math.inf)
    return max(USUAL_FINE_TUNE_SEQ_LEN, 1 << max(0, math.ceil(needed) - 1).bit_length())

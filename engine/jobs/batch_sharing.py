"""The global batch: the one that was given, or the nearest to the usual one that the GPUs can share evenly."""

import math
from collections.abc import Callable
from functools import lru_cache

from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.kinds import BatchTokens
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.batch_sizes import LEAST_TOKENS_PER_GPU, power_of_two_within

LEAST_TOKENS_PER_CP_RANK = 2048
_USUAL_GPUS_PER_REPLICA = 8  # that tp and pp can be counted on to use, whatever the model
_AXES = ("tp", "pp", "cp")


@lru_cache(maxsize=4096)
def divisors(number: int) -> tuple[int, ...]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return tuple(sorted({*small, *(number // n for n in small)}))


def _most_dp(pins: Scenario, gpus: int) -> int:
    return max(1, gpus // math.prod(getattr(pins, axis) or 1 for axis in _AXES))


def given_batch(scenario: Scenario, *, gpus: int, seq_len: int) -> int | None:
    """`gpus` are those that train."""
    if scenario.accumulation:
        return scenario.accumulation * (scenario.micro_batch or 1) * _most_dp(scenario, gpus)
    if isinstance(scenario.global_batch, BatchTokens):
        return max(1, round(scenario.global_batch.tokens / seq_len))
    return scenario.global_batch


def _suited_batch(usual: int, gpus: int, seq_len: int, *, can_split: bool, rounded: Callable[[float], int]) -> int:
    if gpus <= usual:
        each = rounded(usual / gpus)
        step = 1 << max(0, each.bit_length() - 3)  # round numbers leave micro-batches to choose from
        return gpus * step * rounded(each / step)
    if not can_split:
        return gpus
    least = min(gpus, gpus * LEAST_TOKENS_PER_GPU / seq_len)
    return min((n for n in divisors(gpus) if n >= least), key=lambda n: abs(math.log(n / usual)))


def _can_share(batch: int, pins: Scenario, framework: Framework, *, gpus: int, seq_len: int, allows_cp: bool) -> bool:
    """Whether the axes that are left to the search can be counted on to make dp divide the batch."""
    micro_batch, most_dp = pins.micro_batch or 1, _most_dp(pins, gpus)
    if batch % micro_batch:
        return False
    split = most_dp // math.gcd(most_dp, batch // micro_batch)  # the fewest GPUs in a replica
    free_axes = {axis for axis in _AXES if getattr(pins, axis) is None and axis in framework.layouts.axes}
    if "cp" in free_axes and allows_cp and not framework.layouts.single_mesh:
        most_cp = power_of_two_within(seq_len / LEAST_TOKENS_PER_CP_RANK)
        split //= math.gcd(split, most_cp, max(1, seq_len // (2 * _USUAL_GPUS_PER_REPLICA)))
    return split <= (_USUAL_GPUS_PER_REPLICA if free_axes & {"tp", "pp"} else 1)


def default_batch(
    usual: int, pins: Scenario, framework: Framework, *, gpus: int, seq_len: int, allows_cp: bool, is_ceiling: bool
) -> int:
    """It ignores the pins unless they make it illegal, so pinning a searched layout keeps its batch.

    `gpus` counts any that only generate. With `is_ceiling`, it passes `usual` only if the GPUs leave no other way.
    """
    rounded = math.floor if is_ceiling else round
    trainers = max(1, gpus - (pins.rollout_gpus or 0)) if pins.generates else gpus
    for count in dict.fromkeys((gpus, trainers)):
        batch = _suited_batch(usual, count, seq_len, can_split=bool(framework.layouts.axes), rounded=rounded)
        if _can_share(batch, pins, framework, gpus=trainers, seq_len=seq_len, allows_cp=allows_cp):
            return batch
    unit = (pins.micro_batch or 1) * _most_dp(pins, trainers)
    return unit * max(1, rounded(batch / unit))

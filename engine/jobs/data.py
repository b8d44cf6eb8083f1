"""Tokens, examples, batches and steps."""

import math
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.inputs.kinds import BatchTokens
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.recipe import Recipe

USUAL_SEQ_LEN = 4096
FINE_TUNE_BATCH = 64
# The usual batch in tokens, for models of at least so many parameters. A convention, with no source.
_USUAL_BATCH_TOKENS = ((6e9, 2**22), (2.5e9, 2**21), (1e9, 2**20), (0, 2**19))
# With fewer tokens than this for each GPU in a step, no way of splitting the model keeps them busy.
_LEAST_TOKENS_PER_GPU = 1024


class Data(NamedTuple):
    tokens: int  # real ones
    seq_len: int
    tokens_per_sequence: float  # less than seq_len when padded
    global_batch: int
    usual_batch: int  # what the default would be on few GPUs

    @property
    def steps(self) -> int:
        # Rounded first, so that float error can't add a step.
        return max(1, math.ceil(round(self.tokens / self.tokens_per_step, 9)))

    @property
    def tokens_per_step(self) -> float:
        return self.global_batch * self.tokens_per_sequence

    @property
    def positions_per_step(self) -> int:
        """Tokens that the GPUs process, padding included."""
        return self.global_batch * self.seq_len


@lru_cache(maxsize=4096)
def divisors(number: int) -> tuple[int, ...]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return tuple(sorted({*small, *(number // n for n in small)}))


def _usual_batch(scenario: Scenario, params: int, seq_len: int) -> int:
    if scenario.examples is not None or scenario.method != "full":
        return FINE_TUNE_BATCH
    tokens = next(tokens for least, tokens in _USUAL_BATCH_TOKENS if params >= least)
    return max(1, round(tokens / seq_len))


def _suited_batch(usual: int, gpus: int, seq_len: int, can_split: bool) -> int:
    """The batch nearest to the usual one that the GPUs can share evenly."""
    if gpus <= usual:
        each = round(usual / gpus)
        step = 1 << max(0, each.bit_length() - 3)  # round numbers leave micro-batches to choose from
        return gpus * step * round(each / step)
    if not can_split:
        return gpus
    least = min(gpus, gpus * _LEAST_TOKENS_PER_GPU / seq_len)
    return min((n for n in divisors(gpus) if n >= least), key=lambda n: abs(math.log(n / usual)))


def _default_batch(scenario: Scenario, recipe: Recipe, usual: int, gpus: int, seq_len: int) -> int:
    """It ignores the pins unless they make it illegal, so pinning a searched layout keeps its batch."""
    pinned = {axis: getattr(scenario, axis) for axis in ("tp", "pp", "cp")}
    batch = _suited_batch(usual, gpus, seq_len, can_split=bool(recipe.framework.axes))
    most_dp = max(1, gpus // math.prod(degree or 1 for degree in pinned.values()))
    micro_batch = scenario.micro_batch or 1
    has_free_axis = any(degree is None and axis in recipe.framework.axes for axis, degree in pinned.items())
    if has_free_axis and batch % micro_batch == 0 and most_dp <= 8 * (batch // micro_batch):
        return batch
    unit = micro_batch * most_dp
    return unit * max(1, round(batch / unit))


def data_of(
    scenario: Scenario, recipe: Recipe, *, params: int, active_params: int, max_seq_len: int, gpus: int
) -> Data:
    seq_len = scenario.seq_len or min(USUAL_SEQ_LEN, max_seq_len or USUAL_SEQ_LEN)
    tokens_per_sequence: float = seq_len
    if scenario.examples is None:
        tokens = scenario.tokens or scenario.tokens_per_param * active_params
    else:
        example = scenario.tokens_per_example or seq_len
        if not scenario.packing:
            example = tokens_per_sequence = min(example, seq_len)
        tokens = scenario.examples * example * scenario.epochs
    usual = _usual_batch(scenario, params, seq_len)
    batch = scenario.global_batch
    if isinstance(batch, BatchTokens):
        batch = max(1, round(batch.tokens / seq_len))
    batch = batch or _default_batch(scenario, recipe, usual, gpus, seq_len)
    return Data(max(1, round(tokens)), seq_len, tokens_per_sequence, batch, usual)

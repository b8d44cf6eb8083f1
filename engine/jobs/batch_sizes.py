"""The batch that an expert would choose for a run, before the GPUs must share it evenly."""

import math

from llmplan.engine.jobs.lengths import TYPICAL_EXAMPLE_TOKENS

LEAST_STEPS = 100  # a judgement, with no source

# Tokens in a step = coefficient × FLOPs^exponent. The dense law is our fit to 56 published runs: 4,194,304 tokens at
# 1e23 FLOPs. The MoE law is Ling's (arXiv 2507.17702).
_DENSE_LAW = (2**22 / 1e23**0.25, 0.25)
_MOE_LAW = (0.0694, 0.3644)
# Tokens for each GPU in a step, below which the speed falls by a tenth or more in this planner's own model.
_BUSY_MOE_TOKENS = 16_384
_BUSY_DENSE_TOKENS = 4096
_LARGE_DENSE_PARAMS = 30e9
LEAST_TOKENS_PER_GPU = 1024  # the least in 38 published runs

# The median of 599 trainers' examples, and Olmo Hybrid's supervised batch.
_PACKED_TOKENS_RANGE = (32_768, 1_048_576)
_AMPLE_STEPS = 2000  # a judgement: with more, a larger batch is worth having
_PACKED_TOKENS_PER_GPU = 8192  # the examples' lower quartile
_SHORT_EXAMPLE_TOKENS = 128  # of the published sets for fine-tuning, only one has a lower mean
# The examples' medians: rows in a step, and rows for each GPU.
_UNPACKED_ROWS, _UNPACKED_ROWS_PER_GPU = 16, 8
# With `steps`, the batch decides the work, so it can't follow the GPUs. Up to 64 of them can share this one.
ROWS_WITH_STEPS = 64


def nearest_power_of_two(value: float) -> int:
    return 1 << max(0, round(math.log2(value)))


def power_of_two_within(value: float) -> int:
    return 1 << max(0, int(value).bit_length() - 1)


def critical_batch_tokens(run_tokens: float) -> float:
    """At this batch, a loss takes twice the tokens (Power Lines, arXiv 2505.13738; its coefficient is unchecked)."""
    return 96.5 * math.pow(run_tokens, 0.462)


def efficient_batch_tokens(run_tokens: float) -> float:
    """Beyond this batch, a dense model needs over 20% more steps than scaling predicts (arXiv 2410.21676)."""
    return 17.8 * math.pow(run_tokens, 0.47)


def busy_tokens_per_gpu(*, active_params: int, is_moe: bool) -> int:
    """With fewer in a step, GPUs spend much of it waiting."""
    if is_moe:
        return _BUSY_MOE_TOKENS
    return _BUSY_DENSE_TOKENS if active_params < _LARGE_DENSE_PARAMS else LEAST_TOKENS_PER_GPU


def pretraining_batch_tokens(*, run_tokens: float, active_params: int, is_moe: bool, gpus: int) -> int:
    """It is doubled once for GPUs that would starve, which costs about 5% of the compute (arXiv 2607.01487)."""
    coefficient, exponent = _MOE_LAW if is_moe else _DENSE_LAW
    tokens = nearest_power_of_two(coefficient * math.pow(6 * active_params * run_tokens, exponent))
    is_starved = tokens < gpus * busy_tokens_per_gpu(active_params=active_params, is_moe=is_moe)
    if is_starved and 2 * tokens <= critical_batch_tokens(run_tokens):
        tokens *= 2
    return min(tokens, power_of_two_within(run_tokens / LEAST_STEPS))


def pretraining_batch_tokens_for_steps(*, steps: int, active_params: int, is_moe: bool) -> int:
    """The same law, solved for a run of `steps` times the batch."""
    coefficient, exponent = _MOE_LAW if is_moe else _DENSE_LAW
    at_one_token_a_step = coefficient * math.pow(6 * active_params * steps, exponent)
    return nearest_power_of_two(math.pow(at_one_token_a_step, 1 / (1 - exponent)))


def _in_powers_of_two(most_rows: float, gpus: int) -> int:
    if most_rows < gpus:
        return power_of_two_within(most_rows)
    return gpus * power_of_two_within(most_rows / gpus)


def packed_batch_rows(*, run_tokens: float, examples_seen: float | None, seq_len: int, gpus: int, is_moe: bool) -> int:
    """Examples go by their count and not their length, or shorter ones could get a smaller, slower batch."""
    typical_tokens = short_tokens = run_tokens
    if examples_seen:
        typical_tokens = examples_seen * TYPICAL_EXAMPLE_TOKENS
        short_tokens = min(run_tokens, examples_seen * _SHORT_EXAMPLE_TOKENS)
    least, most = _PACKED_TOKENS_RANGE
    busy_tokens = gpus * (_BUSY_MOE_TOKENS if is_moe else _PACKED_TOKENS_PER_GPU)
    wanted_tokens = max(least, nearest_power_of_two(typical_tokens / _AMPLE_STEPS), busy_tokens)
    return _in_powers_of_two(min(wanted_tokens, most, short_tokens / LEAST_STEPS) / seq_len, gpus)


def unpacked_batch_rows(*, examples_seen: float, gpus: int) -> int:
    wanted_rows = max(_UNPACKED_ROWS, gpus * _UNPACKED_ROWS_PER_GPU)
    return _in_powers_of_two(min(wanted_rows, examples_seen / LEAST_STEPS), gpus)

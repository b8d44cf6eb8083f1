"""Tokens, examples, batches and steps."""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.kinds import BatchTokens
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.lengths import Length, longest_of, mean_when_cut
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Shape

USUAL_SEQ_LEN = 4096
FINE_TUNE_BATCH = 64
POST_TRAINING_STEPS = 1000  # where nothing says how long to run
# The usual batch in tokens, for models of at least so many parameters. A convention, with no source.
_USUAL_BATCH_TOKENS = ((6e9, 2**22), (2.5e9, 2**21), (1e9, 2**20), (0, 2**19))
# With fewer tokens than this for each GPU in a step, no way of splitting the model keeps them busy.
_LEAST_TOKENS_PER_GPU = 1024
LEAST_TOKENS_PER_CP_RANK = 2048
_USUAL_GPUS_PER_REPLICA = 8  # that tp and pp can be counted on to use, whatever the model

# How a row is filled: with more examples, or with padding up to the micro-batch's longest or to seq_len.
# Unpadded examples are joined end to end, and shared out so that every GPU gets about as many tokens.
Filling = Literal["packed", "longest", "max", "unpadded"]


class Data(NamedTuple):
    tokens: int  # real ones
    seq_len: int
    tokens_per_sequence: float  # less than seq_len when padded
    global_batch: int
    usual_batch: int  # what the default would be on few GPUs
    mean_example: float
    longest_example: float
    filling: Filling
    rows_per_example: int = 1  # a pair has two; the batches count pairs, and tokens_per_sequence both sides
    updates_per_step: float = 1
    is_generated: bool = False

    @property
    def sequences_per_step(self) -> float:
        return self.updates_per_step * self.global_batch

    @property
    def steps(self) -> int:
        # Rounded first, so that float error can't add a step.
        return max(1, math.ceil(round(self.tokens / self.tokens_per_step, 9)))

    @property
    def tokens_per_step(self) -> float:
        return self.sequences_per_step * self.tokens_per_sequence

    @property
    def positions_per_step(self) -> int:
        """In full rows."""
        return self.global_batch * self.rows_per_example * self.seq_len

    @property
    def is_ragged(self) -> bool:
        """Whether micro-batches differ in length."""
        return self.filling == "longest" and self.mean_example < self.longest_example

    def mean_length(self, micro_batch: int) -> Length:
        """What time follows, padding included."""
        if self.filling == "longest":
            return longest_of(micro_batch * self.rows_per_example, self.mean_example, self.longest_example)
        if self.filling == "unpadded":
            return longest_of(1, self.mean_example, self.longest_example)
        if self.filling == "max":
            return Length(self.seq_len, self.seq_len)
        return Length(self.seq_len, longest_of(1, self.mean_example, self.longest_example).span)

    def processed_per_step(self, micro_batch: int) -> float:
        """Tokens that the GPUs process, padding included. Logs of generated text count only the real ones."""
        if self.is_generated:
            return self.tokens_per_step
        return self.global_batch * self.rows_per_example * self.mean_length(micro_batch).positions

    def padding_factor(self, micro_batch: int) -> float:
        """Tokens processed for each real one."""
        return self.processed_per_step(micro_batch) / self.tokens_per_step

    def peak_tokens(self, micro_batch: int) -> float:
        """In the largest micro-batch."""
        rows = micro_batch * self.rows_per_example
        if self.filling == "unpadded":
            return self.longest_example + (rows - 1) * self.mean_example
        return rows * self.peak_length.positions

    @property
    def example_tokens(self) -> float:
        """What one more example adds to a micro-batch, at least."""
        return self.peak_tokens(2) - self.peak_tokens(1)

    @property
    def peak_length(self) -> Length:
        """What memory follows."""
        positions = self.longest_example if self.filling in ("longest", "unpadded") else self.seq_len
        return Length(positions, positions)


@lru_cache(maxsize=4096)
def divisors(number: int) -> tuple[int, ...]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return tuple(sorted({*small, *(number // n for n in small)}))


def _usual_batch(scenario: Scenario, params: int, seq_len: int) -> int:
    if scenario.examples is not None or scenario.method != "full" or scenario.objective != "train":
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


def _default_batch(scenario: Scenario, recipe: Recipe, usual: int, gpus: int, seq_len: int, most_cp: int) -> int:
    """It ignores the pins unless they make it illegal, so pinning a searched layout keeps its batch."""
    pinned = {axis: getattr(scenario, axis) for axis in ("tp", "pp", "cp")}
    batch = _suited_batch(usual, gpus, seq_len, can_split=bool(recipe.framework.axes))
    most_dp = max(1, gpus // math.prod(degree or 1 for degree in pinned.values()))
    micro_batch = scenario.micro_batch or 1
    has_free_axis = any(degree is None and axis in recipe.framework.axes for axis, degree in pinned.items())
    cp = math.gcd(most_cp, most_dp // math.gcd(most_dp, batch))
    if has_free_axis and batch % micro_batch == 0 and most_dp <= _USUAL_GPUS_PER_REPLICA * cp * (batch // micro_batch):
        return batch
    unit = micro_batch * most_dp
    return unit * max(1, round(batch / unit))


def _most_cp(scenario: Scenario, recipe: Recipe, seq_len: int) -> int:
    """The largest that the search can be counted on to add to tp and pp."""
    framework = recipe.framework
    if scenario.cp or framework.single_mesh or not {"tp", "pp", "cp"}.issubset(framework.axes):
        return 1
    power_of_two = 1 << (max(1, seq_len // LEAST_TOKENS_PER_CP_RANK).bit_length() - 1)
    return math.gcd(power_of_two, max(1, seq_len // (2 * _USUAL_GPUS_PER_REPLICA)))


def global_batch_of(scenario: Scenario, recipe: Recipe, usual: int, gpus: int, seq_len: int, most_cp: int = 1) -> int:
    if scenario.accumulation:
        dp = max(1, gpus // ((scenario.tp or 1) * (scenario.pp or 1) * (scenario.cp or 1)))
        return scenario.accumulation * (scenario.micro_batch or 1) * dp
    if isinstance(scenario.global_batch, BatchTokens):
        return max(1, round(scenario.global_batch.tokens / seq_len))
    return scenario.global_batch or _default_batch(scenario, recipe, usual, gpus, seq_len, most_cp)


def _filling(scenario: Scenario, recipe: Recipe) -> Filling:
    """Pairs are never packed, as each side's probability is summed by itself."""
    if scenario.packing and scenario.objective != "dpo":
        return "packed"
    if scenario.padding == "max":
        return "max"
    return "unpadded" if scenario.objective == "dpo" and recipe.framework.removes_padding else "longest"


def data_of(scenario: Scenario, recipe: Recipe, shape: Shape, *, params: int, active_params: int, gpus: int) -> Data:
    seq_len = scenario.seq_len or min(USUAL_SEQ_LEN, shape.max_seq_len or USUAL_SEQ_LEN)
    given_mean, given_longest = scenario.tokens_per_example, scenario.longest_example
    if given_mean and given_longest and given_mean > given_longest:
        raise InputError(f"is less than the mean, tokens_per_example ({given_mean:,.0f})", "longest_example")
    longest = min(given_longest or seq_len, seq_len)
    mean = min(given_mean or longest, longest)
    if given_mean and given_longest and given_longest > seq_len:
        mean = mean_when_cut(given_mean, given_longest, seq_len)
    rows, filling = 2 if scenario.objective == "dpo" else 1, _filling(scenario, recipe)
    tokens_per_sequence = seq_len if filling == "packed" else rows * mean
    usual = _usual_batch(scenario, params, seq_len)
    most_cp = _most_cp(scenario, recipe, seq_len) if architecture_of(shape).allows_any_pp_and_cp else 1
    batch = global_batch_of(scenario, recipe, usual, gpus, seq_len, most_cp)
    if scenario.examples:
        # Packing splits an example that is too long for a row, and padding cuts it short.
        kept = (given_mean or mean) if filling == "packed" else tokens_per_sequence
        tokens = scenario.examples * kept * scenario.epochs
    elif scenario.steps or (scenario.objective != "train" and not scenario.has("tokens", "tokens_per_param")):
        tokens = math.floor((scenario.steps or POST_TRAINING_STEPS) * batch * tokens_per_sequence)
    else:
        tokens = scenario.tokens or scenario.tokens_per_param * active_params
    return Data(max(1, round(tokens)), seq_len, tokens_per_sequence, batch, usual, mean, longest, filling, rows)

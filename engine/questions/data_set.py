"""What a data set's measured lengths mean for a run: how much is cut, and how much is padding."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmplan.engine.inputs.scenario import Scenario

PROMPTS_ALONE = "prompts alone"  # a shape
_SHORTEST_BIN = 16


class BadRow(NamedTuple):
    where: str  # such as "line 12"
    why: str


class Bin(NamedTuple):
    up_to: int
    share: float


class Size(NamedTuple):
    """Of a data set. Lengths are in tokens, and None where they are not known."""

    examples: int
    mean: float | None
    longest: int | None
    mean_prompt: float | None
    longest_prompt: int | None = None


def _weighted_mean(means: Sequence[tuple[int, float | None]]) -> float | None:
    known = [(count, mean) for count, mean in means if mean]
    return round(sum(count * mean for count, mean in known) / sum(count for count, _ in known), 1) if known else None


def keys_for_sizes(sizes: Sequence[Size], scenario: Scenario, most_examples: int | None) -> dict[str, object]:
    """A number of steps stands, as it does in every trainer, however many examples there are."""
    examples = sum(size.examples for size in sizes)
    keys: dict[str, object] = {} if scenario.has("steps") else {"examples": min(examples, most_examples or examples)}
    if scenario.generates:  # the answers in the data are not what will be generated
        mean, cap = _weighted_mean([(size.examples, size.mean_prompt) for size in sizes]), scenario.max_prompt_tokens
        longest_prompts = [size.longest_prompt or 0 for size in sizes]
        keys["prompt_tokens"] = mean and min(mean, cap or mean)
        keys["max_prompt_tokens"] = min(max(longest_prompts), cap or math.inf) if all(longest_prompts) else None
    else:
        keys["tokens_per_example"] = _weighted_mean([(size.examples, size.mean) for size in sizes])
        longest = [size.longest or 0 for size in sizes]
        keys["longest_example"] = max(longest) if all(longest) else None
    return {key: value for key, value in keys.items() if value is not None}


class DataSet(NamedTuple):
    examples: int
    measured: int  # fewer than `examples` in a sample
    shares: Mapping[int, float]  # of the sequences, by their length in tokens. A pair is two sequences
    longest: int
    shapes: tuple[str, ...]
    tokenizer: str  # what counted the tokens; empty for an estimate
    bad_count: int
    first_bad: tuple[BadRow, ...]
    caveats: tuple[str, ...]
    media_keys: Mapping[str, object]  # that describe its images and video
    left_out: tuple[str, ...] = ()  # columns of text that are not counted

    @property
    def is_sampled(self) -> bool:
        return self.measured < self.examples

    @property
    def is_exact(self) -> bool:
        return bool(self.tokenizer) and not self.is_sampled

    @property
    def mean(self) -> float:
        return sum(length * share for length, share in self.shares.items())

    def kept_mean(self, seq_len: int) -> float:
        return sum(min(length, seq_len) * share for length, share in self.shares.items())

    def truncated_share(self, seq_len: int) -> float:
        return sum(share for length, share in self.shares.items() if length > seq_len)

    def lost_share(self, seq_len: int) -> float:
        return 1 - self.kept_mean(seq_len) / self.mean

    def padding_share(self, seq_len: int, micro_batch: int | None) -> float:
        """Of the positions, when padded to the longest in a shuffled micro-batch or, with None, to seq_len.

        The longest of n has one example's distribution function, to the power of n.
        """
        padded_length = float(seq_len)
        if micro_batch is not None:
            padded_length = below = 0.0
            for length, share in sorted(self.shares.items()):
                padded_length += min(length, seq_len) * ((below + share) ** micro_batch - below**micro_batch)
                below += share
        return max(0.0, round(1 - self.kept_mean(seq_len) / padded_length, 9))

    def histogram(self) -> list[Bin]:
        """By powers of two, from the first bin that holds anything to the last."""
        by_power: dict[int, float] = defaultdict(float)
        for length, share in self.shares.items():
            by_power[(max(length, _SHORTEST_BIN) - 1).bit_length()] += share
        return [Bin(2**power, by_power[power]) for power in range(min(by_power), max(by_power) + 1)]

    def keys_for(
        self, scenario: Scenario, most_examples: int | None = None, others: Sequence[Size] = ()
    ) -> dict[str, object]:
        """`others` are trained on too."""
        is_prompts = self.shapes == (PROMPTS_ALONE,)
        size = Size(self.examples, self.mean, self.longest, None)
        if is_prompts:
            size = size._replace(mean_prompt=self.mean, longest_prompt=self.longest)
        keys = keys_for_sizes([size, *others], scenario, most_examples)
        return keys if others else keys | dict(self.media_keys)

"""What a data set's measured lengths mean for a run: how much is cut, and how much is padding."""

from collections import defaultdict
from collections.abc import Mapping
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
        """Of the sequences."""
        return sum(share for length, share in self.shares.items() if length > seq_len)

    def lost_share(self, seq_len: int) -> float:
        """Of the tokens."""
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

    def keys_for(self, scenario: Scenario, most_examples: int | None = None) -> dict[str, object]:
        """A number of steps stands, as it does in every trainer, however many examples there are."""
        count = {} if scenario.has("steps") else {"examples": min(self.examples, most_examples or self.examples)}
        if scenario.generates:  # the answers in the file are not what will be generated
            return {**count, "prompt_tokens": round(self.mean, 1)} if self.shapes == (PROMPTS_ALONE,) else {**count}
        return {**count, "tokens_per_example": round(self.mean, 1), "longest_example": self.longest}

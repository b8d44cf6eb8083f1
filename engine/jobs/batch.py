"""The data of one step: its rows, their lengths and their padding."""

from dataclasses import dataclass
from typing import Literal

from llmplan.engine.jobs.lengths import Length, longest_of

# How a row is filled: with more examples, or with padding up to the micro-batch's longest or to seq_len.
# Unpadded examples are joined end to end, and shared out so that every GPU gets about as many tokens.
Filling = Literal["packed", "longest", "max", "unpadded"]


@dataclass(frozen=True)
class Batch:
    seq_len: int
    tokens_per_sequence: float  # less than seq_len when padded
    global_batch: int
    mean_example: float
    longest_example: float
    filling: Filling
    rows_per_example: int = 1  # a pair has two; the batches count pairs, and tokens_per_sequence both sides
    updates_per_step: float = 1
    is_generated: bool = False
    micro_batch_tokens: int | None = None  # a budget for one GPU
    evaluated_rows: float = 0  # in one evaluation: rows or pairs, or prompts where text is generated
    eval_every: int = 0  # steps; 0 where nothing is evaluated

    @property
    def evaluated_per_step(self) -> float:
        return self.evaluated_rows / self.eval_every if self.eval_every else 0

    @property
    def sequences_per_step(self) -> float:
        return self.updates_per_step * self.global_batch

    @property
    def tokens_per_step(self) -> float:
        return self.sequences_per_step * self.tokens_per_sequence

    @property
    def positions_per_step(self) -> int:
        """Every row counts as full."""
        return self.global_batch * self.rows_per_example * self.seq_len

    @property
    def rows_may_be_short(self) -> bool:
        return self.filling in ("longest", "unpadded") and self.mean_example < self.seq_len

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

    @property
    def example_tokens(self) -> float:
        """What one more example adds to a micro-batch, at least."""
        return self.rows_per_example * (self.mean_example if self.filling == "unpadded" else self.peak_length.positions)

    def peak_tokens(self, micro_batch: int, cp: int = 1) -> float:
        """The tokens of the largest micro-batch, on one GPU. A budget fills up, as far as its rows can fill it."""
        rows, longest = micro_batch * self.rows_per_example, self.peak_length.positions
        if self.micro_batch_tokens:
            return max(self.rows_per_example * longest / cp, min(self.micro_batch_tokens, rows * longest / cp))
        if self.filling == "unpadded":
            return (longest + (rows - 1) * self.mean_example) / cp
        return rows * longest / cp

    @property
    def peak_length(self) -> Length:
        """What memory follows."""
        positions = self.longest_example if self.filling in ("longest", "unpadded") else self.seq_len
        return Length(positions, positions)

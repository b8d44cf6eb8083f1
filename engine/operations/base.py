"""What every operation gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmplan.engine.operations.setting import Adapters, Setting, Shard
from llmplan.engine.operations.work import Collective, MemoryTraffic, Work


class Weights(NamedTuple):
    """Parameters, before any sharding."""

    dense: int = 0
    routed: int = 0  # in routed experts
    unvisited: int = 0  # of the routed ones, by any one token
    borrowed: int = 0  # used here and counted elsewhere, as by a tied output layer
    adapters: int = 0
    routed_adapters: int = 0

    @property
    def total(self) -> int:
        return self.dense + self.routed

    @property
    def active(self) -> int:
        return self.total - self.unvisited


def sum_weights(weights: Iterable[Weights]) -> Weights:
    return Weights(*map(sum, zip(*weights, strict=True)))


class Cost(NamedTuple):
    """What an operation costs for each token, on one GPU."""

    work: tuple[Work, ...] = ()
    flops: float = 0  # of the forward pass, as MFU counts them: products, attention and scans
    backward_flops: float = 0
    saved_bytes: float = 0  # for the backward pass
    saved_input_bytes: float = 0  # the part of that which is freed if what the operation `reads` runs again
    saved_inner_bytes: float = 0  # the part which is freed if the operation itself runs again
    output_bytes: float = 0  # kept instead, by a recomputation that skips this operation; see recomputation.py
    scratch_bytes: float = 0  # alive only while it runs
    logit_bytes: float = 0  # alive only during the loss
    logit_tokens: float = math.inf  # the most whose logits are alive at once
    kv_cache_bytes: float = 0  # for a whole sequence, not a token: what generation keeps

    def for_rows(self, rows: float) -> "Cost":
        """For an operation that runs on this many rows for each token."""
        return self._replace(
            work=tuple(_scaled(work, rows) for work in self.work),
            flops=rows * self.flops,
            backward_flops=rows * self.backward_flops,
            saved_bytes=rows * self.saved_bytes,
            saved_input_bytes=rows * self.saved_input_bytes,
            saved_inner_bytes=rows * self.saved_inner_bytes,
            output_bytes=rows * self.output_bytes,
            scratch_bytes=rows * self.scratch_bytes,
            logit_bytes=rows * self.logit_bytes,
        )


def _scaled(work: Work, rows: float) -> Work:
    if isinstance(work, MemoryTraffic) and work.is_per_call:
        return work
    if isinstance(work, Collective):
        return work._replace(amount=rows * work.amount, all_to_all_bytes=rows * work.all_to_all_bytes)
    return work._replace(amount=rows * work.amount)


class Divides(NamedTuple):
    """A rule of parallelism: the product of these axes' degrees must divide `size`. With size 1, it forbids them."""

    axes: tuple[str, ...]
    size: int
    what: str  # ends "must divide the 32 …" or, with size 1, "must be 1 with …"
    may_copy: bool = False  # a multiple of size is legal too: each GPU then holds a copy
    binds_pins: bool = True  # otherwise only the search keeps to it

    def allows(self, degree: int) -> bool:
        return self.size % degree == 0 or (self.may_copy and degree % self.size == 0)


@dataclass(frozen=True, kw_only=True)
class Operation(ABC):
    """`role` names it to a recomputation, and `reads` is the role of the operation that made its input."""

    role: str = ""
    reads: str = ""

    def weights(self, adapters: Adapters | None) -> Weights:
        return Weights()

    @abstractmethod
    def cost(self, setting: Setting, shard: Shard) -> Cost: ...

    def rules(self) -> Iterable[Divides]:
        return ()


@dataclass(frozen=True)
class OnRows(Operation):
    """Another operation, run on more or fewer rows than its block has tokens."""

    operation: Operation
    rows: float

    def weights(self, adapters: Adapters | None) -> Weights:
        return self.operation.weights(adapters)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        return self.operation.cost(setting, shard).for_rows(self.rows)

    def rules(self) -> Iterable[Divides]:
        return self.operation.rules()

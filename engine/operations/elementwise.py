"""Activations, rotary positions and residual additions. Memory bandwidth limits them, so MFU leaves them out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmplan.engine.operations.base import Cost, Operation
from llmplan.engine.operations.setting import Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

ActivationStyle = Literal["usual", "relu", "stepwise"]  # stepwise: written out as several operations
_MASK_BYTES = 1


class _Form(NamedTuple):
    """In tensors of the operation's width. Counted from transformers' code."""

    saved: int
    moved: int
    launches: int


_FUSED_GATE = _Form(saved=2, moved=3, launches=1)
_EAGER_GATE = _Form(saved=3, moved=5, launches=2)
_UNGATED = {
    "usual": _Form(saved=1, moved=2, launches=1),
    "relu": _Form(saved=0, moved=2, launches=1),  # it needs only its output, which the next product saves
    "stepwise": _Form(saved=4, moved=18, launches=8),
}
_FUSED_ROTARY = _Form(saved=0, moved=2, launches=1)
_EAGER_ROTARY = _Form(saved=0, moved=10, launches=10)


@dataclass(frozen=True)
class Activation(Operation):
    """f(x), or f(g) · x when gated (Shazeer 2020). It saves its inputs and, unfused, f(g)."""

    width: int
    is_gated: bool = True
    style: ActivationStyle = "usual"

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels = setting.kernels
        if self.is_gated:
            form = _FUSED_GATE if kernels.fuses_gate else _EAGER_GATE
        else:
            form = _UNGATED["usual" if kernels.fused else self.style]
        tensor_bytes = self.width / shard.tp * kernels.value_bytes
        work = MemoryTraffic(
            "fused" if form.launches == 1 else "eager", form.moved * tensor_bytes, launches=form.launches
        )
        gradients = 3 if self.is_gated else 2  # going back: its output's, and each input's
        return Cost((work,), saved_bytes=form.saved * tensor_bytes, scratch_bytes=gradients * tensor_bytes)


@dataclass(frozen=True)
class Rotary(Operation):
    """x·cos + rotate(x)·sin on queries and keys (Su et al. 2021). It saves nothing for each token."""

    width: int

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels = setting.kernels
        tensor_bytes = self.width / shard.tp * kernels.value_bytes
        if kernels.fused:
            return Cost((MemoryTraffic("fused", _FUSED_ROTARY.moved * tensor_bytes),))
        return Cost((MemoryTraffic("eager", _EAGER_ROTARY.moved * tensor_bytes, launches=_EAGER_ROTARY.launches),))


@dataclass(frozen=True)
class ResidualAdd(Operation):
    """x + dropout(y): two reads and a write. Dropout saves a byte a value (Korthikanti et al. 2022)."""

    width: int
    has_dropout: bool = False

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels, values = setting.kernels, self.width * shard.stream_share
        addition = MemoryTraffic("fused", 3 * values * kernels.stream_bytes)
        if not self.has_dropout:
            return Cost((addition,))
        if kernels.fused:
            dropout = MemoryTraffic("fused", values * _MASK_BYTES, launches=0)
        else:
            dropout = MemoryTraffic("eager", values * (2 * kernels.value_bytes + _MASK_BYTES))
        return Cost((addition, dropout), saved_bytes=values * _MASK_BYTES)

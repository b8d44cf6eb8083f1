"""Mixing the copies of a widened residual stream."""

from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Operation
from llmplan.engine.operations.setting import Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

_FUSED_LAUNCHES = 3
_EAGER_LAUNCHES = 90  # 20 rounds of Sinkhorn's normalisation take four each


@dataclass(frozen=True)
class StreamMixing(Operation):
    """x ← M·x + p·f(qᵀx), for n copies x of the stream (Xie et al. 2025, arXiv 2512.24880).

    The copies are read to make the block's input, then read again and written. Their norm has saved them, so
    this saves only the block's output.
    """

    width: int
    copies: int

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels = setting.kernels
        copy_bytes = self.width * shard.stream_share * kernels.stream_bytes
        moved_bytes = (3 * self.copies + 2) * copy_bytes
        if kernels.fused:
            return Cost((MemoryTraffic("fused", moved_bytes, launches=_FUSED_LAUNCHES),), saved_bytes=copy_bytes)
        return Cost((MemoryTraffic("eager", 2 * moved_bytes, launches=_EAGER_LAUNCHES),), saved_bytes=copy_bytes)

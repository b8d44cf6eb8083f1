"""Recurrences that carry a state of fixed size along the sequence, so that a token's cost doesn't grow with it."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmplan.engine.operations.base import Cost, Divides, Operation, Weights
from llmplan.engine.operations.setting import FP32_BYTES, Adapters, Setting, Shard
from llmplan.engine.operations.work import Collective, Flops, MemoryTraffic, Work

_DELTA_CHUNK_TOKENS = 64
_MAMBA2_CHUNK_TOKENS = 128
_MAMBA1_CHUNK_TOKENS = 2048
_SLOW_PASSES = 3  # over what PyTorch's scan saves: it is written, read, and has temporaries as large; no source
# transformers' scans loop over the chunks in Python (modeling_qwen3_5.py, 5.27). Each turn slices whole tensors, and
# the gradient of each slice is as large as its tensor: it is zeroed, and added to the sum. So that is quadratic.
_SLOW_LAUNCHES_PER_CHUNK = 16
# Until 5.15 it also looped over the 63 rows of a chunk, with six launches each. A year's releases are taken as half so.
_SLOW_LAUNCHES_PER_CALL = 40 + 63 * 6 // 2
_SLICE_GRADIENT_PASSES = 20  # over an FP32 tensor of the output's size, for each chunk


class _Form(NamedTuple):
    """One kind of scan, for a token. Widths are numbers of values."""

    flops: float
    channels: int  # of its output
    input_width: int
    saved_width: float  # beside its output
    state_width: int
    chunk_tokens: int  # the backward pass rebuilds a state, and its gradient, for each chunk
    launches: int
    slow_bytes_per_channel: int  # that transformers' own scan saves, as its hooks report on a CPU
    loops_over_chunks: bool = False  # in that scan


@dataclass(frozen=True)
class _Scan(Operation):
    """Context parallelism gives each GPU whole sequences of a few heads, by all-to-alls (Megatron-LM d98e8a6)."""

    @property
    @abstractmethod
    def form(self) -> _Form: ...

    def _slow_work(self, setting: Setting, shard: Shard, saved_bytes: float) -> list[Work]:
        form = self.form
        chunks = setting.seq_len / form.chunk_tokens
        if not form.loops_over_chunks:
            return [MemoryTraffic("eager", _SLOW_PASSES * saved_bytes, launches=chunks)]
        launches = _SLOW_LAUNCHES_PER_CALL + _SLOW_LAUNCHES_PER_CHUNK * chunks
        slicing_bytes = chunks * _SLICE_GRADIENT_PASSES * FP32_BYTES * form.channels / shard.tp
        forward_bytes = _SLOW_PASSES * saved_bytes
        return [
            MemoryTraffic("eager", forward_bytes, backward=2 + slicing_bytes / forward_bytes, launches=0),
            MemoryTraffic("eager", 0, launches=launches),
        ]

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        form, bytes_per_width = self.form, setting.kernels.value_bytes / shard.tp
        flops = form.flops / shard.tp
        in_and_out_bytes = (form.input_width + form.channels) * bytes_per_width
        state_bytes = form.state_width * FP32_BYTES / shard.tp
        work: list[Work] = [Flops("scan", flops, launches=form.launches), Collective("cp", 0, 1, in_and_out_bytes)]
        saved_bytes = (form.saved_width + form.channels) * bytes_per_width
        if not setting.has_fast_kernel:
            saved_bytes = form.slow_bytes_per_channel * form.channels / shard.tp
            work += self._slow_work(setting, shard, saved_bytes)
        return Cost(
            tuple(work),
            flops=flops,
            backward_flops=2 * flops,
            saved_bytes=saved_bytes,
            scratch_bytes=2 * form.state_width * bytes_per_width / form.chunk_tokens,
            kv_cache_bytes=state_bytes,
        )


@dataclass(frozen=True)
class DeltaRule(_Scan):
    """S ← α·S·(I − β·k·kᵀ) + β·v·kᵀ, and o = S·q (Yang et al. 2024): four matmuls, so 8·dk·dv FLOPs a head.

    flash-linear-attention saves q, k, v, the gates and a row of each chunk's 64 × 64 matrix. With a decay α for
    each channel (Kimi Linear, arXiv 2510.26692), the gate is as wide as k, and there are two such matrices.
    q and k are first repeated for every value head.
    """

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    decays_each_channel: bool = False

    @property
    def _decays(self) -> int:
        return self.value_heads * (self.key_dim if self.decays_each_channel else 1)

    @property
    def form(self) -> _Form:
        heads, matrices = self.value_heads, 2 if self.decays_each_channel else 1
        input_width = heads * (2 * self.key_dim + self.value_dim + 1) + self._decays
        return _Form(
            flops=8 * heads * self.key_dim * self.value_dim,
            channels=heads * self.value_dim,
            input_width=input_width,
            saved_width=input_width + matrices * heads * _DELTA_CHUNK_TOKENS,
            state_width=heads * self.key_dim * self.value_dim,
            chunk_tokens=_DELTA_CHUNK_TOKENS,
            launches=8,
            slow_bytes_per_channel=883 if self.decays_each_channel else 62,
            loops_over_chunks=True,
        )

    def weights(self, adapters: Adapters | None) -> Weights:
        """A rate for each head, and a bias for each decay."""
        return Weights(self.value_heads + self._decays)

    def rules(self) -> Iterable[Divides]:
        yield Divides(("tp", "cp"), self.key_heads, "key heads of the delta rule")
        yield Divides(("tp", "cp"), self.value_heads, "value heads of the delta rule")
        if self.decays_each_channel:  # Megatron-Bridge 067f987 refuses it
            yield Divides(("cp",), 1, "Kimi delta attention")


@dataclass(frozen=True)
class StateSpaceDual(_Scan):
    """Mamba-2: h ← a·h + B·x, and y = C·h, with one decay a for each head (Dao and Gu 2024).

    Megatron-LM counts 7·D·N FLOPs, for D channels with N states each, and calls that rough. The kernel makes
    x, B and C again from what the convolution saved, so it keeps only the step sizes and its output.
    """

    heads: int
    head_dim: int
    groups: int
    state: int

    @property
    def form(self) -> _Form:
        channels = self.heads * self.head_dim
        return _Form(
            flops=7 * channels * self.state,
            channels=channels,
            input_width=2 * channels + 2 * self.groups * self.state + self.heads,
            saved_width=self.heads,
            state_width=channels * self.state,
            chunk_tokens=_MAMBA2_CHUNK_TOKENS,
            launches=5,
            slow_bytes_per_channel=104,  # 93 to 114, by the chunk's size
        )

    def weights(self, adapters: Adapters | None) -> Weights:
        """A decay, a step's bias and a skip weight for each head."""
        return Weights(3 * self.heads)

    def rules(self) -> Iterable[Divides]:
        yield Divides(("tp",), self.groups, "groups of Mamba heads" if self.groups > 1 else "one group of Mamba heads")
        yield Divides(("tp", "cp"), self.heads, "Mamba heads")


@dataclass(frozen=True)
class SelectiveScan(_Scan):
    """Mamba-1: the same recurrence with a decay for each channel and state (Gu and Dao 2023).

    It takes 9·D·N FLOPs (state-spaces/mamba issue 110), and saves its output and a state for each 2,048 tokens.
    """

    channels: int
    state: int

    @property
    def form(self) -> _Form:
        state_width = self.channels * self.state
        return _Form(
            flops=9 * state_width,
            channels=self.channels,
            input_width=2 * self.channels + 2 * self.state,
            saved_width=2 * self.state + state_width / _MAMBA1_CHUNK_TOKENS,
            state_width=state_width,
            chunk_tokens=_MAMBA1_CHUNK_TOKENS,
            launches=1,
            slow_bytes_per_channel=240,
        )

    def weights(self, adapters: Adapters | None) -> Weights:
        """The decays, and a skip weight for each channel."""
        return Weights(self.channels * (self.state + 1))

    def rules(self) -> Iterable[Divides]:
        yield Divides(("cp",), 1, "Mamba-1")

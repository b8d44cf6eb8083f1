"""Softmax attention's core: the scores, and their weighted sum of values."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from llmplan.engine.operations.base import Cost, Divides, Operation
from llmplan.engine.operations.setting import FP32_BYTES, Kernels, Setting, Shard
from llmplan.engine.operations.work import Collective, Flops, MemoryTraffic, Work

# Flash attention's backward pass does five products to the forward pass's two (Dao 2023).
FLASH_BACKWARD = 2.5
_DROPOUT_MASK_BYTES = 1
_EAGER_SCORE_PASSES = 2  # scaling, masking and casting each pass over the scores again
_EAGER_SCORE_LAUNCHES = 6
_SCORE_GRADIENTS_SHARE = 4 / 3  # of what is saved: softmax has two FP32 gradients in hand, to six bytes saved


class Mask(NamedTuple):
    is_causal: bool = True
    window: int = 0
    window_share: float = 1  # of the layers: the cost is the mean of theirs and the others'
    is_chunked: bool = False  # fixed blocks, not a sliding window

    def _mixed(self, windowed: float, full: float) -> float:
        return self.window_share * windowed + (1 - self.window_share) * full

    def mean_keys(self, length: float) -> float:
        """That a token attends to, over all positions."""
        full = length / 2 if self.is_causal else length
        if not self.window or length <= self.window:
            return full
        if not self.is_causal:
            return self._mixed(self.window, full)
        if self.is_chunked:
            return self._mixed(self.window / 2, full)
        return self._mixed(self.window - self.window**2 / (2 * length), full)

    def cached_keys(self, length: float) -> float:
        return self._mixed(min(length, self.window or length), length) if self.is_causal else 0


@dataclass(frozen=True)
class Attention(Operation):
    """softmax(QKᵀ)·V: 2·H·(dk + dv) FLOPs for each key attended, and twice that going back (Vaswani et al. 2017).

    Flash attention saves Q, K, V, its output and an FP32 log-sum for each head (Dao 2023). Without it, the
    whole square of scores is computed and saved: 5·H·s bytes a token (Korthikanti et al. 2022).
    Context parallelism sends K and V round a ring (Liu et al. 2023), or splits by head (Jacobs et al. 2023).
    """

    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    mask: Mask = Mask()  # noqa: RUF009 (a tuple)
    owns_keys: bool = True  # False where K and V are an earlier layer's
    cached_width: int | None = None  # for each token, where that is not K and V; tp doesn't split it
    view_width: int = 0  # what V keeps alive beside itself when it is a view of a wider tensor, as unfused

    @property
    def _query_width(self) -> int:
        return self.heads * self.key_dim

    @property
    def _output_width(self) -> int:
        return self.heads * self.value_dim

    @property
    def _kv_width(self) -> int:
        return self.kv_heads * (self.key_dim + self.value_dim)

    def mean_keys(self, setting: Setting) -> float:
        return self.mask.mean_keys(setting.span)

    def _stored_scores(self, setting: Setting, shard: Shard) -> tuple[list[Work], float]:
        """The work, and the bytes saved, without flash attention."""
        kernels = setting.kernels
        scores = self.heads / shard.tp * setting.seq_len
        arithmetic = Flops("plain", 2 * scores * (self.key_dim + self.value_dim), launches=2)
        moved_bytes = scores * kernels.value_bytes
        if kernels.fuses_softmax:  # softmax's output, dropout's mask and its output
            bytes_per_score = 2 * kernels.value_bytes + _DROPOUT_MASK_BYTES
            return [arithmetic, MemoryTraffic("scores", moved_bytes, launches=2)], scores * bytes_per_score
        cast_copy_bytes = 0 if kernels.value_bytes == FP32_BYTES else kernels.value_bytes
        softmax = MemoryTraffic("scores", _EAGER_SCORE_PASSES * moved_bytes, launches=_EAGER_SCORE_LAUNCHES)
        return [arithmetic, softmax], scores * (FP32_BYTES + cast_copy_bytes)

    def _exchange(self, kernels: Kernels, shard: Shard) -> Collective:
        kv_bytes = self._kv_width / min(shard.tp, self.kv_heads) * kernels.value_bytes
        own_bytes = (self._query_width + self._output_width) / shard.tp * kernels.value_bytes
        return Collective("cp", kv_bytes, all_to_all_bytes=kv_bytes + own_bytes, heads=self.heads // shard.tp)

    def _cache_bytes(self, setting: Setting, shard: Shard) -> float:
        if not self.owns_keys:
            return 0
        width = self.cached_width or self._kv_width / min(shard.tp, self.kv_heads)
        return width * setting.kernels.value_bytes * self.mask.cached_keys(setting.seq_len)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels, keys = setting.kernels, self.mean_keys(setting)
        bytes_per_width = kernels.value_bytes / shard.tp
        flops = 2 * (self._query_width + self._output_width) / shard.tp * keys
        work: list[Work] = [Flops("attention", flops, FLASH_BACKWARD, keys=keys, head_dim=self.key_dim)]
        kv_width, score_bytes = self._kv_width if self.owns_keys else 0, 0.0
        if not kernels.flash_attention:
            work, score_bytes = self._stored_scores(setting, shard)
            kv_width = self._query_width + self._output_width  # K and V are repeated for every head
        input_bytes = (self._query_width + kv_width) * bytes_per_width
        output_bytes = self._output_width * bytes_per_width
        log_sum_bytes = FP32_BYTES * self.heads / shard.tp
        view_bytes = 0.0
        if self.view_width and not kernels.fused:  # the output is then copied for the next product's gradient
            view_bytes = self.view_width * bytes_per_width + (output_bytes if setting.is_trained else 0)
        return Cost(
            (*work, self._exchange(kernels, shard)),
            flops=flops,
            backward_flops=2 * flops,
            saved_bytes=input_bytes + output_bytes + log_sum_bytes + view_bytes + score_bytes,
            saved_input_bytes=input_bytes,
            saved_inner_bytes=score_bytes,
            output_bytes=output_bytes,
            scratch_bytes=_SCORE_GRADIENTS_SHARE * score_bytes,
            kv_cache_bytes=self._cache_bytes(setting, shard),
        )

    def rules(self) -> Iterable[Divides]:
        yield Divides(("tp",), self.heads, "heads")
        yield Divides(("tp",), self.kv_heads, "KV heads", may_copy=True)

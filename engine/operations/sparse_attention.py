"""Attention over a few chosen or pooled keys, and the indexer that chooses them."""

from dataclasses import dataclass

from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import Cost, Operation
from llmplan.engine.operations.setting import FP32_BYTES, Setting, Shard
from llmplan.engine.operations.work import Flops, MemoryTraffic

_INDEX_BYTES = 4
_SLOW_SCORE_PASSES = 4  # the scores are written, rectified in two passes, and read for their weighted sum


def chosen_keys(length: float, top_k: int) -> float:
    """The mean of min(position, k), as under a sliding window. With k = 0, every earlier key is chosen."""
    return Mask(window=top_k).mean_keys(length)


@dataclass(frozen=True)
class SparseAttention(Attention):
    """A token attends to its mask's window, if that has one, and to the best k of the earlier keys, which may be
    pooled first (DeepSeek-V3.2, arXiv 2512.02556; counted as in Megatron-Bridge 067f987). No key leaves the KV cache.

    Without its kernel, the choice becomes a mask over the whole square of scores, so nothing is gained.
    """

    top_k: int = 0
    pooling: int = 1  # tokens for each key; 0 where there is only the window
    # What runs under that mask, in a memory-efficient kernel. With None, the scores are stored.
    masked: Attention | None = None

    def _far_keys(self, length: float) -> float:
        return length / self.pooling if self.pooling else 0

    def mean_keys(self, setting: Setting) -> float:
        near = self.mask.mean_keys(setting.span) if self.mask.window else 0
        return near + chosen_keys(self._far_keys(setting.span), self.top_k)

    def _slow_cost(self, setting: Setting, shard: Shard) -> Cost:
        keys = self._far_keys(setting.seq_len) + (setting.seq_len if self.mask.window else 0)
        square = setting._replace(seq_len=keys, span=keys)
        if self.masked is None:
            return super().cost(square._replace(kernels=setting.kernels._replace(flash_attention=False)), shard)
        cost = self.masked.cost(square, shard)
        return cost._replace(saved_bytes=cost.saved_bytes + keys * setting.kernels.value_bytes)

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        cost, far_keys = super().cost(setting, shard), self._far_keys(setting.seq_len)
        cached_keys = min(self.mask.window, setting.seq_len) + far_keys
        kv_cache_bytes = cost.kv_cache_bytes / self.mask.cached_keys(setting.seq_len) * cached_keys
        if setting.has_fast_kernel:
            index_bytes = _INDEX_BYTES * min(self.top_k, far_keys)
            return cost._replace(saved_bytes=cost.saved_bytes + index_bytes, kv_cache_bytes=kv_cache_bytes)
        slow = self._slow_cost(setting, shard)
        return slow._replace(flops=cost.flops, backward_flops=cost.backward_flops, kv_cache_bytes=kv_cache_bytes)


@dataclass(frozen=True)
class Indexer(Operation):
    """Σ w·ReLU(q·k) over a few small heads, for every earlier key: 2·H·(d + 1) FLOPs a key, so still linear in s.

    It learns from a loss of its own over the k chosen keys, which takes the main attention's scores again
    (Megatron-Bridge 067f987). Every tensor-parallel GPU runs all of it. Generation keeps d values a key.
    Without its kernel it forms every head's scores in FP32.
    """

    heads: int
    head_dim: int
    top_k: int
    target_width: int  # the main attention's heads × their size
    pooling: int = 1
    is_dense: bool = False  # it scores the whole square and masks it after, and its loss covers all of that

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        span, cached_keys = setting.span / self.pooling, setting.seq_len / self.pooling
        flops_per_key = 2 * self.heads * (self.head_dim + 1)
        if self.is_dense:
            flops, loss_flops = flops_per_key * span, 2 * flops_per_key * span
        else:
            flops = flops_per_key * chosen_keys(span, 0)
            loss_flops = (2 * flops_per_key + 2 * self.target_width) * chosen_keys(span, self.top_k)
        backward_flops = loss_flops if setting.is_trained else 0
        value_bytes = setting.kernels.value_bytes
        cost = Cost(
            (Flops("attention", flops, backward_flops / flops, keys=span / 2, head_dim=self.head_dim),),
            flops=flops,
            backward_flops=backward_flops,
            saved_bytes=(self.heads + 1) * self.head_dim * value_bytes if setting.is_trained else 0,
            kv_cache_bytes=self.head_dim * value_bytes * cached_keys,
        )
        if setting.has_fast_kernel:
            return cost
        score_bytes = self.heads * cached_keys * FP32_BYTES  # transformers doesn't train it
        work = (
            Flops("plain", flops_per_key * cached_keys, 0),
            MemoryTraffic("scores", _SLOW_SCORE_PASSES * score_bytes, 0),
        )
        return cost._replace(work=work, saved_bytes=0, scratch_bytes=2 * score_bytes)

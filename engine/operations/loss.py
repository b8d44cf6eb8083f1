"""Cross-entropy over the vocabulary."""

import math
from dataclasses import dataclass

from llmplan.engine.operations.base import Cost, Operation
from llmplan.engine.operations.setting import FP32_BYTES, Setting, Shard
from llmplan.engine.operations.work import MemoryTraffic

CHUNK_TOKENS = 1024
TILE_TOKENS, TILE_VOCAB = 4096, 32_768  # trl/kernels/chunked_logprob.py, 1.21
_EAGER_TENSORS = 3  # the log-probabilities, and two gradients while going back
_COMPILED_TENSORS = 2
# Passes over the logits, forward and backward together.
_FUSED_PASSES = 4
_EAGER_PASSES = 8


@dataclass(frozen=True)
class Loss(Operation):
    """-log softmax(logits)[label]. Unfused, it peaks at three tensors of the logits' size: 12·V bytes a token in
    FP32, as tracked in transformers. A chunked loss holds one, for a chunk at a time (Hsu et al. 2024, Liger).
    A tiled one holds one tile, in the type of the matmul.
    """

    vocab: int
    has_softcap: bool = False  # tanh then saves its output

    def cost(self, setting: Setting, shard: Shard) -> Cost:
        kernels, logits = setting.kernels, self.vocab / shard.tp
        value_bytes = FP32_BYTES if kernels.fp32_logits else kernels.value_bytes
        if kernels.fused_loss or kernels.compiled:
            moved_bytes = _FUSED_PASSES * kernels.value_bytes
        else:
            moved_bytes = _EAGER_PASSES * value_bytes
        tokens_at_once: float = math.inf
        if not kernels.fused_loss:
            tensors = _COMPILED_TENSORS if kernels.compiles_loss else _EAGER_TENSORS
            bytes_per_logit = tensors * value_bytes + (kernels.value_bytes if self.has_softcap else 0.0)
        elif kernels.tiles_logits:
            bytes_per_logit, tokens_at_once = kernels.value_bytes * TILE_VOCAB / logits, TILE_TOKENS
        elif kernels.fused_logit_bytes:
            bytes_per_logit = kernels.fused_logit_bytes
        else:
            bytes_per_logit, tokens_at_once = FP32_BYTES, CHUNK_TOKENS
        work = MemoryTraffic("loss", logits * moved_bytes / 2, backward=1, launches=4)
        return Cost((work,), logit_bytes=logits * bytes_per_logit, logit_tokens=tokens_at_once)

"""Latent attention over the k keys that an indexer ranks best (DeepSeek-V3.2, arXiv 2512.02556; GLM-5)."""

from collections.abc import Iterator

from llmplan.engine.blocks.latent_attention import LatentAttention
from llmplan.engine.inputs.entries import Size, SizeOrZero
from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION, LATENT_UP
from llmplan.engine.operations.sparse_attention import Indexer, SparseAttention
from llmplan.engine.operations.wrappers import Detached


class SparseLatentAttention(LatentAttention):
    """The kernel works on the latents themselves, as one KV head, with the expansion moved to each side of it."""

    title = "sparse attention"

    top_k: Size
    index_heads: SizeOrZero = 0  # 0 in a layer that reuses an earlier one's choice
    index_head_dim: Size = 128
    index_pooling: SizeOrZero = 0  # tokens that the indexer pools, with learned weights, into each key

    def _indexer(self) -> Iterator[Operation]:
        heads, head_dim, pooling = self.index_heads, self.index_head_dim, self.index_pooling
        yield Detached(Linear(self.q_lora_rank or self.hidden, heads * head_dim, split="none", is_input_saved=True))
        for width in (head_dim, heads):
            yield Detached(Linear(self.hidden, width, split="none", is_input_saved=True))
        yield Norm(head_dim, "layer", place="latent")
        if pooling:
            yield Detached(Linear(self.hidden, head_dim, (), split="none", is_input_saved=True))
            yield Embedding(pooling * head_dim)
        target_width = self.heads * (self.kv_lora_rank + self.rope_head_dim)
        yield Indexer(heads, head_dim, self.top_k // (pooling or 1), target_width, pooling or 1)

    def core(self) -> Iterator[Operation]:
        if self.index_heads:
            yield from self._indexer()
        latent = self.kv_lora_rank + self.rope_head_dim
        masked = Attention(self.heads, self.heads, self.head_dim, self.value_dim, Mask(is_causal=False))
        yield SparseAttention(
            self.heads,
            1,
            latent,
            self.kv_lora_rank,
            cached_width=latent,
            top_k=self.top_k,
            masked=masked,
            role=ATTENTION,
            reads=LATENT_UP,
        )


BLOCK = SparseLatentAttention

"""Grouped-query attention over the blocks of keys that an indexer ranks best (MiniMax-M3)."""

from collections.abc import Iterator
from dataclasses import replace

from llmplan.engine.blocks.attention import GroupedAttention
from llmplan.engine.inputs.entries import Size
from llmplan.engine.operations.attention import Mask
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION
from llmplan.engine.operations.sparse_attention import Indexer, SparseAttention
from llmplan.engine.operations.wrappers import Detached


class BlockSparseAttention(GroupedAttention):
    title = "block-sparse attention"

    top_blocks: Size
    block_tokens: Size
    index_heads: Size
    index_head_dim: Size

    def core(self, rotated_width: int) -> Iterator[Operation]:
        top_k, index_dim = self.top_blocks * self.block_tokens, self.index_head_dim
        for target, width in (("q", self.index_heads * index_dim), ("k", index_dim)):
            yield Detached(Linear(self.hidden, width, (target,), split="none", is_input_saved=True))
            yield Norm(width, self.norm, index_dim, "latent")
        yield Indexer(self.index_heads, index_dim, top_k, target_width=self.heads * self.head_dim)
        masked = replace(self.attention(), mask=Mask(is_causal=False))
        yield SparseAttention(
            self.heads, self.kv_heads, self.head_dim, self.value_dim, top_k=top_k, masked=masked, role=ATTENTION
        )


BLOCK = BlockSparseAttention

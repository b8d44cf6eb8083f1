"""DeepSeek-V4's attention: one KV head, over a short window and over older tokens pooled into few keys."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Size, SizeOrZero
from llmplan.engine.operations.attention import Mask
from llmplan.engine.operations.base import OnRows, Operation
from llmplan.engine.operations.elementwise import Activation, Rotary
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION, LATENT_UP, LAYER_NORM
from llmplan.engine.operations.sparse_attention import Indexer, SparseAttention
from llmplan.engine.operations.wrappers import Forbids


class CompressedAttention(Block):
    title = "compressed attention"

    heads: Size
    head_dim: Size
    q_lora_rank: Size
    window: Size
    output_groups: Size  # the output is reduced group by group, each to output_rank
    output_rank: Size
    pooling: SizeOrZero = 0  # tokens for each older key; 0 in a layer that has only the window
    top_k: SizeOrZero = 0  # of the pooled keys; 0 for all of them, and so no indexer
    index_heads: Size = 64
    index_head_dim: Size = 128

    def _compressor(self, head_dim: int) -> Iterator[Operation]:
        """A softmax-weighted sum of each group of tokens. Where an indexer chooses, groups overlap by half."""
        width = 2 * head_dim if self.top_k else head_dim
        for target in ("k v", "gate"):
            yield Linear(self.hidden, width, tuple(target.split()), split="none", is_input_saved=True)
        yield Embedding(self.pooling * width)
        yield Activation(width)
        yield OnRows(Norm(head_dim, place="latent"), 1 / self.pooling)

    def _indexer(self) -> Iterator[Operation]:
        heads, head_dim = self.index_heads, self.index_head_dim
        yield from self._compressor(head_dim)
        yield Linear(self.q_lora_rank, heads * head_dim, ("q",), split="none", is_input_saved=True)
        yield Linear(self.hidden, heads, split="none", is_input_saved=True)
        yield Indexer(heads, head_dim, self.top_k, self.heads * self.head_dim, self.pooling, is_dense=True)

    def operations(self) -> Iterator[Operation]:
        heads, head_dim, query = self.heads, self.head_dim, self.heads * self.head_dim
        yield Forbids("tp", self.title)  # Megatron-LM's dev branch, d48bd6b
        yield from projections(self.hidden, [("q", self.q_lora_rank), ("k v", head_dim)], reads=LAYER_NORM)
        yield Norm(self.q_lora_rank, place="latent")
        yield Norm(head_dim, place="latent")
        yield Linear(self.q_lora_rank, query, ("q",), role=LATENT_UP)
        yield Norm(query, weight_width=0, place="heads")
        yield Rotary(query + head_dim)
        if self.pooling:
            yield from self._compressor(head_dim)
        if self.pooling and self.top_k:
            yield from self._indexer()
        yield Embedding(heads)  # the sinks
        yield SparseAttention(
            heads,
            1,
            head_dim,
            head_dim,
            Mask(window=self.window),
            cached_width=head_dim,
            top_k=self.top_k,
            pooling=self.pooling,
            role=ATTENTION,
        )
        reduced = self.output_groups * self.output_rank
        yield Linear(max(1, query // self.output_groups), reduced, ("o",), is_input_saved=True)
        yield Linear(reduced, self.hidden, ("o",), split="inputs")


BLOCK = CompressedAttention

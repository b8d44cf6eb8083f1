"""Multi-head latent attention (DeepSeek-V2, arXiv 2405.04434): keys and values are expanded from a small latent."""

from collections.abc import Iterator

from llmplan.engine.blocks.attention import SoftmaxBlock
from llmplan.engine.inputs.entries import Size, SizeOrZero
from llmplan.engine.operations.attention import Attention
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Rotary
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION, LATENT_UP, LAYER_NORM


class LatentAttention(SoftmaxBlock):
    title = "latent attention"

    kv_lora_rank: Size
    q_lora_rank: SizeOrZero = 0
    rope_head_dim: SizeOrZero = 0

    def _latent_norm(self, rank: int) -> Norm:
        return Norm(rank, "rms" if self.norm.startswith("layer") else self.norm, place="latent")

    def _projections(self) -> Iterator[Operation]:
        hidden, query = self.hidden, self.heads * self.head_dim
        if self.q_lora_rank:
            first = Linear(hidden, self.q_lora_rank, ("q",), self.qkv_bias, "none", reads=LAYER_NORM)
            yield first
            yield self._latent_norm(self.q_lora_rank)
            yield Linear(self.q_lora_rank, query, ("q",), role=LATENT_UP)
        else:
            first = Linear(hidden, query, ("q",), role=LATENT_UP, reads=LAYER_NORM)
            yield first
        latent = self.kv_lora_rank + self.rope_head_dim
        yield Linear(hidden, latent, ("k", "v"), self.qkv_bias, "none", follows=(first,), reads=LAYER_NORM)
        yield self._latent_norm(self.kv_lora_rank)
        expanded = self.heads * (self.head_dim - self.rope_head_dim + self.value_dim)
        yield Linear(self.kv_lora_rank, expanded, ("k", "v"), role=LATENT_UP)

    def core(self) -> Iterator[Operation]:
        yield Attention(
            self.heads,
            self.heads,
            self.head_dim,
            self.value_dim,
            self.mask,
            cached_width=self.kv_lora_rank + self.rope_head_dim,
            view_width=self.heads * self.head_dim,
            role=ATTENTION,
            reads=LATENT_UP,
        )

    def operations(self) -> Iterator[Operation]:
        width = self.heads * self.head_dim
        yield from self._projections()
        yield from self.head_norms(width, width)
        yield Rotary(2 * width, role=LATENT_UP)  # with joining each head's two parts
        yield from self.core()
        yield from self.output_operations()


BLOCK = LatentAttention

"""Multi-head and grouped-query attention (Ainslie et al. 2023), with its projections."""

from collections.abc import Iterator
from typing import Literal

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Share, Size, SizeOrZero
from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Rotary
from llmplan.engine.operations.embedding import Table
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION, LAYER_NORM


class SoftmaxBlock(Block):
    """What the kinds of softmax attention share."""

    heads: Size
    head_dim: Size
    v_head_dim: SizeOrZero = 0
    causal: Flag = True
    window: SizeOrZero = 0
    window_share: Share = 1
    chunked_window: Flag = False
    qkv_bias: Flag = False
    output_bias: Flag = False
    attention_sinks: Flag = False
    qk_norm: Literal["none", "head", "full"] = "none"

    @property
    def value_dim(self) -> int:
        return self.v_head_dim or self.head_dim

    @property
    def mask(self) -> Mask:
        return Mask(self.causal, self.window, self.window_share, self.chunked_window)

    def head_norms(self, *widths: int) -> Iterator[Operation]:
        if self.qk_norm != "none":
            style = "rms" if self.norm.startswith("layer") else self.norm
            for width in widths:
                yield Norm(width, style, self.head_dim if self.qk_norm == "head" else width, "heads")

    def output_operations(self) -> Iterator[Operation]:
        if self.attention_sinks:
            yield Table(self.heads)
        yield Linear(self.heads * self.value_dim, self.hidden, ("o",), self.output_bias, "inputs", is_input_saved=True)


class GroupedAttention(SoftmaxBlock):
    title = "attention"

    kv_heads: Size
    fused_qkv: Flag = False
    positions: SizeOrZero = 0  # learned ones take the place of rotary

    def operations(self) -> Iterator[Operation]:
        query, key, value = self.heads * self.head_dim, self.kv_heads * self.head_dim, self.kv_heads * self.value_dim
        widths = [("q k v", query + key + value)] if self.fused_qkv else [("q", query), ("k", key), ("v", value)]
        yield from projections(self.hidden, widths, bias=self.qkv_bias, reads=LAYER_NORM)
        yield from self.head_norms(query, key)
        if not self.positions:
            yield Rotary(query + key)
        view_width = query + key if self.fused_qkv else 0
        yield Attention(
            self.heads, self.kv_heads, self.head_dim, self.value_dim, self.mask, view_width=view_width, role=ATTENTION
        )
        yield from self.output_operations()


BLOCK = GroupedAttention

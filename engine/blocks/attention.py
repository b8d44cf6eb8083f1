"""Multi-head and grouped-query attention (Ainslie et al. 2023), with its projections."""

from collections.abc import Iterator
from typing import Literal

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Share, Size, SizeOrZero
from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Rotary
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import ATTENTION, LAYER_NORM
from llmplan.engine.operations.wrappers import Forbids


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
    qk_norm: Literal["none", "head", "full", "unweighted"] = "none"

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
                weights = {"head": self.head_dim, "full": width, "unweighted": 0}[self.qk_norm]
                yield Norm(width, style, weights, "heads")

    def output_operations(self, *, is_gated: bool = False) -> Iterator[Operation]:
        width = self.heads * self.value_dim
        if self.attention_sinks:
            yield Embedding(self.heads)
        if is_gated:
            yield Gate(width, follows_attention=True)
        yield Linear(width, self.hidden, ("o",), self.output_bias, "inputs", is_input_saved=not is_gated)


class GroupedAttention(SoftmaxBlock):
    title = "attention"

    kv_heads: Size
    fused_qkv: Flag = False
    positions: SizeOrZero = 0  # learned ones take the place of rotary
    rotary: Flag = True
    # A sigmoid gate on the output (Qiu et al. 2025), whose matrix is half of the query's or one of its own.
    output_gate: Literal["none", "in-query", "separate"] = "none"
    shares_kv: Flag = False  # it reads an earlier layer's keys and values (Gemma 4's E models)
    key_is_value: Flag = False

    def _projections(self) -> tuple[Linear, ...]:
        query, key, value = self.heads * self.head_dim, self.kv_heads * self.head_dim, self.kv_heads * self.value_dim
        gate = self.heads * self.value_dim
        widths = [("q", query + gate if self.output_gate == "in-query" else query)]
        if not self.shares_kv:
            widths += [("k", key)] if self.key_is_value else [("k", key), ("v", value)]
        if self.fused_qkv:
            widths = [("q k v", sum(width for _, width in widths))]
        group = projections(self.hidden, widths, bias=self.qkv_bias, reads=LAYER_NORM)
        if self.output_gate == "separate":
            return *group, Linear(self.hidden, gate, ("gate",), follows=group, reads=LAYER_NORM)
        return group

    def attention(self, view_width: int = 0) -> Attention:
        return Attention(
            self.heads,
            self.kv_heads,
            self.head_dim,
            self.value_dim,
            self.mask,
            owns_keys=not self.shares_kv,
            view_width=view_width,
            role=ATTENTION,
        )

    def core(self, rotated_width: int) -> Iterator[Operation]:
        yield self.attention(view_width=rotated_width if self.fused_qkv else 0)

    def operations(self) -> Iterator[Operation]:
        widths = [self.heads * self.head_dim]
        if self.shares_kv:
            yield Forbids("pp", "layers that share keys and values")
        else:
            widths.append(self.kv_heads * self.head_dim)
        yield from self._projections()
        yield from self.head_norms(*widths)
        if self.rotary and not self.positions:
            yield Rotary(sum(widths))
        yield from self.core(sum(widths))
        yield from self.output_operations(is_gated=self.output_gate != "none")


BLOCK = GroupedAttention

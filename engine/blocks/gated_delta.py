"""Gated DeltaNet (Yang et al. 2024, arXiv 2412.06464): the linear attention of Qwen3-Next and Qwen3.5."""

from collections.abc import Iterator
from typing import Literal

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.recomputation import LAYER_NORM
from llmplan.engine.operations.scan import DeltaRule


class GatedDelta(Block):
    title = "gated DeltaNet"
    kernel_packages = ("flash-linear-attention", "causal-conv1d")

    key_heads: Size
    value_heads: Size
    key_dim: Size
    value_dim: Size
    conv_width: Size = 4
    # Which input matrices are one, which decides how many adapters LoRA adds: q, k and v; or those with the
    # gate, and the two rates with each other; or none.
    joined: Literal["qkv", "qkvz", "none"] = "qkv"

    def operations(self) -> Iterator[Operation]:
        key, value, heads = self.key_heads * self.key_dim, self.value_heads * self.value_dim, self.value_heads
        widths = {
            "qkv": [2 * key + value, value, heads, heads],
            "qkvz": [2 * key + 2 * value, 2 * heads],
            "none": [key, key, value, value, heads, heads],
        }[self.joined]
        # peft finds matrices by name, and only separate ones are called q_proj and so on.
        targets = ["q", "k", "v"] if self.joined == "none" else []
        named = zip([*targets, *["other"] * len(widths)], widths, strict=False)
        yield from projections(self.hidden, named, reads=LAYER_NORM)
        yield Convolution(2 * key + value, self.conv_width)
        yield DeltaRule(self.key_heads, self.value_heads, self.key_dim, self.value_dim)
        yield Gate(value, norm_weights=self.value_dim)
        yield Linear(value, self.hidden, ("o",) if targets else ("other",), split="inputs")


BLOCK = GatedDelta

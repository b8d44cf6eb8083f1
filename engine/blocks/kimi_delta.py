"""Kimi delta attention (Kimi Linear, arXiv 2510.26692): the delta rule with a decay for each channel."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.recomputation import LAYER_NORM
from llmplan.engine.operations.scan import DeltaRule


class KimiDelta(Block):
    title = "Kimi delta attention"
    kernel_packages = ("flash-linear-attention", "causal-conv1d")

    delta_heads: Size
    delta_head_dim: Size
    conv_width: Size = 4

    def operations(self) -> Iterator[Operation]:
        heads, head_dim = self.delta_heads, self.delta_head_dim
        width = heads * head_dim
        group = projections(self.hidden, [("q", width), ("k", width), ("v", width), ("other", heads)], reads=LAYER_NORM)
        yield from group
        for _ in ("decay", "output gate"):  # each is a product of low rank
            yield Linear(self.hidden, head_dim, split="none", follows=group, reads=LAYER_NORM)
            yield Linear(head_dim, width)
        yield Convolution(3 * width, self.conv_width)
        yield DeltaRule(heads, heads, head_dim, head_dim, decays_each_channel=True)
        yield Gate(width, norm_weights=head_dim)
        yield Linear(width, self.hidden, ("o",), split="inputs")


BLOCK = KimiDelta

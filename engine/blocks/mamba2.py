"""Mamba-2 (Dao and Gu 2024, arXiv 2405.21060), as in Nemotron-H and 3, Granite 4 and Falcon-H1."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.recomputation import LAYER_NORM
from llmplan.engine.operations.scan import StateSpaceDual


class Mamba2(Block):
    title = "Mamba-2"
    kernel_packages = ("mamba-ssm", "causal-conv1d")

    mamba_heads: Size
    mamba_head_dim: Size
    state: Size
    groups: Size = 1
    conv_width: Size = 4
    conv_bias: Flag = True
    in_bias: Flag = False
    out_bias: Flag = False
    gate_norm: Flag = True

    def operations(self) -> Iterator[Operation]:
        inner = self.mamba_heads * self.mamba_head_dim
        convolved = inner + 2 * self.groups * self.state
        yield Linear(self.hidden, inner + convolved + self.mamba_heads, bias=self.in_bias, reads=LAYER_NORM)
        yield Convolution(convolved, self.conv_width, self.conv_bias)
        yield StateSpaceDual(self.mamba_heads, self.mamba_head_dim, self.groups, self.state)
        yield Gate(inner, norm_weights=inner if self.gate_norm else 0)
        yield Linear(inner, self.hidden, bias=self.out_bias, split="inputs")


BLOCK = Mamba2

"""Mamba (Gu and Dao 2023, arXiv 2312.00752), as in Jamba too."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import LAYER_NORM
from llmplan.engine.operations.scan import SelectiveScan


class Mamba1(Block):
    title = "Mamba-1"
    kernel_packages = ("mamba-ssm", "causal-conv1d")

    inner: Size
    state: Size
    step_rank: Size
    conv_width: Size = 4
    conv_bias: Flag = True
    bias: Flag = False
    inner_norms: Flag = False  # on the step, B and C

    def operations(self) -> Iterator[Operation]:
        selection = self.step_rank + 2 * self.state
        yield Linear(self.hidden, 2 * self.inner, bias=self.bias, reads=LAYER_NORM)
        yield Convolution(self.inner, self.conv_width, self.conv_bias)
        yield Linear(self.inner, selection, split="inputs")
        if self.inner_norms:
            yield Norm(selection, place="latent")
        yield Linear(self.step_rank, self.inner, bias=True)
        yield SelectiveScan(self.inner, self.state)
        yield Gate(self.inner)
        yield Linear(self.inner, self.hidden, bias=self.bias, split="inputs")


BLOCK = Mamba1

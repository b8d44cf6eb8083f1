"""A short convolution between two gates: C · conv(B · x) (LFM2, arXiv 2511.23404)."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.convolution import Convolution
from llmplan.engine.operations.gate import Gate
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.recomputation import LAYER_NORM


class ShortConvolution(Block):
    title = "short convolutions"

    conv_width: Size = 3
    bias: Flag = False

    def operations(self) -> Iterator[Operation]:
        yield Linear(self.hidden, 3 * self.hidden, bias=self.bias, reads=LAYER_NORM)
        yield Gate(self.hidden, is_input_saved=False)
        yield Convolution(self.hidden, self.conv_width, self.bias, has_activation=False)
        yield Gate(self.hidden, is_input_saved=False)
        yield Linear(self.hidden, self.hidden, bias=self.bias, split="inputs")


BLOCK = ShortConvolution

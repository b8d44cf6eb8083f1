"""What joins a block to a residual stream of several copies (mHC, arXiv 2512.24880). It goes before that block."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.streams import StreamMixing

_SCALES = 3  # of the weights that read the copies, write to them, and mix them


class HyperConnection(Block):
    title = "hyper-connections"
    adds_to_stream = False

    stream_copies: Size
    is_final: Flag = False  # it only reads the copies into one, for the output layer

    def operations(self) -> Iterator[Operation]:
        copies, width = self.stream_copies, self.stream_copies * self.hidden
        mixing_weights = copies if self.is_final else (2 + copies) * copies
        yield Norm(width, weight_width=0)
        yield Linear(width, mixing_weights, (), bias=True, split="none", is_input_saved=True, is_exact=True)
        yield Embedding(1 if self.is_final else _SCALES)
        yield StreamMixing(self.hidden, copies)


BLOCK = HyperConnection

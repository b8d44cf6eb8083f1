"""A few plain matrices at one end of a stack: a patch embedding, a tower's merger, or an encoder's pooler."""

from collections.abc import Iterator
from itertools import pairwise

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size, SizeOrZero
from llmplan.engine.operations.base import OnRows, Operation
from llmplan.engine.operations.elementwise import Activation
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.linear import Linear


class Projection(Block):
    title = "a projection"
    is_plain = True
    adds_to_stream = False

    widths: tuple[Size, ...] = ()  # of its input, and of each matrix's output; an activation lies between two
    bias: Flag = False
    merges: Size = 1  # rows that are joined into one first, as patches are into a token
    other_params: SizeOrZero = 0  # position tables and small norms

    def operations(self) -> Iterator[Operation]:
        yield Embedding(self.other_params)
        for index, (inputs, outputs) in enumerate(pairwise(self.widths)):
            if index:
                yield OnRows(Activation(inputs, is_gated=False), 1 / self.merges)
            yield OnRows(Linear(inputs, outputs, bias=self.bias, split="none", is_exact=True), 1 / self.merges)


BLOCK = Projection

"""A block of an unknown family, known only by the shapes of its weights."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size, SizeOrZero, Text
from llmplan.engine.operations.attention import Attention, Mask
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Activation
from llmplan.engine.operations.experts import Dispatch, Routing, routed
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.recomputation import ATTENTION, LAYER_NORM

_CLOSING = ("o", "down")


class Tensors(Block):
    """Its matrices are exact. Before the one that closes it comes attention or, failing that, an activation."""

    title = "blocks that are known only by their weights"

    matrices: tuple[tuple[Size, Size, Text], ...]  # inputs, outputs, and the lora_targets that select it
    causal: Flag = True
    attends: Flag = False
    heads: Size
    kv_heads: Size
    copies: SizeOrZero = 0  # where the matrices are one routed expert's
    experts_per_token: SizeOrZero = 0

    def _between(self, width: int, opened_width: int) -> Operation:
        if self.attends and width % self.heads == 0:
            head_dim = width // self.heads
            return Attention(self.heads, self.kv_heads, head_dim, head_dim, Mask(self.causal), role=ATTENTION)
        return Activation(width, is_gated=opened_width >= 2 * width)

    def _operations(self) -> Iterator[Operation]:
        opening: tuple[Linear, ...] = ()
        for inputs, outputs, names in sorted(self.matrices, key=lambda matrix: matrix[2] in _CLOSING):
            targets = tuple(names.split())
            if names in _CLOSING:
                yield (between := self._between(inputs, sum(matrix.outputs for matrix in opening)))
                yield Linear(inputs, outputs, targets, split="inputs", is_input_saved=isinstance(between, Attention))
            elif inputs == self.hidden:
                opening += (Linear(inputs, outputs, targets, follows=opening, reads=LAYER_NORM),)
                yield opening[-1]
            else:
                yield Linear(inputs, outputs, targets)

    def operations(self) -> Iterator[Operation]:
        if self.copies:
            routing = Routing(self.copies, self.experts_per_token)
            yield Dispatch(self.hidden, routing)
            yield from routed(self._operations(), routing)
        else:
            yield from self._operations()


BLOCK = Tensors

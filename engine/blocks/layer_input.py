"""The gate through which a layer takes its slice of the per-layer embeddings (Gemma 4's E models)."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Activation
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm


class LayerInput(Block):
    title = "per-layer embeddings"

    width: Size

    def operations(self) -> Iterator[Operation]:
        yield Linear(self.hidden, self.width, split="none")
        yield Activation(self.width)
        yield Linear(self.width, self.hidden, split="none")
        yield Norm(self.hidden, self.norm)


BLOCK = LayerInput

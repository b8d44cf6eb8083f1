"""A second embedding, with a slice for each layer (Gemma 4's E models). layer_input.py feeds each slice in."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.wrappers import Forbids


class LayerEmbeddings(Block):
    title = "per-layer embeddings"

    layers: Size
    vocab: Size
    width: Size  # of one layer's slice

    def operations(self) -> Iterator[Operation]:
        all_slices = self.layers * self.width
        yield Forbids("pp", self.title)  # Megatron-Bridge 067f987
        yield Embedding(self.vocab * all_slices, live_width=all_slices)
        yield Linear(self.hidden, all_slices, split="none")
        yield Norm(all_slices, self.norm, self.width, "latent")


BLOCK = LayerEmbeddings

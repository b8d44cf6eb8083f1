"""The feed-forward block: two matrices, or three with a gate (Shazeer 2020)."""

from collections.abc import Iterator

from llmplan.engine.blocks.base import Block
from llmplan.engine.inputs.entries import Flag, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.elementwise import Activation, ActivationStyle
from llmplan.engine.operations.linear import Linear, projections
from llmplan.engine.operations.recomputation import LAYER_NORM


class FeedForward(Block):
    """What a dense MLP and an expert share."""

    gated_mlp: Flag = True
    fused_gate_up: Flag = False
    activation: ActivationStyle = "usual"
    mlp_bias: Flag = False

    def mlp(self, outer: int, inner: int, *, bias: bool, reads: str = "", role: str = "") -> Iterator[Operation]:
        """`role` is the activation's."""
        widths = [("up", inner)]
        if self.gated_mlp:
            widths = [("gate up", 2 * inner)] if self.fused_gate_up else [("gate", inner), ("up", inner)]
        yield from projections(outer, widths, bias=bias, reads=reads)
        yield Activation(inner, self.gated_mlp, self.activation, role=role)
        yield Linear(inner, outer, ("down",), bias, "inputs", reads=role)


class Mlp(FeedForward):
    title = "an MLP"

    ffn: Size

    def operations(self) -> Iterator[Operation]:
        return self.mlp(self.hidden, self.ffn, bias=self.mlp_bias, reads=LAYER_NORM)


BLOCK = Mlp

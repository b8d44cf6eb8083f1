"""A mixture of experts (Shazeer et al. 2017), with shared experts that every token visits (Dai et al. 2024)."""

from collections.abc import Iterator

from llmplan.engine.blocks.mlp import FeedForward
from llmplan.engine.inputs.entries import Flag, Size, SizeOrZero
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.embedding import Embedding
from llmplan.engine.operations.experts import Dispatch, Routing, routed
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.recomputation import EXPERT_ACTIVATION, LAYER_NORM


class Experts(FeedForward):
    title = "experts"

    experts: Size
    experts_per_token: Size
    expert_ffn: Size
    expert_bias: Flag = False  # on the router and the routed experts
    shared_experts: SizeOrZero = 0
    shared_expert_ffn: SizeOrZero = 0
    shared_expert_gate: Flag = False
    router_bias: Flag = False
    # Where these are ordinary linear layers, peft's "all-linear" takes them.
    router_adapted: Flag = False
    shared_gate_adapted: Flag = False
    router_scales: Flag = False  # a weight for each of the router's inputs, and one for each expert
    # The routed experts work at this width, between two shared matrices (LatentMoE, in Nemotron 3).
    latent: SizeOrZero = 0

    def _scorer(self, outputs: int, *, bias: bool, is_input_saved: bool, is_adapted: bool) -> Linear:
        targets = ("other",) if is_adapted else ()
        return Linear(
            self.hidden, outputs, targets, bias, "none", is_input_saved=is_input_saved, is_exact=True, reads=LAYER_NORM
        )

    def _routed(self, width: int) -> Iterator[Operation]:
        routing = Routing(self.experts, self.experts_per_token)
        expert = self.mlp(width, self.expert_ffn, bias=self.expert_bias, role=EXPERT_ACTIVATION)
        yield Dispatch(width, routing)
        yield from routed(expert, routing, has_bias=self.expert_bias)

    def operations(self) -> Iterator[Operation]:
        shared_width = self.shared_experts * (self.shared_expert_ffn or self.expert_ffn)
        bias = self.expert_bias or self.router_bias
        yield self._scorer(self.experts, bias=bias, is_input_saved=shared_width > 0, is_adapted=self.router_adapted)
        if self.router_scales:
            yield Embedding(self.hidden + self.experts)
        if self.latent:
            yield Linear(self.hidden, self.latent, bias=self.mlp_bias, split="none", is_input_saved=True)
            yield from self._routed(self.latent)
            yield Linear(self.latent, self.hidden, bias=self.mlp_bias, split="none")
        else:
            yield from self._routed(self.hidden)
        if shared_width:
            yield from self.mlp(self.hidden, shared_width, bias=self.mlp_bias, reads=LAYER_NORM)
        if self.shared_expert_gate:
            yield self._scorer(1, bias=False, is_input_saved=True, is_adapted=self.shared_gate_adapted)


BLOCK = Experts

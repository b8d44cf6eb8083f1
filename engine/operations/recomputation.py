"""Recomputation is a set of operations that run again. Memory and speed both read it from here."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmplan.engine.operations.base import Cost, Operation
from llmplan.engine.operations.setting import Kernels

# Roles that a recomputation can name.
LAYER_NORM = "layer norm"
ATTENTION = "attention"
LATENT_UP = "latent up-projection"
EXPERT_ACTIVATION = "expert activation"

# A framework's `selective` is one of the middle three.
Policy = Literal["none", "core", "matmuls", "layers", "full"]


class Recomputed(NamedTuple):
    """What one block keeps and runs again, for each token."""

    shares: tuple[float, ...]  # for each operation: how much of its forward pass runs again
    kept_bytes: float


def whole_layer_share(policy: Policy) -> float:
    """Of the layers, those that run again from their input, traffic and all."""
    return {"full": 1, "layers": 0.5}.get(policy, 0)


def kept_input_share(policy: Policy) -> float:
    """Of the layers, those that keep their input to start again from."""
    return 1 if policy == "matmuls" else whole_layer_share(policy)


def _named_modules(operations: Sequence[Operation], costs: Sequence[Cost], kernels: Kernels) -> Recomputed:
    """Megatron drops what these made, and makes it again (Korthikanti et al. 2022; its --recompute-modules)."""
    roles = (LAYER_NORM, LATENT_UP, EXPERT_ACTIVATION) if kernels.flash_attention else (ATTENTION,)
    kept_bytes = 0.0
    for operation, cost in zip(operations, costs, strict=True):
        kept_bytes += cost.saved_bytes
        if operation.reads in roles:
            kept_bytes -= cost.saved_input_bytes
        if operation.role in roles:
            kept_bytes -= cost.saved_inner_bytes
    return Recomputed(tuple(float(operation.role in roles) for operation in operations), kept_bytes)


def _every_other_product(operations: Sequence[Operation], costs: Sequence[Cost]) -> Recomputed:
    """torchtitan keeps the outputs of attention and of every other matmul, and runs the rest again."""
    shares, kept_bytes, products = [], 0.0, 0
    for operation, cost in zip(operations, costs, strict=True):
        is_kept = operation.role == ATTENTION
        if cost.output_bytes and not is_kept:
            is_kept, products = products % 2 == 0, products + 1
        shares.append(0.0 if is_kept else 1.0)
        kept_bytes += cost.output_bytes if is_kept else 0
    return Recomputed(tuple(shares), kept_bytes)


def recomputed(policy: Policy, operations: Sequence[Operation], costs: Sequence[Cost], kernels: Kernels) -> Recomputed:
    if policy == "core":
        return _named_modules(operations, costs, kernels)
    if policy == "matmuls":
        return _every_other_product(operations, costs)
    share = whole_layer_share(policy)
    return Recomputed((share,) * len(costs), (1 - share) * sum(cost.saved_bytes for cost in costs))

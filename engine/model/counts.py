"""Parameter and FLOP counts. Parameters are those of the language model as transformers builds it."""

from collections.abc import Iterable
from typing import NamedTuple

from llmplan.engine.model.shape import Matrix, Shape

_VECTORS_PER_NORM = {"rms": 1, "rms-fp32": 1, "layer": 2, "layer-plain": 0}


class Counts(NamedTuple):
    dense_layer: int
    expert_layer: int  # without its routed experts
    routed_experts: int  # of one layer
    embedding: int
    output: int  # the final norm, and the output layer unless it is tied
    total: int
    active: int  # the total, less the routed experts that a token doesn't visit
    matmul_weights: int  # that a token meets: the output layer even when tied, not the input embedding


def _params(matrices: Iterable[Matrix]) -> int:
    return sum(matrix.params for matrix in matrices)


def _weights(matrices: Iterable[Matrix]) -> int:
    return sum(matrix.weights for matrix in matrices)


def count_params(shape: Shape) -> Counts:
    norm = _VECTORS_PER_NORM[shape.norm] * shape.hidden
    qk_norms = {"none": 0, "head": 2 * shape.head_dim, "full": shape.query_width + shape.key_width}
    attention = (
        _params(shape.attention_matrices)
        + shape.norms_per_layer * norm
        + qk_norms[shape.qk_norm]
        + (shape.q_lora_rank + shape.kv_lora_rank if shape.kv_lora_rank else 0)
        + shape.attention_sinks * shape.heads
    )
    mlp, shared = shape.mlp_matrices(shape.ffn), shape.mlp_matrices(shape.shared_width)
    expert = shape.expert_matrices
    router = shape.hidden * (shape.experts + shape.shared_expert_gate)
    projection = shape.embedding_dim * shape.hidden
    sparse_layers, dense_layers = shape.expert_layers, shape.layers - shape.expert_layers

    dense_layer = attention + _params(mlp)
    expert_layer = attention + router + shape.expert_bias * shape.experts + _params(shared)
    routed = shape.experts * _params(expert)
    embedding = shape.embedding_weights + shape.positions * shape.hidden + projection
    output = shape.outer_norms * norm + projection + (0 if shape.tied_embeddings else shape.embedding_weights)
    total = embedding + output + dense_layers * dense_layer + sparse_layers * (expert_layer + routed)
    unvisited = sparse_layers * (shape.experts - shape.experts_per_token) * _params(expert)
    matmul_weights = (
        shape.layers * _weights(shape.attention_matrices)
        + dense_layers * _weights(mlp)
        + sparse_layers * (router + _weights(shared) + shape.experts_per_token * _weights(expert))
        + shape.embedding_weights
        + 2 * projection
    )
    return Counts(dense_layer, expert_layer, routed, embedding, output, total, total - unvisited, matmul_weights)


def adapted(matrices: Iterable[Matrix], targets: str) -> list[Matrix]:
    """The matrices that LoRA adapts. A fused projection gets one adapter, as in peft."""
    names = set(targets.split())
    return [matrix for matrix in matrices if targets == "all" or not names.isdisjoint(matrix.targets)]


def lora_params(shape: Shape, *, rank: int, targets: str) -> int:
    def adapters(matrices: Iterable[Matrix]) -> int:
        return sum(rank * (matrix.inputs + matrix.outputs) for matrix in adapted(matrices, targets))

    projections = [Matrix((), shape.embedding_dim, shape.hidden)] * 2 if shape.embedding_dim else []
    return (
        adapters(projections)
        + shape.layers * adapters(shape.attention_matrices)
        + (shape.layers - shape.expert_layers) * adapters(shape.mlp_matrices(shape.ffn))
        + shape.expert_layers * adapters(shape.mlp_matrices(shape.shared_width))
    )


def mean_keys_attended(shape: Shape, seq_len: int) -> float:
    """By a token, over all positions and layers, under a causal mask."""
    window = shape.window
    if not window or seq_len <= window:
        return seq_len / 2
    windowed = window / 2 if shape.chunked_window else window - window**2 / (2 * seq_len)
    return shape.window_share * windowed + (1 - shape.window_share) * seq_len / 2


def attention_flops_per_token(shape: Shape, seq_len: int) -> float:
    """Of one layer's forward pass: the scores, and their weighted sum of values."""
    return 2 * (shape.query_width + shape.context_width) * mean_keys_attended(shape, seq_len)


def flops_per_token(shape: Shape, seq_len: int, *, adapter_params: int = 0) -> float:
    """Forward and backward: 6·W, plus attention's causal half (6·L·q·s without a window).

    A frozen weight needs no gradient of its own, so under LoRA it costs 4, not 6.
    Norms, activations and recomputation are left out, as MFU is defined without them.
    """
    products = (4 if adapter_params else 6) * count_params(shape).matmul_weights + 6 * adapter_params
    return products + 3 * shape.layers * attention_flops_per_token(shape, seq_len)

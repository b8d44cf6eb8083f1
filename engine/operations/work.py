"""The kinds of work that an operation asks of a GPU, for each token of the forward pass.

`backward` is how many times that the backward pass takes, and `launches` the kernels that the CPU starts for it.
speed/kernels.py and speed/traffic.py turn these into seconds.
"""

from typing import Literal, NamedTuple


class Matmul(NamedTuple):
    """A matrix product with a weight."""

    inputs: float
    outputs: float
    amount: float = 1  # rows
    backward: float = 2
    launches: float = 1
    matrices: float = 1  # that share the rows, as routed experts do
    is_routed: bool = False
    in_fp8: bool = False
    joins_previous: bool = False  # it reads the same input, and runs in the same call
    is_aligned: bool = True  # tensor cores are only fast on widths that 8 divides


class Flops(NamedTuple):
    """Arithmetic between activations: a flash-attention kernel, a chunked scan, or plain products."""

    kind: Literal["attention", "scan", "plain"]
    amount: float
    backward: float = 2
    launches: float = 1
    keys: float = 0  # for attention: that a query meets
    head_dim: int = 128


class MemoryTraffic(NamedTuple):
    """Bytes read and written by work that memory bandwidth limits."""

    kind: Literal["fused", "eager", "scores", "routing", "loss", "adapter", "unpack"]
    amount: float
    backward: float = 2
    launches: float = 1
    is_per_call: bool = False  # it depends on the weights, not on the tokens
    is_routed: bool = False


class Collective(NamedTuple):
    """Bytes in a collective, if its axis is in use.

    tp, expert_tp: an all-reduce. ep: `copies` of the bytes go to their experts and come back.
    cp: the bytes go round a ring or, where cp divides `heads`, `all_to_all_bytes` are split by head instead.
    """

    axis: Literal["tp", "expert_tp", "ep", "cp"]
    amount: float
    copies: int = 1
    all_to_all_bytes: float = 0
    heads: int = 0


Work = Matmul | Flops | MemoryTraffic | Collective

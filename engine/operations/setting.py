"""What an operation's cost depends on: the kernels, the mode and the shard."""

from typing import Literal, NamedTuple

FP32_BYTES = 4

Base = Literal["as used", "fp32", "int8", "nf4"]  # how frozen weights are stored
# nf4 has four bits, an 8-bit scale for each 64 weights, and an FP32 scale for each 256 of those (Dettmers et al. 2023).
_STORED_BYTES = {"fp32": FP32_BYTES, "int8": 1, "nf4": (4 + 8 / 64 + 32 / (64 * 256)) / 8}


def is_quantised(base: Base) -> bool:
    return base in ("int8", "nf4")


def stored_bytes(base: Base, value_bytes: float) -> float:
    return _STORED_BYTES.get(base, value_bytes)


class Kernels(NamedTuple):
    """How the software runs operations. The defaults are transformers' on 16-bit weights."""

    value_bytes: int = 2
    stream_bytes: int = 2  # the residual stream is FP32 under autocast
    recasts_inputs: bool = False  # under autocast, each product keeps a 16-bit copy of its input
    fp8: bool = False
    saves_fp8_inputs: bool = False
    fused: bool = False  # norms, rotary and activations take one kernel each
    fuses_gate: bool = False  # a gated activation saves only its two inputs
    fuses_routing: bool = False
    fuses_adapters: bool = False
    flash_attention: bool = True
    fuses_softmax: bool = False  # where attention stores its scores
    fused_loss: bool = False
    tiles_logits: bool = False  # the fused loss makes them tile by tile, and again going back
    fused_logit_bytes: float = 0  # held for each logit by the fused loss; 0 if it works chunk by chunk
    compiled: bool = False
    compiles_loss: bool = False
    fp32_logits: bool = True
    pads_vocabulary: bool = False


class Adapters(NamedTuple):
    rank: int
    targets: str  # "all", or names with spaces between
    on_experts: bool = False
    value_bytes: int = 2  # of the values that they read and write


class Setting(NamedTuple):
    """A pass that needs no gradients, as in decoding, is the forward half of any of these."""

    kernels: Kernels
    seq_len: float  # positions in a sequence
    span: float  # the stretch within which tokens attend: less than seq_len when documents are packed
    is_trained: bool = True
    adapters: Adapters | None = None
    base: Base = "as used"
    has_fast_kernel: bool = True  # for the block that the operation is in


class Shard(NamedTuple):
    """How one layer is split. Context parallelism only gives a GPU fewer tokens, so it is not here."""

    tp: int = 1
    sequence_parallel: bool = False
    ep: int = 1
    expert_tp: int = 1

    @property
    def stream_share(self) -> float:
        """Of a tensor that lies outside the tensor-parallel regions."""
        return 1 / self.tp if self.sequence_parallel else 1


WHOLE = Shard()

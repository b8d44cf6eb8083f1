"""What each training framework can run, and how it keeps and moves its tensors."""

from typing import Literal, NamedTuple

# Where the high-precision copy of a weight lives in mixed precision:
# "megatron" keeps 16-bit weights, FP32 gradients and an FP32 master with the optimizer;
# "deepspeed" does the same with 16-bit gradients; "torch" keeps FP32 weights and casts them for use.
StateStyle = Literal["megatron", "deepspeed", "torch"]


class Framework(NamedTuple):
    name: str
    axes: tuple[str, ...]  # the parallelism it offers besides dp
    zero_stages: tuple[int, ...]
    states: StateStyle
    # What `selective` computes again: the attention core (with the norms and activations, under flash
    # attention), every other matrix product, every other layer, or nothing because it has no such mode.
    selective: Literal["core", "products", "layers"] | None = None
    fused_kernels: bool = False  # hand-fused norms, rotary and activations, without compiling
    vendor_kernels: bool = False  # Transformer Engine: cuDNN attention and overlapped tp traffic
    compiles: bool = False
    fuses_loss: bool = False
    fused_logit_bytes: float = 0  # held for each logit by its fused loss; 0 if it works chunk by chunk
    # Its unfused loss casts every model's logits to FP32. Elsewhere only Llama-style code is taken to:
    # MosaicML's GPT-style runs could not have held FP32 logits on their cards.
    upcasts_logits: bool = True
    sequence_parallel: bool = True
    overlaps_gradients: bool = True
    balances_stages: bool = False  # it splits the pipeline by work, counting the output layer
    tp_splits_kv_heads: bool = False  # tp can't exceed the KV heads
    ties_across_stages: bool = True
    hybrid_sharding: bool = True
    # cp and ep are carved out of the GPUs that share the states, and a pipeline must be kept full.
    single_mesh: bool = False


_ALL_AXES = ("tp", "pp", "vpp", "cp", "ep")

# fmt: off
FRAMEWORKS = {framework.name: framework for framework in (
    Framework("megatron", _ALL_AXES, (0, 1), "megatron", "core", fused_kernels=True, vendor_kernels=True,
              fuses_loss=True, fused_logit_bytes=4, hybrid_sharding=False),
    Framework("megatron-deepspeed", ("tp", "pp"), (0, 1), "deepspeed", "core", fused_kernels=True,
              fused_logit_bytes=4, sequence_parallel=False, overlaps_gradients=False, hybrid_sharding=False),
    Framework("torchtitan", _ALL_AXES, (0, 2, 3), "torch", "products", compiles=True, fused_logit_bytes=3,
              tp_splits_kv_heads=True, ties_across_stages=False, single_mesh=True),
    Framework("fsdp", (), (0, 2, 3), "torch", "layers", fused_logit_bytes=3, upcasts_logits=False),
    Framework("deepspeed", (), (0, 1, 2, 3), "deepspeed", hybrid_sharding=False),
    Framework("nanotron", ("tp", "pp"), (0, 1), "megatron", fused_kernels=True, fuses_loss=True,
              fused_logit_bytes=10, overlaps_gradients=False,
              balances_stages=True, tp_splits_kv_heads=True, hybrid_sharding=False),
    Framework("hf", (), (0, 1, 2, 3), "torch"),
    Framework("generic", _ALL_AXES, (0, 1, 2, 3), "torch", "core", fused_kernels=True,
              upcasts_logits=False),
)}
# fmt: on

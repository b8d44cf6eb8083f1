"""Which models Megatron-LM's flags can build (core 0.20 and 0.21). Others need a layer spec written in Python."""

from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Model, Shape

# Each kind of block's letter in --hybrid-layer-pattern.
LETTERS = {
    "mamba2": "M",
    "gated_delta": "G",
    "attention": "*",
    "latent_attention": "*",
    "sparse_attention": "D",
    "mlp": "-",
    "experts": "E",
}
# What a block's table may say, beyond its sizes, with the values that a flag exists for.
_CHOICES = {
    "output_gate": ("none", "in-query"),
    "rotary": (True, False),
    "conv_width": (4,),
    "conv_bias": (True,),
    "in_bias": (False,),
    "out_bias": (False,),
    "joined": ("qkv", "qkvz"),
}
_SIZES = (
    *("mamba_heads", "mamba_head_dim", "state", "groups", "key_heads", "value_heads", "key_dim", "value_dim"),
    *("top_k", "index_heads", "index_head_dim", "latent"),
)
_GELUS = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")


def layer_letters(shape: Shape) -> list[str]:
    return [
        "".join(LETTERS[block.kind] for block in layer.blocks if block.kind) for layer in architecture_of(shape).body
    ]


def is_hybrid(shape: Shape) -> bool:
    """Such a model is pretrain_hybrid.py's, in which every block is a layer of its own."""
    return "mamba2" in architecture_of(shape).kinds


def has_rotary(shape: Shape) -> bool:
    return not shape.positions and bool(shape.blocks.get("attention", {}).get("rotary", True))


def rope_kind(model: Model) -> str:
    scaling = model.settings.get("rope_scaling", {})
    return str(scaling.get("rope_type") or scaling.get("type") or "default")


def _has_usual_blocks(shape: Shape) -> bool:
    if not set(architecture_of(shape).kinds) <= set(LETTERS) or not set(shape.blocks) <= set(LETTERS):
        return False
    # Which matrices get adapters is no part of the model.
    fields = (item for table in shape.blocks.values() for item in table.items() if not item[0].endswith("_adapted"))
    if not all(name in _SIZES or value in _CHOICES.get(name, ()) for name, value in fields):
        return False
    layers = set(layer_letters(shape))
    is_paired = all(len(layer) == 2 and layer[1] in "-E" for layer in layers)
    return (is_paired or is_hybrid(shape)) and {len(layer) for layer in layers} == {shape.norms_per_layer}


def megatron_lacks(model: Model, seq_len: int, *, has_images: bool) -> str | None:
    """What the model has that no flag gives."""
    shape, settings = model.shape, model.settings
    activation = settings.get("hidden_act", "silu" if shape.gated_mlp else "gelu")
    lacks = (
        (not _has_usual_blocks(shape), "blocks"),
        (shape.parallel_blocks, "parallel attention and MLP"),
        (shape.qk_norm == "full", "norms over whole queries and keys"),
        (shape.outer_norms != 1 or shape.embedding_dim or shape.last_blocks or not shape.causal, "outer layers"),
        (shape.logit_softcap or shape.logit_bias, "output layer"),
        (shape.output_bias != shape.mlp_bias, "biases"),
        (shape.v_head_dim not in (0, shape.head_dim) and not shape.kv_lora_rank, "values' width"),
        (activation not in (("silu",) if shape.gated_mlp else (*_GELUS, "relu2")), "activation"),
        (model.family.startswith("gemma"), "GeGLU"),
        (settings.get("alibi") or "rope_local_base_freq" in settings, "positions"),
        (shape.chunked_window and seq_len > shape.window, f"attention in chunks of {shape.window:,}"),
        (has_images, "vision tower"),
    )  # fmt: skip
    return next((f"the {what} of {model.name}" for applies, what in lacks if applies), None)

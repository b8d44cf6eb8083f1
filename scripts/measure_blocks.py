"""Writes tests/data/blocks.jsonl: what one of transformers' blocks computes and saves, for each token.

    python scripts/measure_blocks.py > tests/data/blocks.jsonl

It needs torch and transformers, and not llmplan. PyTorch's FLOP counter gives the forward pass's products with
weights, and its saved-tensor hooks the bytes kept for the backward pass, in bf16 on a CPU: so without fast kernels.
"""

import json

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode
from transformers import CONFIG_MAPPING, AutoModel

TOKENS = 256
COMMON = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1, "vocab_size": 100, "pad_token_id": 0}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
LINEAR = {"layer_types": ["linear_attention"]}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
LATENT = {"q_lora_rank": 96, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 48}
MAMBA2 = {"num_heads": 8, "head_dim": 64, "n_groups": 2, "chunk_size": 128}
# Our block's kind, the module that transformers runs for it, and the keys of its config.
CASES = (
    ("mlp", "mlp", {"model_type": "llama", **HEADS}),
    ("attention", "self_attn", {"model_type": "llama", **HEADS}),
    ("attention", "self_attn", {"model_type": "qwen3", "head_dim": 64, **HEADS}),
    ("attention", "self_attn", {"model_type": "qwen3_5_text", "layer_types": ["full_attention"], **HEADS}),
    ("latent_attention", "self_attn", {"model_type": "deepseek_v3", **HEADS, **LATENT}),
    ("gated_delta", "linear_attn", {"model_type": "qwen3_5_text", **HEADS, **LINEAR, **DELTA}),
    ("kimi_delta", "self_attn", {"model_type": "kimi_linear", "linear_num_heads": 2, **HEADS, **LINEAR}),
    ("mamba2", "mixer", {"model_type": "mamba2", **MAMBA2}),
    ("mamba1", "mixer", {"model_type": "mamba"}),
    ("short_convolution", "conv", {"model_type": "lfm2", "layer_types": ["conv"], **HEADS}),
)


def saved_bytes(model, block, tokens):
    """Each storage once, without the weights."""
    storages, weights = {}, {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def pack(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            storages[storage.data_ptr()] = storage
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)
    handles = [
        block.register_forward_pre_hook(lambda *_: hooks.__enter__()),
        block.register_forward_hook(lambda *_: hooks.__exit__()),
    ]
    model(torch.ones(1, tokens, dtype=torch.long), use_cache=False)
    for handle in handles:
        handle.remove()
    return sum(storage.nbytes() for storage in storages.values())


def product_flops(model, module_name):
    """A batched product is between activations, unless one side is a weight."""
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, TOKENS, dtype=torch.long), use_cache=False)
    by_operator = next(flops for name, flops in counter.get_flop_counts().items() if name.endswith(f".{module_name}"))
    return sum(flops for operator, flops in by_operator.items() if str(operator) in ("aten.mm", "aten.addmm"))


def main():
    transformers.logging.set_verbosity_error()
    for kind, module_name, keys in CASES:
        config = COMMON | keys
        model = AutoModel.from_config(CONFIG_MAPPING[keys["model_type"]].from_dict(dict(config)), dtype=torch.bfloat16)
        block = getattr(model.train().layers[0], module_name)
        # The difference between two lengths leaves out what doesn't grow with them.
        per_token = (saved_bytes(model, block, 2 * TOKENS) - saved_bytes(model, block, TOKENS)) / TOKENS
        flops = product_flops(model, module_name) // TOKENS
        print(json.dumps({"kind": kind, "product_flops": flops, "saved_bytes": round(per_token), "config": config}))


if __name__ == "__main__":
    main()

"""What a family's configuration class works out in code, and so no row of data can say (transformers 5.27).

DERIVED_KEYS fill in config keys before they are read. OWN_FIELDS give shape fields afterwards.
"""

import math
from collections.abc import Callable

from llmplan.catalogs.readers.huggingface.values import (
    Config,
    Fields,
    for_each_layer,
    is_on,
    items,
    layer_count,
    needed,
    ratio,
    size,
    table,
)
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.model.shape import shortest_pattern

_NEMOTRON_LAYERS = {"M": "mamba", "E": "moe", "*": "attention", "-": "mlp"}
_POOLED_LAYERS = {0: "sliding_attention", 4: "compressed_sparse_attention", 128: "heavily_compressed_attention"}
_GEMMA4_PERIOD = 6


def _layer_types(config: Config, is_full: Callable[[int], object], other: str = "linear_attention") -> Config:
    """Those that the file lists, or else full attention where `is_full`."""
    usual = ("full_attention" if is_full(layer) else other for layer in range(layer_count(config)))
    return {"layer_types": for_each_layer(config, "layer_types") or list(usual)}


def _listed_layers(config: Config, key: str) -> Config:
    return _layer_types(config, (items(config, key) or []).__contains__)


def _every_nth_full(config: Config, other: str = "linear_attention") -> Config:
    return _layer_types(config, lambda layer: (layer + 1) % needed(config, "full_attention_interval") == 0, other)


def _mamba_inner(config: Config) -> int:
    return size(config, "mamba_d_ssm") or int(ratio(config, "mamba_expand") * needed(config, "hidden_size"))


def _mamba1(config: Config) -> Config:
    is_automatic = config.get("mamba_dt_rank") == "auto"
    step_rank = math.ceil(needed(config, "hidden_size") / 16) if is_automatic else needed(config, "mamba_dt_rank")
    return {"mamba_inner": _mamba_inner(config), "mamba_dt_rank": step_rank}


def _mamba2(config: Config) -> Config:
    return {"mamba_d_head": _mamba_inner(config) // needed(config, "mamba_n_heads")}


def _jamba(config: Config) -> Config:
    def is_on_beat(name: str, layer: int) -> bool:
        return layer % needed(config, f"{name}_layer_period") == size(config, f"{name}_layer_offset")

    sparse = [layer for layer in range(layer_count(config)) if is_on_beat("expert", layer)]
    experts = {"moe_layers": sparse} if size(config, "num_experts") > 1 else {"num_experts": 0}
    return _mamba1(config) | experts | _layer_types(config, lambda layer: is_on_beat("attn", layer))


def _granite_hybrid(config: Config) -> Config:
    """Without experts, the shared MLP is the only one."""
    dense = {} if size(config, "num_experts") else {"intermediate_size": config.get("shared_expert_intermediate_size")}
    return _mamba2(config) | dense


def _nemotron(config: Config) -> Config:
    letters = str(config.get("hybrid_override_pattern") or "ME*-")
    types = items(config, "layer_types") or [_NEMOTRON_LAYERS.get(letter, letter) for letter in letters]
    return {"layer_types": types, "num_hidden_layers": len(types)} | ({} if "moe" in types else {"num_experts": 0})


def _olmo_hybrid(config: Config) -> Config:
    heads, last = needed(config, "num_attention_heads"), layer_count(config) - 1
    key_heads = size(config, "linear_num_key_heads") or heads
    key_dim = size(config, "linear_key_head_dim") or int(0.75 * needed(config, "hidden_size") / key_heads)
    return _layer_types(config, lambda layer: layer % 4 == 3 or layer == last < 3) | {
        "linear_num_key_heads": key_heads,
        "linear_key_head_dim": key_dim,
        "linear_num_value_heads": size(config, "linear_num_value_heads") or heads,
        "linear_value_head_dim": size(config, "linear_value_head_dim") or 2 * key_dim,
    }


def _lfm2(config: Config) -> Config:
    ffn = size(config, "block_ff_dim") or needed(config, "intermediate_size")
    if is_on(config, "block_auto_adjust_ff_dim"):
        ffn = int(2 * ffn / 3)
        if config.get("block_ffn_dim_multiplier") is not None:
            step = needed(config, "block_multiple_of")
            ffn = step * math.ceil(int(ratio(config, "block_ffn_dim_multiplier") * ffn) / step)
    types = {} if config.get("full_attn_idxs") is None else _listed_layers(config, "full_attn_idxs")
    return {"intermediate_size": ffn} | types


def _delta_sizes(config: Config) -> Config:
    names = {"num_heads": "linear_num_heads", "head_dim": "linear_head_dim"}
    names["short_conv_kernel_size"] = "linear_conv_kernel_dim"
    return {names[key]: value for key, value in table(config, "linear_attn_config").items() if key in names}


def _kimi_linear(config: Config) -> Config:
    """Its list counts layers from 1."""
    full = items(table(config, "linear_attn_config"), "full_attn_layers")
    usual = range(5, layer_count(config) + 1, 4)
    return _delta_sizes(config) | _layer_types(config, lambda layer: layer + 1 in (usual if full is None else full))


def _has_indexer(config: Config) -> list[bool]:
    if letters := config.get("index_topk_pattern"):
        config = {"indexer_types": list(letters) if isinstance(letters, str) else letters} | {
            key: value for key, value in config.items() if value is not None
        }
    if types := for_each_layer(config, "indexer_types"):
        return [kind not in ("shared", "S") for kind in types]
    period, offset = size(config, "index_topk_freq") or 1, size(config, "index_skip_topk_offset")
    return [max(layer - offset + 1, 0) % period == 0 for layer in range(layer_count(config))]


def _shared_indexers(config: Config) -> Config:
    types = for_each_layer(config, "layer_types") or ["indexed_attention"] * layer_count(config)
    indexed = ["indexed_attention" if has_own else "reindexed_attention" for has_own in _has_indexer(config)]
    return {"layer_types": [old if old == "linear_attention" else new for old, new in zip(types, indexed, strict=True)]}


def _glm5_next(config: Config) -> Config:
    return _delta_sizes(config) | _shared_indexers(config | _every_nth_full(config))


def _deepseek_v4(config: Config) -> Config:
    rates = table(config, "compress_rates")
    types = for_each_layer(config, "layer_types")
    if not types:
        usual = [4 if layer >= 2 and layer % 2 else 128 for layer in range(layer_count(config))]
        types = [_POOLED_LAYERS.get(rate, rate) for rate in for_each_layer(config, "compress_ratios") or usual]
    return {
        "layer_types": types,
        "intermediate_size": size(config, "moe_intermediate_size"),
        "sparse_rate": size(config, "compress_rate_csa") or size(rates, _POOLED_LAYERS[4]) or 4,
        "heavy_rate": size(config, "compress_rate_hca") or size(rates, _POOLED_LAYERS[128]) or 128,
    }


def _minimax_m3(config: Config) -> Config:
    sparse = table(config, "sparse_attention_config") | {"num_hidden_layers": layer_count(config)}
    names = {
        "sparse_num_index_heads": "index_n_heads",
        "sparse_index_dim": "index_head_dim",
        "sparse_block_size": "index_block_size",
        "sparse_topk_blocks": "index_topk_blocks",
    }
    is_indexed = for_each_layer(sparse, "sparse_attention_freq")
    derived = _layer_types(config, lambda layer: not is_indexed or not is_indexed[layer], "indexed_attention")
    if has_experts := for_each_layer(config, "moe_layer_freq"):
        derived["moe_layers"] = [layer for layer, has in enumerate(has_experts) if has]
    return derived | {names[key]: value for key, value in sparse.items() if key in names}


def _mimo(config: Config) -> Config:
    types = _layer_types(config, lambda layer: layer == 0 or (layer + 1) % 6 == 0, "sliding_attention")
    return types | {"sliding_kv_heads": 2 * needed(config, "num_key_value_heads")}


def _ernie(config: Config) -> Config:
    layers, period = layer_count(config), needed(config, "moe_layer_interval")
    last = layers if config.get("moe_layer_end_index") == -1 else size(config, "moe_layer_end_index")
    sparse = range(size(config, "moe_layer_start_index"), min(layers, last + 1))
    return {"moe_layers": [layer for layer in sparse if (layer + 1) % period == 0]}


def _modernbert(config: Config) -> Config:
    period = needed(config, "global_attn_every_n_layers")
    return _layer_types(config, lambda layer: layer % period == 0, "sliding_attention")


DERIVED_KEYS: dict[str, Callable[[Config], Config]] = {
    "every_nth_full": _every_nth_full,
    "mamba1": _mamba1,
    "mamba2": _mamba2,
    "bamba": lambda config: _mamba2(config) | _listed_layers(config, "attn_layer_indices"),
    "jamba": _jamba,
    "granite_hybrid": _granite_hybrid,
    "nemotron": _nemotron,
    "olmo_hybrid": _olmo_hybrid,
    "lfm2": _lfm2,
    "kimi_linear": _kimi_linear,
    "shared_indexers": _shared_indexers,
    "glm5_next": _glm5_next,
    "deepseek_v4": _deepseek_v4,
    "minimax_m3": _minimax_m3,
    "mimo": _mimo,
    "ernie": _ernie,
    "modernbert": _modernbert,
    "gemma4": lambda config: {} if is_on(config, "enable_moe_block") else {"num_experts": 0},
    "mpt": lambda config: {"intermediate_size": int(ratio(config, "expansion_ratio") * size(config, "hidden_size"))},
    "bigcode": lambda config: {"num_key_value_heads": int(is_on(config, "multi_query"))},
}


def _gemma4_attention(config: Config, layer: int, *, is_full: bool) -> Fields:
    """Saving a file moves the full layers' sizes into per_layer_config."""
    key_is_value = is_full and is_on(config, "attention_k_eq_v")
    if "per_layer_config" in config:
        by_layer = table(config, "per_layer_config")
        own = next((table(by_layer, key) for key in by_layer if key.lstrip("0") == str(layer).lstrip("0")), {})
    else:
        kv_heads = config.get("num_global_key_value_heads") if key_is_value else None
        own = {"head_dim": config.get("global_head_dim"), "num_key_value_heads": kv_heads} if is_full else {}
    block = {
        "kind": "attention",
        "head_dim": size(own, "head_dim"),
        "kv_heads": size(own, "num_key_value_heads"),
        "window": 0 if is_full else size(config, "sliding_window"),
        "key_is_value": key_is_value,
        "shares_kv": layer >= layer_count(config) - size(config, "num_kv_shared_layers"),
    }
    return {field: value for field, value in block.items() if value}


def _gemma4(config: Config) -> Fields:
    """The last layer is always full. Experts run beside the MLP, with three more norms."""
    types = _every_nth_full(config | {"full_attention_interval": _GEMMA4_PERIOD}, "sliding_attention")["layer_types"]
    blocks: dict[str, Fields] = {"wide_mlp": {"kind": "mlp", "ffn": 2 * needed(config, "intermediate_size")}}
    has_experts = size(config, "num_experts") > 0
    has_layer_inputs = size(config, "hidden_size_per_layer_input") > 0
    after_mlp = ["experts"] if has_experts else []
    if has_layer_inputs:
        after_mlp.append("layer_input")
    pattern = []
    for layer, kind in enumerate([*types[:-1], "full_attention"]):
        if kind not in ("full_attention", "sliding_attention"):
            raise InputError(f"layer_types has {quoted(kind)}, which gemma4 doesn't build")
        block = _gemma4_attention(config, layer, is_full=kind == "full_attention")
        name = ("shared_" if "shares_kv" in block else "") + kind.removesuffix("_attention")
        if blocks.setdefault(name, block) != block:
            name = f"{name}_{layer}"
            blocks[name] = block
        mlp = "wide_mlp" if "shares_kv" in block and is_on(config, "use_double_wide_mlp") else "mlp"
        pattern.append(" ".join([name, mlp, *after_mlp]))
    return {
        "pattern": shortest_pattern(pattern),
        "blocks": blocks,
        "norms_per_layer": 7 if has_experts else 4,
        "first_blocks": "layer_embeddings" if has_layer_inputs else "",
        "window": 0,  # each block has its own
        "window_share": 1,
    }


def _falcon(config: Config) -> Fields:
    heads, is_new = needed(config, "num_attention_heads"), is_on(config, "new_decoder_architecture")
    norms = size(config, "num_ln_in_parallel_attn") or (2 if is_new else 1)
    kv_heads = 1 if is_on(config, "multi_query") else heads
    return {
        "kv_heads": (size(config, "num_kv_heads") or heads) if is_new else kv_heads,
        "norms_per_layer": norms if is_on(config, "parallel_attn") else 2,
    }


def _opt(config: Config) -> Fields:
    width = size(config, "word_embed_proj_dim")
    return {
        "positions": size(config, "max_position_embeddings") + 2,
        "embedding_dim": 0 if width == size(config, "hidden_size") else width,
        "outer_norms": int(is_on(config, "do_layer_norm_before") and not config.get("_remove_final_layer_norm")),
        "norm": "layer" if is_on(config, "layer_norm_elementwise_affine") else "layer-plain",
    }


def _bert(config: Config, unused_positions: int = 0) -> Fields:
    """The pooler is as large as the matrix that masked-language modelling has in its place."""
    hidden, is_decoder = needed(config, "hidden_size"), is_on(config, "is_decoder")
    pooler = {"kind": "projection", "widths": [hidden, hidden], "bias": True}
    return {
        "causal": is_decoder,
        "max_seq_len": max(0, size(config, "max_position_embeddings") - unused_positions),
        "blocks": {"pooler": pooler | {"other_params": size(config, "type_vocab_size") * hidden}},
    }


def _stablelm(config: Config) -> Fields:
    return {
        "norms_per_layer": 1 if is_on(config, "use_parallel_residual") else 2,
        "qk_norm": "full" if is_on(config, "qk_layernorm") else "none",
    }


def _phi(config: Config) -> Fields:
    """Its norms of queries and keys have biases."""
    head_dim = needed(config, "hidden_size") // needed(config, "num_attention_heads")
    norms = {"norms": {"kind": "projection", "other_params": 4 * head_dim}}
    return {"pattern": ["attention mlp norms"], "blocks": norms} if is_on(config, "qk_layernorm") else {}


OWN_FIELDS: dict[str, Callable[[Config], Fields]] = {
    "gemma4": _gemma4,
    "falcon": _falcon,
    "opt": _opt,
    "bert": _bert,
    "roberta": lambda config: _bert(config, unused_positions=2),
    "modernbert": lambda config: {"norm": "layer" if is_on(config, "norm_bias") else "layer-unbiased"},
    "stablelm": _stablelm,
    "phi": _phi,
    "cohere": lambda config: {"qk_norm": "full" if is_on(config, "use_qk_norm") else "none"},
    "glm4_moe": lambda config: {"qk_norm": "head" if is_on(config, "use_qk_norm") else "none"},
}

"""A config.json's keys as a Shape. What differs by family is data, in families.toml."""

import tomllib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llmplan.catalogs.text import data_text
from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds

Config = dict[str, Any]
Fields = dict[str, Any]

SAME_FAMILY = {"kimi_k2": "deepseek_v3", "gemma3": "gemma3_text", "llama4": "llama4_text"}
_SPELLINGS = {
    "hidden_size": ("n_embed", "n_embd", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "intermediate_size": ("ffn_dim", "n_inner", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions", "max_seq_len"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "sliding_window_pattern": ("_sliding_window_pattern",),
}
_COUNT = kinds.count(0, 10**9)


class Family(NamedTuple):
    defaults: Config
    fixed: Fields
    switches: dict[str, str]
    windows: str | None


UNKNOWN_FAMILY = Family(
    {}, {}, {"qkv_bias": "attention_bias", "output_bias": "attention_bias", "mlp_bias": "mlp_bias"}, None
)


@cache
def known_families() -> dict[str, Family]:
    rows = tomllib.loads(data_text("families.toml"))
    return {
        name: Family(row["defaults"], row.get("fixed", {}), row.get("switches", {}), row.get("windows"))
        for name, row in rows.items()
    }


def with_usual_spellings(config: Config) -> Config:
    return config | {
        usual: config[other]
        for usual, others in _SPELLINGS.items()
        for other in others
        if config.get(usual) is None and config.get(other) is not None
    }


def _size(config: Config, key: str) -> int:
    """0 where the key is absent or null."""
    try:
        return 0 if config.get(key) is None else int(_COUNT.parse(config[key]))
    except InputError as error:
        raise InputError(f"{key} {error.reason}") from None


def _needed(config: Config, key: str) -> int:
    if not (value := _size(config, key)):
        raise InputError(f"{key} is missing, null or 0")
    return value


def _is_on(config: Config, key: str) -> bool:
    value = config.get(key)
    return bool(kinds.FLAG.parse(value) if isinstance(value, str) else value)


def _layer_list(config: Config, key: str) -> list[Any] | None:
    if not isinstance(value := config.get(key), list | None):
        raise InputError(f"{key} should be a list")
    return value


def _attention(config: Config) -> Fields:
    hidden, heads = _needed(config, "hidden_size"), _needed(config, "num_attention_heads")
    if not _size(config, "kv_lora_rank"):
        return {
            "kv_heads": _size(config, "num_key_value_heads") or heads,
            "head_dim": _size(config, "head_dim") or hidden // heads,
        }
    rope = _size(config, "qk_rope_head_dim")
    return {
        "kv_heads": heads,
        "head_dim": _needed(config, "qk_nope_head_dim") + rope,
        "rope_head_dim": rope,
        **{key: _size(config, key) for key in ("kv_lora_rank", "q_lora_rank", "v_head_dim")},
    }


def _window(config: Config, rule: str | None, layers: int) -> Fields:
    window = _size(config, "attention_chunk_size") or _size(config, "sliding_window")
    if types := _layer_list(config, "layer_types"):
        share = sum(kind != "full_attention" for kind in types) / len(types)
    elif rule == "pattern":
        share = 1 - layers // _needed(config, "sliding_window_pattern") / layers
    elif rule == "late" and _is_on(config, "use_sliding_window"):
        share = max(0, 1 - _size(config, "max_window_layers") / layers)
    else:
        share = rule == "all"
    return {"window": window, "window_share": round(float(share), 6)} if window and share else {}


def _experts(config: Config, layers: int) -> Fields:
    if not (experts := _size(config, "num_experts")):
        return {}
    fields = {
        "experts": experts,
        "experts_per_token": _needed(config, "num_experts_per_tok"),
        "expert_ffn": _size(config, "moe_intermediate_size") or _needed(config, "intermediate_size"),
        "shared_experts": _size(config, "n_shared_experts"),
        "dense_layers": _size(config, "first_k_dense_replace"),
        "expert_layer_step": _size(config, "decoder_sparse_step") or _size(config, "interleave_moe_layer_step") or 1,
        "other_dense_layers": _layer_list(config, "mlp_only_layers") or (),
    }
    if shared_ffn := _size(config, "shared_expert_intermediate_size"):
        fields |= {"shared_experts": 1, "shared_expert_ffn": shared_ffn}
    if (listed := _layer_list(config, "moe_layers")) is not None:
        dense = [layer for layer in range(min(layers, 4096)) if layer not in listed]
        fields |= {"expert_layer_step": 1, "other_dense_layers": dense}
    return fields


def _falcon(config: Config) -> Fields:
    heads, is_new = _needed(config, "num_attention_heads"), _is_on(config, "new_decoder_architecture")
    norms = _size(config, "num_ln_in_parallel_attn") or (2 if is_new else 1)
    kv_heads = 1 if _is_on(config, "multi_query") else heads
    return {
        "kv_heads": (_size(config, "num_kv_heads") or heads) if is_new else kv_heads,
        "norms_per_layer": norms if _is_on(config, "parallel_attn") else 2,
    }


def _opt(config: Config) -> Fields:
    width = _size(config, "word_embed_proj_dim")
    return {
        "positions": _size(config, "max_position_embeddings") + 2,
        "embedding_dim": 0 if width == _size(config, "hidden_size") else width,
        "outer_norms": int(_is_on(config, "do_layer_norm_before") and not config.get("_remove_final_layer_norm")),
        "norm": "layer" if _is_on(config, "layer_norm_elementwise_affine") else "layer-plain",
    }


_QUIRKS: dict[str, Callable[[Config], Fields]] = {
    "falcon": _falcon,
    "opt": _opt,
    "gpt2": lambda config: {"positions": _size(config, "max_position_embeddings")},
    "bloom": lambda config: {"ffn": 4 * _size(config, "hidden_size")},
    "glm4_moe": lambda config: {"qk_norm": "head" if _is_on(config, "use_qk_norm") else "none"},
}


def _guessed(config: Config) -> Fields:
    """An unknown family's MLP is taken as gated unless it looks like GPT's."""
    activation = str(config.get("hidden_act") or config.get("activation_function") or "silu")
    hidden = _size(config, "hidden_size")
    is_gpt = "silu" not in activation and "glu" not in activation and "rms_norm_eps" not in config
    is_gpt = is_gpt and _size(config, "intermediate_size") in (0, 4 * hidden)
    return {"gated_mlp": False, "norm": "layer"} if is_gpt else {}


def shape_fields(config: Config, family_name: str) -> Fields:
    family = known_families().get(family_name, UNKNOWN_FAMILY)
    config = family.defaults | config
    layers, hidden = _needed(config, "num_hidden_layers"), _needed(config, "hidden_size")
    return {
        "layers": layers,
        "hidden": hidden,
        "heads": _needed(config, "num_attention_heads"),
        "ffn": _size(config, "intermediate_size_mlp") or _size(config, "intermediate_size") or 4 * hidden,
        "vocab": _needed(config, "vocab_size"),
        "tied_embeddings": _is_on(config, "tie_word_embeddings"),
        "max_seq_len": _size(config, "max_position_embeddings"),
        **_attention(config),
        **_window(config, family.windows, layers),
        **_experts(config, layers),
        **family.fixed,
        **{field: _is_on(config, key) for field, key in family.switches.items()},
        **(_guessed(config) if family is UNKNOWN_FAMILY else {}),
        **(_QUIRKS[family_name](config) if family_name in _QUIRKS else {}),
    }

"""Values of a config.json, read with an error that names the key."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from llmplan.catalogs.text import check_nesting
from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.model.shape import MAX_LAYERS

Config = dict[str, Any]
Fields = dict[str, Any]  # of a shape, or of one of its tables

SPELLINGS: Mapping[str, Sequence[str]] = {
    "hidden_size": ("n_embed", "n_embd", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "intermediate_size": ("ffn_dim", "n_inner", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions", "max_seq_len", "model_max_length"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("num_experts_per_token", "top_k_experts", "moe_k", "moe_topk", "moe_top_k"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "first_k_dense_replace": ("num_dense_layers",),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers"),
    "sliding_window_pattern": ("_sliding_window_pattern",),
    "layer_types": ("layers_block_type",),
}
_COUNT = kinds.count(0, 10**9)


def json_object(text: str) -> Config:
    check_nesting(text)
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON at line {error.lineno}: {error.msg.lower()}") from None
    except (ValueError, RecursionError):
        raise InputError("not valid JSON: a value is far too long or too deeply nested") from None
    if not isinstance(config, dict):
        raise InputError("it should be one JSON object")
    return config


def respelt(config: Config, spellings: Mapping[str, Sequence[str]] = SPELLINGS) -> Config:
    """With each key under its usual name too."""
    return config | {
        usual: config[other]
        for usual, others in spellings.items()
        for other in others
        if config.get(usual) is None and config.get(other) is not None
    }


def size(config: Config, key: str) -> int:
    """0 where the key is absent or null."""
    try:
        return 0 if config.get(key) is None else int(_COUNT.parse(config[key]))
    except InputError as error:
        raise InputError(f"{key} {error.reason}") from None


def needed(config: Config, key: str) -> int:
    if not (value := size(config, key)):
        raise InputError(f"{key} is missing, null or 0")
    return value


def ratio(config: Config, key: str) -> float:
    value = config.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 10**6:
        raise InputError(f"{key} should be a number above 0")
    return value


def layer_count(config: Config) -> int:
    if (layers := needed(config, "num_hidden_layers")) > MAX_LAYERS:
        raise InputError(f"num_hidden_layers is above the limit of {MAX_LAYERS:,}")
    return layers


def is_on(config: Config, key: str) -> bool:
    value = config.get(key)
    return bool(kinds.FLAG.parse(value, key) if isinstance(value, str) else value)


def items(config: Config, key: str) -> list[Any] | None:
    """A list of plain values, or None where the key is absent or null."""
    value = config.get(key)
    if not isinstance(value, list | None) or any(isinstance(item, list | dict) for item in value or ()):
        raise InputError(f"{key} should be a list of names or numbers")
    return value


def for_each_layer(config: Config, key: str) -> list[Any] | None:
    """Entries past the last layer are for multi-token prediction."""
    values, layers = items(config, key), layer_count(config)
    if values and len(values) < layers:
        raise InputError(f"{key} has {len(values)} entries for {layers} layers")
    return values[:layers] if values else None


def table(config: Config, key: str) -> Config:
    """Empty where the key is absent or null."""
    if not isinstance(value := config.get(key) or {}, dict):
        raise InputError(f"{key} should be a JSON object")
    return value

"""A config.json's keys as the fields of a Shape. What differs by family is in families.toml and quirks.py."""

from llmplan.catalogs.readers.huggingface.families import ModelFamily
from llmplan.catalogs.readers.huggingface.quirks import DERIVED_KEYS, OWN_FIELDS
from llmplan.catalogs.readers.huggingface.values import (
    Config,
    Fields,
    for_each_layer,
    is_on,
    items,
    layer_count,
    needed,
    size,
)
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.model.shape import shortest_pattern

_NAME_FIELDS = ("first_blocks", "last_blocks", "mtp_blocks")
ATTENTION_LAYERS = ("full_attention", "sliding_attention", "chunked_attention")
# transformers gives these layer types new names when it saves a file.
_RENAMED_LAYERS = {
    "attention": "full_attention",
    "mamba": "linear_attention",
    "conv": "linear_attention",
    "deepseek_sparse_attention": "indexed_attention",
    "minimax_m3_sparse": "indexed_attention",
}


def _attention(config: Config) -> Fields:
    hidden, heads = needed(config, "hidden_size"), needed(config, "num_attention_heads")
    if not size(config, "kv_lora_rank"):
        return {
            "kv_heads": size(config, "num_key_value_heads") or heads,
            "head_dim": size(config, "head_dim") or hidden // heads,
            "v_head_dim": size(config, "v_head_dim"),
        }
    rope = size(config, "qk_rope_head_dim")
    return {
        "kv_heads": heads,
        "head_dim": needed(config, "qk_nope_head_dim") + rope,
        "rope_head_dim": rope,
        **{key: size(config, key) for key in ("kv_lora_rank", "q_lora_rank", "v_head_dim")},
    }


def _window(config: Config, rule: str, layers: int) -> Fields:
    window = size(config, "attention_chunk_size") or size(config, "sliding_window")
    if types := for_each_layer(config, "layer_types"):
        share = sum(kind != "full_attention" for kind in types) / len(types)
    elif rule == "pattern":
        share = 1 - layers // needed(config, "sliding_window_pattern") / layers
    elif rule == "late" and is_on(config, "use_sliding_window"):
        share = max(0, 1 - size(config, "max_window_layers") / layers)
    else:
        share = rule == "all"
    return {"window": window, "window_share": round(float(share), 6)} if window and share else {}


def _dense_layers(config: Config, layers: int) -> Fields:
    """Which layers of an MoE model have none."""
    if types := for_each_layer(config, "mlp_layer_types"):
        dense = [layer for layer, kind in enumerate(types) if kind == "dense"]
    elif (sparse := items(config, "moe_layers")) is not None:
        dense = [layer for layer in range(layers) if layer not in sparse]
    else:
        return {
            "dense_layers": size(config, "first_k_dense_replace"),
            "expert_layer_step": size(config, "decoder_sparse_step") or size(config, "interleave_moe_layer_step") or 1,
            "other_dense_layers": items(config, "mlp_only_layers") or (),
        }
    leading = sum(layer == position for position, layer in enumerate(dense))
    return {"dense_layers": leading, "other_dense_layers": dense[leading:]}


def _experts(config: Config, layers: int) -> Fields:
    if not (experts := size(config, "num_experts")):
        return {}
    fields = {
        "experts": experts,
        "experts_per_token": needed(config, "num_experts_per_tok"),
        "expert_ffn": size(config, "moe_intermediate_size") or needed(config, "intermediate_size"),
        "shared_experts": size(config, "n_shared_experts"),
        **_dense_layers(config, layers),
    }
    if shared_ffn := size(config, "shared_expert_intermediate_size"):
        fields |= {"shared_experts": 1, "shared_expert_ffn": shared_ffn}
    return fields


def _pattern(config: Config, family: ModelFamily) -> list[str]:
    types = for_each_layer(config, "layer_types") or [next(iter(family.layers))]
    types = [_RENAMED_LAYERS.get(kind, kind) for kind in types]
    if unknown := [quoted(kind) for kind in dict.fromkeys(types) if kind not in family.layers]:
        raise InputError(f"layer_types has {listed(unknown[:3], 'and')}, which {family.name} doesn't build")
    return shortest_pattern([family.layers[kind] for kind in types])


def _block(config: Config, template: Fields) -> Fields:
    """In a family's table, "$key" is the config's size of that name, and "?key" its flag."""
    readers = {"$": size, "?": is_on}
    return {
        field: readers[value[0]](config, value[1:]) if isinstance(value, str) and value[0] in readers else value
        for field, value in template.items()
    }


def _layers(config: Config, family: ModelFamily, layers: int) -> Fields:
    if family.layers:
        return {"pattern": _pattern(config, family)}
    if unknown := [kind for kind in items(config, "layer_types") or () if kind not in ATTENTION_LAYERS]:
        raise InputError(f"layer_types has {quoted(unknown[0])}, which {family.name} doesn't build")
    return _window(config, family.windows, layers)


def _used_blocks(fields: Fields) -> dict[str, Fields]:
    names = [*fields.get("pattern", ["attention"]), *(fields.get(key, "") for key in _NAME_FIELDS)]
    used = set(" ".join(names).split())
    if "experts" in fields:
        used.add("experts")
    return {name: block for name, block in fields["blocks"].items() if name in used}


def shape_fields(config: Config, family: ModelFamily) -> Fields:
    """`config` is complete with its family's defaults."""
    if family.quirk in DERIVED_KEYS:
        config = config | DERIVED_KEYS[family.quirk](config)
    layers, hidden = layer_count(config), needed(config, "hidden_size")
    fields = {
        "layers": layers,
        "hidden": hidden,
        "heads": needed(config, "num_attention_heads"),
        "ffn": size(config, "intermediate_size") or 4 * hidden,
        "vocab": needed(config, "vocab_size"),
        "tied_embeddings": is_on(config, "tie_word_embeddings"),
        "max_seq_len": size(config, "max_position_embeddings"),
        "published_mtp_layers": size(config, "num_nextn_predict_layers"),
        "blocks": {name: _block(config, template) for name, template in family.blocks.items()},
        **_attention(config),
        **_layers(config, family, layers),
        **_experts(config, layers),
        **family.fixed,
        **{field: is_on(config, key) for field, key in family.switches.items()},
        **{field: size(config, key) for field, key in family.sizes.items()},
    }
    if family.quirk in OWN_FIELDS:
        own = OWN_FIELDS[family.quirk](config)
        fields |= own | {"blocks": fields["blocks"] | own.get("blocks", {})}
    return fields | {"blocks": _used_blocks(fields)}

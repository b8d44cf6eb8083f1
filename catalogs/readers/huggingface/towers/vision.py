"""A reader for each kind of vision_config."""

import math
from collections.abc import Callable

from llmplan.catalogs.readers.huggingface.towers.stacks import (
    BIASES,
    USUAL_IMAGE_PIXELS,
    VIT,
    TowerSource,
    any_size,
    in_views,
    projection,
    stack,
)
from llmplan.catalogs.readers.huggingface.values import (
    Fields,
    is_on,
    items,
    layer_count,
    needed,
    ratio,
)

# The views that each processor makes of the usual image, with one of the whole.
_LLAVA_NEXT_VIEWS, _INTERNVL_VIEWS, _IDEFICS3_VIEWS = 5, 10, 17


def _qwen(source: TowerSource, patches: Fields, deep_mergers: int = 0) -> Fields:
    width, merged = source.hidden * source.merged, source.merged
    widths = width, width, needed(source.own, "out_hidden_size")
    fields = stack(source, patches, merger=projection(*widths, bias=True, merges=merged))
    if deep_mergers:
        fields["blocks"]["deep_merger"] = projection(*widths, bias=True, merges=merged, other=2 * width)
        fields["last_blocks"] += " deep_merger" * deep_mergers
    return fields | any_size(source, merged) | VIT | {"fused_qkv": True}


def _qwen2(source: TowerSource) -> Fields:
    """Its hidden_size is that of its output."""
    hidden = needed(source.own, "embed_dim")
    ffn = int(hidden * ratio(source.own, "mlp_ratio"))
    own = source.own | {"hidden_size": hidden, "intermediate_size": ffn, "out_hidden_size": source.hidden}
    return _qwen(source._replace(own=own), projection(source.patch_values, hidden))


def _qwen2_5(source: TowerSource) -> Fields:
    own, layers = source.own, layer_count(source.own)
    full_layers = sum(layer in (items(own, "fullatt_block_indexes") or ()) for layer in range(layers))
    return _qwen(source, projection(source.patch_values, source.hidden)) | {
        "gated_mlp": True,
        "norm": "rms",
        "window": (needed(own, "window_size") // needed(own, "patch_size")) ** 2,
        "window_share": round(1 - full_layers / layers, 6),
    }


def _qwen3(source: TowerSource, deep_mergers: int = 0) -> Fields:
    positions = needed(source.own, "num_position_embeddings") * source.hidden
    return _qwen(source, projection(source.patch_values, source.hidden, bias=True, other=positions), deep_mergers)


def _siglip_head(source: TowerSource) -> int:
    """The weights of its pooling head, an attention and an MLP, which is built though never used."""
    hidden, ffn = source.hidden, needed(source.own, "intermediate_size")
    return 4 * hidden**2 + 2 * hidden * ffn + ffn + 8 * hidden if is_on(source.own, "vision_use_head") else 0


def _gemma3(source: TowerSource) -> Fields:
    hidden, patches, tokens = source.hidden, source.view_patches, needed(source.outer, "mm_tokens_per_image")
    merged, head = max(1, patches // tokens), _siglip_head(source)
    embedding = projection(source.patch_values, hidden, bias=True, other=patches * hidden)
    merger = projection(hidden, source.text_hidden, merges=merged, other=hidden + head)
    sizes = {"image_tokens": tokens, "patches_per_token": merged, "patches_per_view": patches}
    return stack(source, embedding, merger=merger) | VIT | sizes


def _gemma4(source: TowerSource) -> Fields:
    own, hidden, merged = source.own, source.hidden, needed(source.own, "pooling_kernel_size") ** 2
    patches = projection(source.patch_values, hidden, other=2 * needed(own, "position_embedding_size") * hidden)
    return stack(source, patches, merger=projection(hidden, source.text_hidden, merges=merged)) | {
        "kv_heads": needed(own, "num_key_value_heads"),
        "head_dim": needed(own, "head_dim"),
        "norm": "rms-fp32",
        "norms_per_layer": 4,
        "outer_norms": 0,
        "qk_norm": "head",
        "image_tokens": needed(source.outer, "vision_soft_tokens_per_image"),
        "patches_per_token": merged,
    }


def _glm(source: TowerSource) -> Fields:
    own, merged, output = source.own, source.merged, needed(source.own, "out_hidden_size")
    inner = needed(own, "projection_intermediate_size")
    fields = stack(
        source,
        projection(source.patch_values, source.hidden, bias=True),
        pool=projection(merged * source.hidden, output, bias=True, merges=merged),
        merger_in=projection(output, output, 2 * inner, merges=merged, other=2 * output),
        merger_out=projection(inner, output, merges=merged),
    )
    biases = dict.fromkeys(BIASES, is_on(own, "attention_bias"))
    return fields | biases | any_size(source, merged) | {"fused_qkv": True, "qk_norm": "head"}


def _position_grid(source: TowerSource) -> int:
    return needed(source.own, "pos_emb_height") * needed(source.own, "pos_emb_width") * source.hidden


def _kimi(source: TowerSource) -> Fields:
    kernel = dict(zip(("height", "width"), items(source.own, "merge_kernel_size") or (), strict=False))
    merged = needed(kernel, "height") * needed(kernel, "width")
    width, norm = merged * source.hidden, 2 * needed(source.outer, "projection_hidden_size")
    patches = projection(source.patch_values, source.hidden, bias=True, other=_position_grid(source))
    merger = projection(width, width, source.text_hidden, bias=True, merges=merged, other=norm)
    return stack(source, patches, merger=merger) | VIT | any_size(source, merged)


def _minimax(source: TowerSource) -> Fields:
    inner, output, merged = needed(source.outer, "projector_hidden_size"), source.text_hidden, source.merged
    fields = stack(
        source,
        projection(source.patch_values, source.hidden),
        projector=projection(source.hidden, inner, output, bias=True),
        merger=projection(merged * output, inner, output, bias=True, merges=merged),
    )
    return fields | VIT | any_size(source, merged)


def _pixtral(source: TowerSource) -> Fields:
    hidden, output, outer = source.hidden, source.text_hidden, source.outer
    merged, taken = needed(outer, "spatial_merge_size") ** 2, outer.get("vision_feature_layer")
    features = hidden * (len(taken) if isinstance(taken, list) else 1)
    fields = stack(
        source,
        projection(source.patch_values, hidden),
        merger=projection(merged * hidden, hidden, merges=merged),
        projector=projection(features, output, output, bias=is_on(outer, "multimodal_projector_bias"), merges=merged),
    )
    return fields | any_size(source, merged) | {"outer_norms": 2}


def _muse(source: TowerSource) -> Fields:
    """A window is as large as the grid of positions."""
    own, layers, inner = source.own, layer_count(source.own), needed(source.outer, "projector_hidden_size")
    patch_values = needed(own, "patch_temporal") * source.patch_values
    widths = needed(source.outer, "out_hidden_size"), inner, inner, source.text_hidden
    patches = projection(patch_values, source.hidden, other=_position_grid(source))
    windowed = (items(own, "layer_types") or []).count("window_attention") or layers - math.ceil(layers / 4)
    windows = {"window": _position_grid(source) // source.hidden, "window_share": round(windowed / layers, 6)}
    fields = stack(source, patches, merger=projection(*widths, merges=source.merged))
    return fields | VIT | any_size(source, source.merged) | windows | {"outer_norms": 2}


def _llama4(source: TowerSource) -> Fields:
    """An image is cut into tiles, and one more shows all of it."""
    own, hidden, patches = source.own, source.hidden, source.view_patches
    merged, output = max(1, round(ratio(own, "pixel_shuffle_ratio") ** -2)), needed(own, "projector_output_dim")
    tiles = round(USUAL_IMAGE_PIXELS / needed(own, "image_size")) ** 2 + 1
    fields = stack(
        source,
        projection(source.patch_values, hidden, other=(patches + 2) * hidden),
        merger=projection(needed(own, "intermediate_size"), needed(own, "projector_input_dim"), merges=merged),
        adapter=projection(output, output, merges=merged),
        projector=projection(needed(own, "vision_output_dim"), source.text_hidden, merges=merged),
    )
    return fields | VIT | in_views(source, views=tiles, merged=merged) | {"outer_norms": 2}


def _glm4v(source: TowerSource) -> Fields:
    """Its intermediate_size is the merger's, and its layers' MLPs are as wide as its output."""
    own = source.own
    sizes = {
        "intermediate_size": own.get("out_hidden_size"),
        "projection_intermediate_size": own.get("intermediate_size"),
    }
    fields = _glm(source._replace(own=own | sizes))
    fields["blocks"]["patches"]["other_params"] = source.view_patches * source.hidden
    return fields | {"qk_norm": "none", "outer_norms": 2, "output_bias": False, "mlp_bias": False}


def _llava(source: TowerSource, views: int = 1, newline: int = 0) -> Fields:
    """CLIP, SigLIP or Pixtral, and then an MLP."""
    hidden, output, outer = source.hidden, source.text_hidden, source.outer
    kind, taken = str(source.own.get("model_type")), outer.get("vision_feature_layer")
    features = hidden * (len(taken) if isinstance(taken, list) else 1)
    projector = projection(features, output, output, bias=is_on(outer, "multimodal_projector_bias"), other=newline)
    if kind == "pixtral":
        return stack(source, projection(source.patch_values, hidden), projector=projector) | any_size(source, 1)
    if "siglip" in kind:
        patches, norms = projection(source.patch_values, hidden, bias=True, other=source.view_patches * hidden), 1
    else:
        patches, norms = projection(source.patch_values, hidden, other=(source.view_patches + 2) * hidden), 2
    return stack(source, patches, projector=projector) | VIT | in_views(source, views=views) | {"outer_norms": norms}


def _internvl(source: TowerSource) -> Fields:
    """Its sizes are pairs. Each layer has two learned scales."""
    pairs = {key: source.own.get(key) for key in ("image_size", "patch_size")}
    sides = {key: pair[0] for key, pair in pairs.items() if isinstance(pair, list) and pair}
    source = source._replace(own=source.own | sides)
    own, hidden, output = source.own, source.hidden, source.text_hidden
    merged = max(1, round(ratio(source.outer, "downsample_ratio") ** -2))
    other = (source.view_patches + 2 + 2 * layer_count(own)) * hidden
    patches = projection(source.patch_values, hidden, bias=True, other=other)
    merger = projection(merged * hidden, output, output, bias=True, merges=merged, other=2 * merged * hidden)
    kinds = {
        "qkv_bias": is_on(own, "attention_bias"),
        "qk_norm": "full" if is_on(own, "use_qk_norm") else "none",
        "norm": "rms" if own.get("norm_type") == "rms_norm" else "layer",
        "outer_norms": 0,
    }
    return stack(source, patches, merger=merger) | VIT | kinds | in_views(source, views=_INTERNVL_VIEWS, merged=merged)


def _idefics3(source: TowerSource) -> Fields:
    hidden, merged = source.hidden, needed(source.outer, "scale_factor") ** 2
    patches = projection(source.patch_values, hidden, bias=True, other=source.view_patches * hidden)
    merger = projection(merged * hidden, source.text_hidden, merges=merged)
    return stack(source, patches, merger=merger) | VIT | in_views(source, views=_IDEFICS3_VIEWS, merged=merged)


def _lfm2(source: TowerSource) -> Fields:
    hidden, outer = source.hidden, source.outer
    merged = needed(outer, "downsample_factor") ** 2
    patches = projection(source.patch_values, hidden, bias=True, other=needed(source.own, "num_patches") * hidden)
    widths = merged * hidden, needed(outer, "projector_hidden_size"), source.text_hidden
    norm = 2 * merged * hidden if is_on(outer, "projector_use_layernorm") else 0
    merger = projection(*widths, bias=is_on(outer, "projector_bias"), merges=merged, other=norm + _siglip_head(source))
    return stack(source, patches, merger=merger) | VIT | any_size(source, merged)


VISION_READERS: dict[str, Callable[[TowerSource], Fields]] = {
    "qwen2": _qwen2,
    "qwen2_5": _qwen2_5,
    "qwen3": lambda source: _qwen3(source, len(items(source.own, "deepstack_visual_indexes") or ())),
    "qwen3_5": _qwen3,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "glm": _glm,
    "kimi": _kimi,
    "minimax": _minimax,
    "pixtral": _pixtral,
    "muse": _muse,
    "llama4": _llama4,
    "glm4v": _glm4v,
    "llava": _llava,
    "llava_next": lambda source: _llava(source, _LLAVA_NEXT_VIEWS, newline=source.text_hidden),
    "internvl": _internvl,
    "idefics3": _idefics3,
    "lfm2": _lfm2,
}

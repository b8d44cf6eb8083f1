"""The vision and audio towers of a config.json, as tables of a TowerShape (transformers 5.27)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from llmplan.catalogs.readers.huggingface.families import ModelFamily
from llmplan.catalogs.readers.huggingface.values import (
    Config,
    Fields,
    is_on,
    items,
    layer_count,
    needed,
    ratio,
    respelt,
    size,
    table,
)
from llmplan.engine.errors import InputError

# Where an image keeps its size, it is taken to be this many pixels square. The real limits are the processor's.
_USUAL_IMAGE_PIXELS = 1024
_SPELLINGS = {"num_hidden_layers": ("depth",), "num_channels": ("in_channels",), "spatial_merge_size": ("merge_size",)}
_BIASES = {"qkv_bias": True, "output_bias": True, "mlp_bias": True}
_VIT = {"gated_mlp": False, "norm": "layer", **_BIASES}


class _Source(NamedTuple):
    own: Config  # the tower's
    outer: Config
    text_hidden: int

    @property
    def hidden(self) -> int:
        return needed(self.own, "hidden_size")

    @property
    def merged(self) -> int:
        """Patches in a token."""
        return needed(self.own, "spatial_merge_size") ** 2

    @property
    def patch_values(self) -> int:
        own = self.own
        return (
            (size(own, "num_channels") or 3) * (size(own, "temporal_patch_size") or 1) * needed(own, "patch_size") ** 2
        )

    @property
    def view_patches(self) -> int:
        return (needed(self.own, "image_size") // needed(self.own, "patch_size")) ** 2


def _projection(*widths: int, bias: bool = False, merges: int = 1, other: int = 0) -> Fields:
    fields = {"widths": list(widths), "bias": bias, "merges": merges if merges > 1 else 0, "other_params": other}
    return {"kind": "projection"} | {name: value for name, value in fields.items() if value}


def _stack(source: _Source, patches: Fields, **last: Fields) -> Fields:
    own = source.own
    return {
        "layers": layer_count(own),
        "hidden": source.hidden,
        "heads": needed(own, "num_attention_heads"),
        "ffn": needed(own, "intermediate_size"),
        "first_blocks": "patches",
        "last_blocks": " ".join(last),
        "blocks": {"patches": patches, **last},
    }


def _any_size(source: _Source, patches_per_token: int) -> Fields:
    token_pixels = needed(source.own, "patch_size") * math.sqrt(patches_per_token)
    image_tokens = max(1, round(_USUAL_IMAGE_PIXELS / token_pixels)) ** 2
    return {"image_tokens": image_tokens, "patches_per_token": patches_per_token}


def _qwen(source: _Source, patches: Fields, deep_mergers: int = 0) -> Fields:
    width, merged = source.hidden * source.merged, source.merged
    widths = width, width, needed(source.own, "out_hidden_size")
    fields = _stack(source, patches, merger=_projection(*widths, bias=True, merges=merged))
    if deep_mergers:
        fields["blocks"]["deep_merger"] = _projection(*widths, bias=True, merges=merged, other=2 * width)
        fields["last_blocks"] += " deep_merger" * deep_mergers
    return fields | _any_size(source, merged) | _VIT | {"fused_qkv": True}


def _qwen2(source: _Source) -> Fields:
    """Its hidden_size is that of its output."""
    hidden = needed(source.own, "embed_dim")
    ffn = int(hidden * ratio(source.own, "mlp_ratio"))
    own = source.own | {"hidden_size": hidden, "intermediate_size": ffn, "out_hidden_size": source.hidden}
    return _qwen(source._replace(own=own), _projection(source.patch_values, hidden))


def _qwen2_5(source: _Source) -> Fields:
    own, layers = source.own, layer_count(source.own)
    full_layers = sum(layer in (items(own, "fullatt_block_indexes") or ()) for layer in range(layers))
    return _qwen(source, _projection(source.patch_values, source.hidden)) | {
        "gated_mlp": True,
        "norm": "rms",
        "window": (needed(own, "window_size") // needed(own, "patch_size")) ** 2,
        "window_share": round(1 - full_layers / layers, 6),
    }


def _qwen3(source: _Source, deep_mergers: int = 0) -> Fields:
    positions = needed(source.own, "num_position_embeddings") * source.hidden
    return _qwen(source, _projection(source.patch_values, source.hidden, bias=True, other=positions), deep_mergers)


def _gemma3(source: _Source) -> Fields:
    """SigLIP, whose pooling head is an attention and an MLP."""
    hidden, patches, tokens = source.hidden, source.view_patches, needed(source.outer, "mm_tokens_per_image")
    merged, ffn = max(1, patches // tokens), needed(source.own, "intermediate_size")
    head = 4 * hidden**2 + 2 * hidden * ffn + ffn + 8 * hidden if is_on(source.own, "vision_use_head") else 0
    embedding = _projection(source.patch_values, hidden, bias=True, other=patches * hidden)
    merger = _projection(hidden, source.text_hidden, merges=merged, other=hidden + head)
    sizes = {"image_tokens": tokens, "patches_per_token": merged, "patches_per_view": patches}
    return _stack(source, embedding, merger=merger) | _VIT | sizes


def _gemma4(source: _Source) -> Fields:
    own, hidden, merged = source.own, source.hidden, needed(source.own, "pooling_kernel_size") ** 2
    patches = _projection(source.patch_values, hidden, other=2 * needed(own, "position_embedding_size") * hidden)
    return _stack(source, patches, merger=_projection(hidden, source.text_hidden, merges=merged)) | {
        "kv_heads": needed(own, "num_key_value_heads"),
        "head_dim": needed(own, "head_dim"),
        "norm": "rms-fp32",
        "norms_per_layer": 4,
        "outer_norms": 0,
        "qk_norm": "head",
        "image_tokens": needed(source.outer, "vision_soft_tokens_per_image"),
        "patches_per_token": merged,
    }


def _gemma4_audio(source: _Source) -> Fields:
    """A conformer. No key gives it any sound, so only its weights matter."""
    own, hidden, output = source.own, source.hidden, needed(source.own, "output_proj_dims")
    head_dim = hidden // needed(own, "num_attention_heads")
    channels = dict(zip(("first", "second"), items(own, "subsampling_conv_channels") or (), strict=False))
    first, second = needed(channels, "first"), needed(channels, "second")
    filters = 9 * first * (1 + second) + first + second
    source = source._replace(own=own | {"intermediate_size": 4 * hidden})
    last = {"output": _projection(hidden, output, bias=True), "merger": _projection(output, source.text_hidden)}
    fields = _stack(source, _projection(first // 4 * second, hidden, other=filters), **last)
    fields["blocks"] |= {
        "positions": _projection(hidden, hidden, other=head_dim),
        "conv_in": _projection(hidden, 2 * hidden, other=hidden * needed(own, "conv_kernel_size")),
        "conv_out": _projection(hidden, hidden),
    }
    pattern = ["mlp attention positions conv_in conv_out mlp"]
    return fields | {"pattern": pattern, "gated_mlp": False, "norms_per_layer": 9, "outer_norms": 0}


def _glm(source: _Source) -> Fields:
    own, merged, output = source.own, source.merged, needed(source.own, "out_hidden_size")
    inner = needed(own, "projection_intermediate_size")
    fields = _stack(
        source,
        _projection(source.patch_values, source.hidden, bias=True),
        pool=_projection(merged * source.hidden, output, bias=True, merges=merged),
        merger_in=_projection(output, output, 2 * inner, merges=merged, other=2 * output),
        merger_out=_projection(inner, output, merges=merged),
    )
    biases = dict.fromkeys(_BIASES, is_on(own, "attention_bias"))
    return fields | biases | _any_size(source, merged) | {"fused_qkv": True, "qk_norm": "head"}


def _position_grid(source: _Source) -> int:
    return needed(source.own, "pos_emb_height") * needed(source.own, "pos_emb_width") * source.hidden


def _kimi(source: _Source) -> Fields:
    kernel = dict(zip(("height", "width"), items(source.own, "merge_kernel_size") or (), strict=False))
    merged = needed(kernel, "height") * needed(kernel, "width")
    width, norm = merged * source.hidden, 2 * needed(source.outer, "projection_hidden_size")
    patches = _projection(source.patch_values, source.hidden, bias=True, other=_position_grid(source))
    merger = _projection(width, width, source.text_hidden, bias=True, merges=merged, other=norm)
    return _stack(source, patches, merger=merger) | _VIT | _any_size(source, merged)


def _minimax(source: _Source) -> Fields:
    inner, output, merged = needed(source.outer, "projector_hidden_size"), source.text_hidden, source.merged
    fields = _stack(
        source,
        _projection(source.patch_values, source.hidden),
        projector=_projection(source.hidden, inner, output, bias=True),
        merger=_projection(merged * output, inner, output, bias=True, merges=merged),
    )
    return fields | _VIT | _any_size(source, merged)


def _pixtral(source: _Source) -> Fields:
    hidden, output, outer = source.hidden, source.text_hidden, source.outer
    merged, taken = needed(outer, "spatial_merge_size") ** 2, outer.get("vision_feature_layer")
    features = hidden * (len(taken) if isinstance(taken, list) else 1)
    fields = _stack(
        source,
        _projection(source.patch_values, hidden),
        merger=_projection(merged * hidden, hidden, merges=merged),
        projector=_projection(features, output, output, bias=is_on(outer, "multimodal_projector_bias"), merges=merged),
    )
    return fields | _any_size(source, merged) | {"outer_norms": 2}


def _muse(source: _Source) -> Fields:
    """A window is as large as the grid of positions."""
    own, layers, inner = source.own, layer_count(source.own), needed(source.outer, "projector_hidden_size")
    patch_values = needed(own, "patch_temporal") * source.patch_values
    widths = needed(source.outer, "out_hidden_size"), inner, inner, source.text_hidden
    patches = _projection(patch_values, source.hidden, other=_position_grid(source))
    windowed = (items(own, "layer_types") or []).count("window_attention") or layers - math.ceil(layers / 4)
    windows = {"window": _position_grid(source) // source.hidden, "window_share": round(windowed / layers, 6)}
    fields = _stack(source, patches, merger=_projection(*widths, merges=source.merged))
    return fields | _VIT | _any_size(source, source.merged) | windows | {"outer_norms": 2}


def _llama4(source: _Source) -> Fields:
    """An image is cut into tiles, and one more shows all of it."""
    own, hidden, patches = source.own, source.hidden, source.view_patches
    merged, output = max(1, round(ratio(own, "pixel_shuffle_ratio") ** -2)), needed(own, "projector_output_dim")
    tiles = round(_USUAL_IMAGE_PIXELS / needed(own, "image_size")) ** 2 + 1
    fields = _stack(
        source,
        _projection(source.patch_values, hidden, other=(patches + 2) * hidden),
        merger=_projection(needed(own, "intermediate_size"), needed(own, "projector_input_dim"), merges=merged),
        adapter=_projection(output, output, merges=merged),
        projector=_projection(needed(own, "vision_output_dim"), source.text_hidden, merges=merged),
    )
    sizes = {"image_tokens": tiles * patches // merged, "patches_per_token": merged, "patches_per_view": patches}
    return fields | _VIT | sizes | {"outer_norms": 2}


_READERS: dict[str, Callable[[_Source], Fields]] = {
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
}


def towers_of(outer: Config, family: ModelFamily, text_hidden: int) -> dict[str, Fields]:
    """Those that the file has. `family` is the whole file's, and its defaults hold a table for each."""
    towers = {}
    for name, read in (("vision", _READERS[family.tower]), ("audio", _gemma4_audio)):
        key = f"{name}_config"
        if outer.get(key) is not None and key in family.defaults:
            own = family.defaults[key] | respelt(respelt(table(outer, key), _SPELLINGS))
            try:
                towers[name] = read(_Source(own, family.defaults | outer, text_hidden))
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    return towers

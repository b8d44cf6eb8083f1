"""A reader for each kind of audio_config. No key gives a model any sound, so only the weights matter."""

from collections.abc import Callable

from llmplan.catalogs.readers.huggingface.towers.stacks import (
    VIT,
    TowerSource,
    projection,
    stack,
)
from llmplan.catalogs.readers.huggingface.values import (
    Fields,
    items,
    layer_count,
    needed,
)


def _gemma4(source: TowerSource) -> Fields:
    """A conformer."""
    own, hidden, output = source.own, source.hidden, needed(source.own, "output_proj_dims")
    head_dim = hidden // needed(own, "num_attention_heads")
    channels = dict(zip(("first", "second"), items(own, "subsampling_conv_channels") or (), strict=False))
    first, second = needed(channels, "first"), needed(channels, "second")
    filters = 9 * first * (1 + second) + first + second
    source = source._replace(own=own | {"intermediate_size": 4 * hidden})
    last = {"output": projection(hidden, output, bias=True), "merger": projection(output, source.text_hidden)}
    fields = stack(source, projection(first // 4 * second, hidden, other=filters), **last)
    fields["blocks"] |= {
        "positions": projection(hidden, hidden, other=head_dim),
        "conv_in": projection(hidden, 2 * hidden, other=hidden * needed(own, "conv_kernel_size")),
        "conv_out": projection(hidden, hidden),
    }
    pattern = ["mlp attention positions conv_in conv_out mlp"]
    return fields | {"pattern": pattern, "gated_mlp": False, "norms_per_layer": 9, "outer_norms": 0}


def _whisper(source: TowerSource, merger: Fields, *, learns_positions: bool = True) -> Fields:
    """Two convolutions of width 3, and layers whose keys have no bias."""
    own, hidden = source.own, source.hidden
    positions = needed(own, "max_source_positions") if learns_positions else 0
    other = 3 * hidden**2 + (1 + positions + 2 * layer_count(own)) * hidden
    first = projection(3 * needed(own, "num_mel_bins"), hidden, bias=True, other=other)
    return stack(source, first, merger=merger) | VIT | {"qkv_bias": False}


def _voxtral(source: TowerSource) -> Fields:
    output = source.text_hidden
    return _whisper(source, projection(needed(source.own, "intermediate_size"), output, output))


def _qwen2_5_omni(source: TowerSource) -> Fields:
    output = needed(source.own, "output_dim")
    return _whisper(source, projection(source.hidden, output, bias=True, other=2 * output), learns_positions=False)


def _qwen3_omni(source: TowerSource) -> Fields:
    """Three 3 × 3 convolutions, each of which halves the bins."""
    own, hidden = source.own, source.hidden
    channels, bins = needed(own, "downsample_hidden_size"), -(-needed(own, "num_mel_bins") // 8)
    filters = 9 * channels * (1 + 2 * channels) + 3 * channels
    merger = projection(hidden, hidden, needed(own, "output_dim"), bias=True)
    return stack(source, projection(channels * bins, hidden, other=filters), merger=merger) | VIT


AUDIO_READERS: dict[str, Callable[[TowerSource], Fields]] = {
    "gemma4": _gemma4,
    "voxtral": _voxtral,
    "qwen2": lambda source: _whisper(source, projection(source.hidden, source.text_hidden, bias=True)),
    "qwen2_5_omni": _qwen2_5_omni,
    "qwen3_omni": _qwen3_omni,
}

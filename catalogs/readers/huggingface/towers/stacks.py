"""What the towers' readers share."""

import math
from typing import NamedTuple

from llmplan.catalogs.readers.huggingface.values import (
    Config,
    Fields,
    layer_count,
    needed,
    size,
)

# Where an image keeps its size, it is taken to be this many pixels square. The real limits are the processor's.
USUAL_IMAGE_PIXELS = 1024
BIASES = {"qkv_bias": True, "output_bias": True, "mlp_bias": True}
VIT = {"gated_mlp": False, "norm": "layer", **BIASES}


class TowerSource(NamedTuple):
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


def projection(*widths: int, bias: bool = False, merges: int = 1, other: int = 0) -> Fields:
    fields = {"widths": list(widths), "bias": bias, "merges": merges if merges > 1 else 0, "other_params": other}
    return {"kind": "projection"} | {name: value for name, value in fields.items() if value}


def stack(source: TowerSource, patches: Fields, **last: Fields) -> Fields:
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


def any_size(source: TowerSource, patches_per_token: int) -> Fields:
    token_pixels = needed(source.own, "patch_size") * math.sqrt(patches_per_token)
    image_tokens = max(1, round(USUAL_IMAGE_PIXELS / token_pixels)) ** 2
    return {"image_tokens": image_tokens, "patches_per_token": patches_per_token}


def in_views(source: TowerSource, *, views: int, merged: int = 1) -> Fields:
    """For a processor that cuts an image into views of one size."""
    patches = source.view_patches
    return {"image_tokens": max(1, views * patches // merged), "patches_per_token": merged, "patches_per_view": patches}

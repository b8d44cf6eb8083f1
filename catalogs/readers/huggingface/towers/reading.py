"""Hands each tower of a config.json to its family's reader."""

from llmplan.catalogs.readers.huggingface.families import ModelFamily
from llmplan.catalogs.readers.huggingface.towers.audio import AUDIO_READERS
from llmplan.catalogs.readers.huggingface.towers.stacks import TowerSource
from llmplan.catalogs.readers.huggingface.towers.vision import VISION_READERS
from llmplan.catalogs.readers.huggingface.values import Config, Fields, respelt, table
from llmplan.engine.errors import InputError

_SPELLINGS = {
    "num_hidden_layers": ("depth", "encoder_layers"),
    "num_channels": ("in_channels",),
    "spatial_merge_size": ("merge_size",),
    "num_attention_heads": ("encoder_attention_heads",),
    "intermediate_size": ("encoder_ffn_dim",),
}


def towers_of(outer: Config, family: ModelFamily, text_hidden: int) -> dict[str, Fields]:
    """Those that the file has. `family` is the whole file's, and its defaults hold a table for each."""
    towers = {}
    for name, read in (("vision", VISION_READERS.get(family.tower)), ("audio", AUDIO_READERS.get(family.audio))):
        key = f"{name}_config"
        if read and outer.get(key) is not None:
            own = family.defaults[key] | respelt(respelt(table(outer, key), _SPELLINGS))
            try:
                towers[name] = read(TowerSource(own, family.defaults | outer, text_hidden))
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    return towers

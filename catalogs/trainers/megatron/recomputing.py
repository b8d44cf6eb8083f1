"""Megatron's activation checkpointing of only some layers or modules, wherever its options are taken."""

import math

from llmplan.catalogs.trainers.models import known_model
from llmplan.catalogs.trainers.options import Pattern, matches, whole
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource

# Beside attention, a plan's selective checkpointing recomputes the norms, the activation and MLA's up-projection.
_OTHER_MODULE = Pattern(r"\b(?!(core_attn|layernorm|moe_act|mla_up_proj)\b)\w")


def read_partial_recompute(reading: ConfigReading, source: OptionSource, prefix: str = "") -> None:
    """What lies between two of a plan's modes is planned as the one that needs more memory."""
    settings, values = source.settings, reading.values
    method, layers, modules = (f"{prefix}recompute_{name}" for name in ("method", "num_layers", "modules"))
    reading.understood.update((method, layers, modules))
    if values.get("recompute") == "selective" and matches(settings.get(modules), _OTHER_MODULE):
        reading.ignore(source, modules, "is planned as the usual selective checkpointing")
    if values.get("recompute") != "full" or not (count := whole(settings, layers)):
        return
    model = known_model(reading.catalog, values.get("model"))
    in_model = values.get("layers") or (model.shape.layers if model else math.inf)
    in_chunk = in_model / values.get("pp", 1) / values.get("vpp", 1)
    if settings.get(method) == "block" and count < in_chunk:
        values["recompute"] = "none"
        reading.ignore(
            source, layers, "recomputes only that many layers; it is planned as none, which needs more memory"
        )
    elif settings.get(method) != "block" and count > 1:
        reading.ignore(source, layers, "is planned as 1")

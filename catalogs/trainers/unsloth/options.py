"""What Unsloth (2026.10: models/rl.py and trainer.py) changes in TRL's options."""

import math

from llmplan.catalogs.trainers.options import is_on, whole
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.trl.options import TABLE

LABEL = "Unsloth"
DEFAULTS = {**TABLE.defaults, "micro_batch": 4, "accumulation": 2, "optimizer": "adamw-8bit"}
_BETA = 0.001


def read_consequences(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    if values["objective"] == "train" and not values.get("packing"):
        reading.default("padding", "none", "Unsloth leaves the padding out")
    if values["objective"] != "grpo":
        return
    values["reference"] = is_on(settings.get("beta", _BETA))
    if "seq_len" not in values and (length := whole(settings, "max_length")):
        values["seq_len"] = length
    samples, rows = values.get("samples_per_prompt", 1), [values.get(key) for key in ("micro_batch", "accumulation")]
    if None not in rows and math.prod(filter(None, rows)) * reading.gpu_count() % samples:
        reading.assume("micro_batch", samples, "Unsloth raises it, as the batch is no multiple of `num_generations`")

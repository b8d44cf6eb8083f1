"""The exports for the Trainer."""

from llmplan.catalogs.trainers.transformers.accelerate import export_accelerate
from llmplan.catalogs.trainers.transformers.deepspeed import export_deepspeed
from llmplan.catalogs.trainers.writing import ExportKind

_OWN = ("trl", "hf", "llamafactory", "axolotl", "ms-swift")
EXPORTS = (
    ExportKind("deepspeed", "DeepSpeed's JSON", export_deepspeed, ("deepspeed", *_OWN)),
    ExportKind(
        "accelerate", "accelerate's YAML, and Trainer arguments", export_accelerate, (*_OWN, "fsdp", "deepspeed")
    ),
)

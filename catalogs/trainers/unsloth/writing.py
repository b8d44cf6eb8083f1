"""The export for Unsloth, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("unsloth", "a job for Unsloth", frameworks=("unsloth",)),)

"""The export for LLaMA-Factory, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("llamafactory", "a job for LLaMA-Factory", frameworks=("llamafactory",)),)

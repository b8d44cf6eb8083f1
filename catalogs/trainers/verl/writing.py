"""The export for verl, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("verl", "a job for verl", frameworks=("verl",)),)

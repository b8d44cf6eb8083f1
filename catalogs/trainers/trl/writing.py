"""The export for TRL, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("trl", "a job for TRL", frameworks=("trl",)),)

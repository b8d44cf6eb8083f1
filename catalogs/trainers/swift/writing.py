"""The export for ms-swift, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("ms-swift", "a job for ms-swift", frameworks=("ms-swift",)),)

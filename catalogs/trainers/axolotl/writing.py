"""The export for axolotl, whose files launching.py makes."""

from llmplan.catalogs.trainers.writing import ExportKind

EXPORTS = (ExportKind("axolotl", "a job for axolotl", frameworks=("axolotl",)),)

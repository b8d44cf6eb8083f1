"""Sequence classification: a small head on one position of each example (Devlin et al. 2019)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass

OBJECTIVE = ObjectiveKind(
    "classify",
    place=7,
    about="a classifier",
    passes=lambda traits: [Pass("update", has_language_head=False)],
    notes=lambda traits: [],
    can_pack=False,  # each example is pooled by itself
)

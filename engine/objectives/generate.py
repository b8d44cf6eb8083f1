"""Inference alone, as for synthetic data or an evaluation."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass

OBJECTIVE = ObjectiveKind(
    "generate",
    place=9,
    about="inference alone",
    passes=lambda traits: [Pass("generate")],
    notes=lambda traits: ["The 6PT rule is for training. Generating takes a third of its FLOPs, but waits on memory."],
    keys=("response_tokens",),
    generates="always",
    trains=False,
)

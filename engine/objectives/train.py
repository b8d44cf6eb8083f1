"""Next-token training: pretraining, and supervised fine-tuning (SFT)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass

OBJECTIVE = ObjectiveKind(
    "train",
    place=1,
    about="pretraining or SFT",
    passes=lambda traits: [Pass("update")],
    notes=lambda traits: [],
    other_names=("sft", "pretrain"),
    is_plain=True,
)

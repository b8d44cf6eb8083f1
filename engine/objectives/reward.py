"""A reward model, trained on preference pairs with the Bradley-Terry loss (Ouyang et al. 2022)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass

OBJECTIVE = ObjectiveKind(
    "reward",
    place=6,
    about="a reward model, on pairs",
    passes=lambda traits: [Pass("update", has_language_head=False)],
    notes=lambda traits: [],
    learning_rates=(1e-5, 1e-4),
    example_name="pairs",
    rows_per_example=2,
    can_pack=False,  # each example is pooled by itself
)

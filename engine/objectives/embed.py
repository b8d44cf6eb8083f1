"""An embedding model, trained contrastively on pairs of texts (Reimers and Gurevych 2019; Oord et al. 2018)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass

_PAIRS = "An example is a query and one passage. With n hard negatives, multiply batches and examples by 1 + n/2."

OBJECTIVE = ObjectiveKind(
    "embed",
    place=8,
    about="an embedding model, on pairs",
    passes=lambda traits: [Pass("update", has_language_head=False)],
    notes=lambda traits: [
        "An example is a query and one passage. With n hard negatives, multiply the batch and the examples by 1 + n/2."
    ],
    example_name="pairs",
    rows_per_example=2,
    can_pack=False,  # each example is pooled by itself
)

"""Direct preference optimisation (Rafailov et al. 2023)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note

_LOGIT_SHARE = 4 / 3  # checks/test_trl.py holds it to the real trainer

OBJECTIVE = ObjectiveKind(
    "dpo",
    place=2,
    about="on preference pairs",
    passes=lambda traits: [Pass("score", "reference"), Pass("update", logit_share=_LOGIT_SHARE)],
    notes=lambda traits: [rule_note("the reference's pass")],
    keys=("reference", "score_micro_batch"),
    learning_rates=(1e-6, 5e-6),  # TRL's default, and that of LLaMA-Factory's and Unsloth's examples
    example_name="pairs",
    rows_per_example=2,
    can_pack=False,  # each side's probability is summed by itself
)

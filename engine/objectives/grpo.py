"""Group relative policy optimisation (Shao et al. 2024)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note

OBJECTIVE = ObjectiveKind(
    "grpo",
    place=4,
    about="RL with no critic",
    passes=lambda traits: [Pass("generate"), Pass("score"), Pass("score", "reference"), Pass("update")],
    evidence="thin",
    notes=lambda traits: [rule_note("generation and scoring")],
    keys=("reference", "response_tokens"),
    generates="always",
    samples_per_prompt=8,  # TRL's and ms-swift's
)

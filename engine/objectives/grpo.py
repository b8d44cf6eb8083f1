"""Group relative policy optimisation (Shao et al. 2024)."""

from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note

OBJECTIVE = ObjectiveKind(
    "grpo",
    place=4,
    about="RL with no critic",
    passes=lambda traits: [
        Pass("generate"),
        Pass("score", "reward model", has_language_head=False),
        Pass("score"),
        Pass("score", "reference"),
        Pass("update", logit_share=traits.logit_share),
    ],
    notes=lambda traits: [rule_note("generation and scoring")],
    keys=("reference", "response_tokens", "reward_model", "update_epochs", "score_micro_batch"),
    generates="always",
    learning_rates=(1e-6, 1e-5),
    samples_per_prompt=8,  # TRL's and ms-swift's
)

"""Proximal policy optimisation, as in RLHF (Ouyang et al. 2022)."""

from collections.abc import Iterator

from llmplan.engine.frameworks import PostTrainingTraits
from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note


def _passes(traits: PostTrainingTraits) -> Iterator[Pass]:
    yield from (Pass("generate"), Pass("score"), Pass("score", "reference"))
    yield Pass("score", "reward model", has_language_head=False)
    if not traits.heads_share_policy:
        yield Pass("score", "critic", has_language_head=False)
        yield Pass("update", "critic", has_language_head=False)
    yield Pass("update", logit_share=traits.logit_share)


def _notes(traits: PostTrainingTraits) -> list[str]:
    critic = "a head on the policy" if traits.heads_share_policy else "the policy's size"
    return [f"The critic is taken to be {critic}.", rule_note("generation, scoring and the critic")]


OBJECTIVE = ObjectiveKind(
    "ppo",
    place=5,
    about="RL with a critic",
    passes=_passes,
    notes=_notes,
    keys=("reference", "response_tokens", "reward_model", "update_epochs", "score_micro_batch"),
    generates="always",
    learning_rates=(1e-6, 1e-5),
    has_critic=True,
)

"""Proximal policy optimisation, as in RLHF (Ouyang et al. 2022)."""

from collections.abc import Iterator

from llmplan.engine.frameworks import PostTrainingTraits
from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note


def _passes(traits: PostTrainingTraits) -> Iterator[Pass]:
    yield from (Pass("generate"), Pass("score"), Pass("score", "reference"))
    if traits.holds_reward_model:
        yield Pass("score", "reward model", logit_share=0)
    yield Pass("score", "critic", logit_share=0)
    yield Pass("update", "critic", logit_share=0, epochs=traits.ppo_epochs)
    yield Pass("update", epochs=traits.ppo_epochs)


def _notes(traits: PostTrainingTraits) -> list[str]:
    models = "critic and the reward model are" if traits.holds_reward_model else "critic is"
    return [f"The {models} taken to be the policy's size.", rule_note("generation, scoring and the critic")]


OBJECTIVE = ObjectiveKind(
    "ppo",
    place=5,
    about="RL with a critic",
    passes=_passes,
    evidence="thin",
    notes=_notes,
    keys=("reference", "response_tokens"),
    generates="always",
)

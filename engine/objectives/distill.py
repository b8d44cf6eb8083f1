"""Distillation from a teacher's logits: on fixed text, or on the student's own (Agarwal et al. 2023)."""

from llmplan.engine.frameworks import PostTrainingTraits
from llmplan.engine.objectives.base import ObjectiveKind, Pass, rule_note

_WHOLE_VOCABULARY_LOGIT_SHARE = 5.5  # checks/test_trl.py holds it to the real trainer
_TILES = 4  # one of each model's logits, in FP32 (trl/kernels/chunked_divergence.py, 1.21)


def _passes(traits: PostTrainingTraits) -> list[Pass]:
    logit_share = 1 if traits.distils_top_logits else _WHOLE_VOCABULARY_LOGIT_SHARE
    return [Pass("generate"), Pass("score", "teacher"), Pass("update", logit_share=logit_share, tile_share=_TILES)]


OBJECTIVE = ObjectiveKind(
    "distill",
    place=3,
    about="from a teacher",
    passes=_passes,
    notes=lambda traits: [rule_note("the teacher's pass")],
    keys=("teacher", "response_tokens", "score_micro_batch"),
    generates="given response_tokens",
)

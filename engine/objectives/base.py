"""What every objective says of itself."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from llmplan.engine.frameworks import PostTrainingTraits

# Each is over the 12 bytes a logit that plain cross-entropy holds in training.
SCORING_LOGITS = 6 / 12  # 16-bit logits and one FP32 copy
EVALUATION_LOGITS = 10 / 12  # and the FP32 log-probabilities


class Pass(NamedTuple):
    """One model's run over a step's data. It is left out if the job doesn't generate, or lacks its model."""

    phase: Literal["generate", "score", "update"]
    model: Literal["policy", "reference", "teacher", "critic", "reward model"] = "policy"
    logit_share: float | None = None  # at the loss's peak, over plain cross-entropy's
    tile_share: float = 1  # the same where the loss works in tiles, over one tile of 16-bit logits
    has_language_head: bool = True  # otherwise it gives a few numbers for a sequence, and no logits


class ObjectiveKind(NamedTuple):
    name: str
    place: int  # in lists
    about: str
    passes: Callable[[PostTrainingTraits], Iterable[Pass]]  # in the order they run; the policy's update is last
    notes: Callable[[PostTrainingTraits], Iterable[str]]
    keys: tuple[str, ...] = ()  # that it has a use for, of those that only some objectives do
    other_names: tuple[str, ...] = ()  # that are read as its own
    generates: Literal["never", "always", "given response_tokens"] = "never"
    trains: bool = True
    is_plain: bool = False  # next-token training, as the 6PT rule and the scaling laws assume
    example_name: str = "sequences"
    rows_per_example: int = 1
    can_pack: bool = True
    samples_per_prompt: int = 1  # by default
    learning_rates: tuple[float, float] = (1e-5, 2e-4)  # full, and with adapters: medians of the trainers' examples
    has_critic: bool = False  # and so, by default, the framework's reward model and passes over a round

    @property
    def is_reinforcement(self) -> bool:
        return self.trains and self.generates == "always"


def rule_note(left_out: str) -> str:
    return f"The 6PT rule counts only the update. It leaves out {left_out}."

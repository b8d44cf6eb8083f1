"""What every objective says of itself."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from llmplan.engine.frameworks import PostTrainingTraits

SCORING_LOGITS = 0.5  # 16-bit logits and one FP32 copy, over what plain cross-entropy holds


class Pass(NamedTuple):
    """One model's run over a step's data. It is left out if the job doesn't generate, or keeps no reference."""

    phase: Literal["generate", "score", "update"]
    model: Literal["policy", "reference", "teacher", "critic", "reward model"] = "policy"
    logit_share: float | None = None  # at the loss's peak, over plain cross-entropy's; 0 for a scalar head
    epochs: int = 1


class ObjectiveKind(NamedTuple):
    name: str
    place: int  # in lists
    about: str
    passes: Callable[[PostTrainingTraits], Iterable[Pass]]  # in the order they run; the policy's update is last
    # fitted: the constants are fitted to runs of it. tested: runs only test them. thin: few labs' runs do.
    evidence: Literal["fitted", "tested", "thin", "derived"]
    notes: Callable[[PostTrainingTraits], Iterable[str]]
    keys: tuple[str, ...] = ()  # that it has a use for, of teacher, reference and response_tokens
    generates: Literal["never", "always", "given response_tokens"] = "never"
    trains: bool = True
    is_plain: bool = False  # next-token training, as the 6PT rule and the scaling laws assume
    example_name: str = "sequences"
    rows_per_example: int = 1
    can_pack: bool = True
    samples_per_prompt: int = 1  # by default

    @property
    def is_reinforcement(self) -> bool:
        return self.trains and self.generates == "always"


def rule_note(left_out: str) -> str:
    return f"The 6PT rule counts only the update. It leaves out {left_out}."

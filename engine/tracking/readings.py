"""What a training log says, whichever program wrote it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

# Which tokens a logged rate counts: all positions, those that are not padding, or only those with a label.
Counted = Literal["padded", "real", "labelled"]
IN_EVALUATION = "during evaluation"  # the detail of a failure


class LoggedRound(NamedTuple):
    """One step of reinforcement learning."""

    phases_s: Mapping[str, float]  # by generate, score, update and sync
    response_tokens: float | None
    prompt_tokens: float | None
    sequences: float | None


class LoggedStep(NamedTuple):
    """One logged step. A log gives only some of these."""

    step: int
    place: int = 0  # in its file, to order it among the marks
    step_s: float | None = None  # by the trainer's own timer
    pause_s: float = 0  # since the reading before, beyond step_s
    mean_step_s: float | None = None  # since the job began, so a last resort
    clock_s: float | None = None  # since the job began
    wall_s: float | None = None  # since 1970
    gpu_rate: float | None = None  # tokens a second on one GPU
    job_rate: float | None = None  # and on all of them
    batch: int | None = None  # sequences
    step_tokens: float | None = None
    total_steps: int | None = None
    sequences_done: float | None = None
    tokens_done: float | None = None
    epoch: float | None = None
    gpus: int | None = None
    loss: float | None = None
    has_bad_gradient: bool = False
    allocated_gib: float | None = None
    reserved_gib: float | None = None
    is_interrupted: bool = False  # step_s may hold a validation or a save
    rollout: LoggedRound | None = None
    follows_save: bool = False  # a checkpoint was logged since the reading before
    response_tokens: float | None = None

    @property
    def has_bad_loss(self) -> bool:
        return self.loss is not None and not math.isfinite(self.loss)

    @property
    def time_s(self) -> float | None:
        return self.wall_s if self.clock_s is None else self.clock_s


class Mark(NamedTuple):
    """A line that tells of a failure."""

    kind: str
    place: int
    wall_s: float | None = None
    detail: str = ""


class Fallback(NamedTuple):
    """A slow path that a log says was taken."""

    cause: str
    fix: str


class Series(NamedTuple):
    """The readings of one format in one file, in the file's order."""

    format: str
    rank: int  # where a job is logged in several formats, the lowest is read
    readings: Sequence[LoggedStep]
    counted: Counted = "padded"
    has_steps: bool = True  # False where the numbers count lines or logging calls
    total_is_of_epoch: bool = False  # total_steps is only the end of the epoch under way
    framework: str = ""  # where only one writes this format

    @property
    def is_timed(self) -> bool:
        times = set()
        for reading in self.readings:
            times.add(reading.time_s)
            if reading.step_s or reading.mean_step_s or len(times - {None}) > 1:
                return True
        return False

    @property
    def has_rate(self) -> bool:
        return any(reading.gpu_rate or reading.job_rate for reading in self.readings)


class Log(NamedTuple):
    """One file."""

    name: str
    series: Sequence[Series]
    marks: Sequence[Mark]
    stated: Mapping[str, float]  # settings from its header: gpus, batch, seq_len, total_steps and the like
    modified_s: float | None = None
    job_name: str = ""  # shared by a job's standard output and standard error
    gpu_name: str = ""
    fallbacks: tuple[Fallback, ...] = ()

    @property
    def unrotated_name(self) -> str:
        """train.log, for train.log.1 and train.log-20260302.gz."""
        return re.sub(r"(?<=[a-z])([.-][\d_-]+)?(\.gz)?$", "", self.name)

    @property
    def job_id(self) -> int:
        """The last long number in its name, as in slurm-4242.out; 0 if it has none."""
        return int(([0, *re.findall(r"\d{3,18}", self.name)])[-1])


class Event(NamedTuple):
    kind: str
    step: int
    detail: str = ""

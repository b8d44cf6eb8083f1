"""What every export shares."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

# A flag and its values.
Flag = tuple[object, ...]


class Export(NamedTuple):
    text: str
    filename: str
    notes: tuple[str, ...] = ()


def refuse_any(target: str, obstacles: Iterable[tuple[object, str]]) -> None:
    """Nothing is changed to suit a framework: the first obstacle that applies is an error."""
    for applies, what in obstacles:
        if applies:
            raise InputError(f"{target} can't express {what}")


def flags_if(condition: object, *flags: Flag) -> list[Flag]:
    return list(flags) if condition else []


def quoted_flags(flags: Iterable[Flag]) -> list[str]:
    return [shlex.join(map(str, flag)) for flag in flags]


def checkpoint_steps(job: Job, prediction: Prediction) -> int:
    """Daly's interval, but at least ten checkpoints in a job that will be cut short."""
    interval_s = prediction.time.reliability.interval_s
    if job.job_limit_s and prediction.time.high > job.job_limit_s:
        interval_s = min(interval_s, job.job_limit_s / 10)
    return max(1, min(job.data.steps, round(interval_s / prediction.speed.step_s)))


def model_parallel_obstacles(prediction: Prediction) -> list[tuple[object, str]]:
    degrees = {axis: getattr(prediction.layout, axis) for axis in ("tp", "pp", "cp", "ep")}
    return [(n > 1, f"{axis} = {n}, as it is data-parallel only; set {axis} = 1") for axis, n in degrees.items()]

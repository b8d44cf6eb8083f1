"""What every export shares."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.values import ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.limits import Limits
from llmplan.engine.prediction import Prediction

# A flag and its values.
Flag = tuple[object, ...]


class Export(NamedTuple):
    text: str
    filename: str
    notes: tuple[str, ...] = ()
    files: Mapping[str, str] = MappingProxyType({})  # of a whole folder


class ExportKind(NamedTuple):
    """A trainer's writing.py lists its own as `EXPORTS`."""

    name: str
    about: str
    write: Callable[[Job, Prediction], Export] | None = None  # without it, the export is the config of its job
    frameworks: tuple[str, ...] = ()  # whose plans it is for; the first is taken if none is named


def refuse_any(target: str, obstacles: Iterable[tuple[object, str]]) -> None:
    """Nothing is changed to suit a framework: the first obstacle that applies is an error."""
    for applies, what in obstacles:
        if applies:
            raise InputError(f"{target} can't express {what}")


def refuse_obstacles(limits: Limits, job: Job, layout: Layout) -> None:
    refuse_any(limits.label, ((True, str(obstacle)) for obstacle in limits.in_layout(job, layout)))


def flags_if(condition: object, *flags: Flag) -> list[Flag]:
    return list(flags) if condition else []


def flags_of(settings: Settings, separator: str = "_") -> list[Flag]:
    """An option that is true is a bare flag, and one that is false is left out."""
    flags: list[Flag] = []
    for name, value in settings.items():
        if value is not False and value is not None:
            words = () if value is True else value if isinstance(value, list) else (value,)
            flags.append((f"--{name.replace('_', separator)}", *words))
    return flags


def quoted_flags(flags: Iterable[Flag]) -> list[str]:
    return [shlex.join(map(str, flag)) for flag in flags]


def checkpoint_steps(job: Job, prediction: Prediction) -> int:
    """Daly's interval, but at least ten checkpoints in a job that will be cut short."""
    interval_s = prediction.time.reliability.interval_s
    if job.job_limit_s and prediction.time.high > job.job_limit_s:
        interval_s = min(interval_s, job.job_limit_s / 10)
    return max(1, min(job.data.steps, round(interval_s / prediction.speed.step_s)))


def allocator_environment(job: Job) -> dict[str, str]:
    return {ALLOCATOR_VARIABLE: EXPANDABLE_SEGMENTS} if job.recipe.expandable_segments else {}


def torch_environment(job: Job) -> dict[str, str]:
    """For the frameworks that have no option for TF32."""
    tf32 = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"} if job.recipe.precision == "tf32" else {}
    return tf32 | allocator_environment(job)


def environment_notes(environment: Mapping[str, str]) -> list[str]:
    return [f"This plan needs {name}={value} in the environment." for name, value in environment.items()]

"""The site's own runs: how each is set against the built-in model, and how well they predict each other."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.site_runs import TRIAL, Point, Residual, SitePriors, SiteRun, SiteRuns
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.validation import Trial, try_run
from llmplan.engine.speed.site import Fit, alike, platform_of, point_of
from llmplan.engine.speed.throughput import most_mfu

# Beyond these, the row is of another job than its keys describe, or in other units.
_MOST_STEP_RATIO, _MOST_MEMORY_RATIO = 50, 3


def residual_of(trial: Trial, job: Job) -> Residual:
    speed = trial.speed
    widths = math.log(speed.tokens_per_s_per_gpu / speed.low), math.log(speed.high / speed.tokens_per_s_per_gpu)
    return Residual(
        point_of(job, trial.layout, speed.causes_s, widths),
        log_step_ratio=None if trial.speed_error is None else math.log1p(trial.speed_error),
        log_memory_ratio=None if trial.memory_error is None else -math.log1p(trial.memory_error),
    )


def _checked(trial: Trial, job: Job) -> Residual:
    residual = residual_of(trial, job)
    step_ratio = math.exp(residual.log_step_ratio or 0)
    if trial.speed.mfu / step_ratio > most_mfu(job) and step_ratio < 1:
        raise InputError(f"its speed is {fmt.percent(trial.speed.mfu / step_ratio)} of the GPU's peak")
    if step_ratio > _MOST_STEP_RATIO:
        raise InputError(f"it is {fmt.figure(step_ratio)} times slower than predicted; check its units")
    is_memory_credible = abs(residual.log_memory_ratio or 0) <= math.log(_MOST_MEMORY_RATIO)
    return residual if is_memory_credible else residual._replace(log_memory_ratio=None)


def _predicted(run: Run, job: Job, where: str) -> Residual:
    try:
        return _checked(try_run(run, job), job)
    except InputError as error:
        raise InputError(f"{where}: skipped, {error}") from None


def site_run(run: Run, job: Job, file: str) -> SiteRun:
    """`job` is resolved against a catalog with no runs of the site's."""
    name = run.label or f"{job.model.name} on {job.cluster.label}"
    return SiteRun(name, platform_of(job), partial(_predicted, run, job, f"{file}: {run.id}"), run.source == TRIAL)


class HeldOut(NamedTuple):
    """Errors in speed over some timed runs, each corrected by the others."""

    runs: int
    uncorrected_median: float
    median: float


def _timed(runs: Sequence[SiteRun]) -> dict[SiteRun, tuple[Point, float]]:
    outcomes = ((run, run.outcome) for run in runs)
    return {
        run: (each.point, each.log_step_ratio)
        for run, each in outcomes
        if isinstance(each, Residual) and each.log_step_ratio is not None
    }


def _errors_left_out(timed: dict[SiteRun, tuple[Point, float]], priors: SitePriors) -> Iterator[float]:
    for run, (point, ratio) in timed.items():
        others = alike(run.platform, [other for other in timed if other is not run])
        correction = Fit([timed[other] for other in others], priors).at(point).log_step_ratio if others else 0
        yield abs(math.expm1(ratio - correction))


def leave_one_out(site: SiteRuns) -> HeldOut | None:
    timed = _timed(site.runs)
    if not timed or site.priors is None:
        return None
    uncorrected = median(abs(math.expm1(ratio)) for _, ratio in timed.values())
    return HeldOut(len(timed), uncorrected, median(_errors_left_out(timed, site.priors)))

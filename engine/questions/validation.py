"""Predictions set against measured runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import mean, median
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.peak import Memory
from llmplan.engine.questions.runs import Run
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.throughput import Speed, predict_speed


class Trial(NamedTuple):
    run: Run
    kind: str
    speed: Speed
    memory: Memory
    layout: Layout

    @property
    def measured_speed(self) -> float | None:
        """A run that gives only a step time has as many tokens in a step as the plan."""
        if self.run.weak or not self.run.step_s:
            return self.run.scored_speed
        return self.run.scored_speed or self.speed.tokens_per_s_per_gpu * self.speed.step_s / self.run.step_s

    @property
    def speed_error(self) -> float | None:
        measured = self.measured_speed
        return self.speed.tokens_per_s_per_gpu / measured - 1 if measured else None

    @property
    def memory_error(self) -> float | None:
        return self.memory.measured_as(self.run.memory_kind) / self.run.memory_gib - 1 if self.run.memory_gib else None


def kind_of(job: Job) -> str:
    if not job.objective.kind.is_plain:
        return job.objective.kind.name
    if job.counts.is_moe:
        return "experts"
    return "fine_tuning" if job.recipe.is_lora or job.recipe.framework.is_for_fine_tuning else "dense"


def try_run(run: Run, job: Job) -> Trial:
    searcher = Searcher(job)
    if (chosen := searcher.choose(job)) is None:
        raise InputError("no layout is legal for this run")
    speed = predict_speed(job, chosen.layout, searcher.steps(job))
    return Trial(run, kind_of(job), speed, searcher.memory.estimate(chosen.layout), chosen.layout)


def grouped(trials: Iterable[Trial], name_of: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[name_of(trial)].append(trial)
    return dict(sorted(groups.items()))


def by_source(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    return grouped(trials, lambda trial: trial.run.source)


def by_kind(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    return grouped(trials, lambda trial: trial.kind)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return mean(known) if known else None


def _sizes(errors: Iterable[float | None]) -> list[float]:
    return sorted(abs(error) for error in errors if error is not None)


def _ranking_loss(timed: Sequence[Trial]) -> float | None:
    """The measured speed given up by taking the layout predicted fastest in each group."""
    groups = defaultdict(list)
    for trial in timed:
        if trial.run.group:
            groups[trial.run.group].append((trial.speed.tokens_per_s_per_gpu, trial.measured_speed or 0))
    return _mean(
        1 - max(group, key=lambda pair: (pair[0], -pair[1]))[1] / max(measured for _, measured in group)
        for group in groups.values()
    )


def figures(trials: Sequence[Trial]) -> dict[str, float | None]:
    """Each is a share, or None where no run measures it."""
    timed = [trial for trial in trials if trial.run.is_timed]
    errors = _sizes(trial.speed_error for trial in timed)
    sources, labs = by_source(timed).values(), grouped(timed, lambda trial: trial.run.lab).values()
    return {
        "speed_median": _median(errors),
        "speed_p90": errors[math.ceil(0.9 * (len(errors) - 1))] if errors else None,
        "speed_bias": _median(trial.speed_error for trial in timed),
        "speed_by_source": _mean(_median(_sizes(trial.speed_error for trial in group)) for group in sources),
        "speed_of_typical_lab": _median(_median(_sizes(trial.speed_error for trial in group)) for group in labs),
        "range_covers": _mean(t.speed.low <= (t.measured_speed or 0) <= t.speed.high for t in timed),
        "range_half_width": _median((t.speed.high - t.speed.low) / 2 / t.speed.tokens_per_s_per_gpu for t in timed),
        "ranking_loss": _ranking_loss(timed),
        "memory_median": _median(_sizes(trial.memory_error for trial in trials)),
        "memory_bias": _median(trial.memory_error for trial in trials),
        **{
            f"{kind}_median": _median(_sizes(t.memory_error for t in trials if t.run.memory_kind == kind))
            for kind in ("allocated", "reserved", "device")
        },
        "ran_but_told_no": _mean(t.memory.verdict == "no" for t in trials if t.run.outcome == "ran"),
        "oom_but_told_fits": _mean(t.memory.verdict == "fits" for t in trials if t.run.outcome == "oom"),
    }

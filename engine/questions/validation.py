"""Predictions set against measured runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean, median
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.memory.peak import Memory
from llmplan.engine.questions.runs import Run
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.throughput import Speed, predict_speed


class Trial(NamedTuple):
    run: Run
    speed: Speed
    memory: Memory

    @property
    def speed_error(self) -> float | None:
        measured = self.run.scored_speed
        return self.speed.tokens_per_s_per_gpu / measured - 1 if measured else None

    @property
    def memory_error(self) -> float | None:
        is_allocated = self.run.memory_kind == "allocated"
        predicted = self.memory.allocated_gib if is_allocated else self.memory.reserved_gib
        return predicted / self.run.memory_gib - 1 if self.run.memory_gib else None


def try_run(run: Run, job: Job) -> Trial:
    searcher = Searcher(job)
    if (chosen := searcher.choose(job)) is None:
        raise InputError("no layout is legal for this run")
    return Trial(run, predict_speed(job, chosen.layout, searcher.steps(job)), searcher.memory.estimate(chosen.layout))


def by_source(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.run.source].append(trial)
    return dict(sorted(groups.items()))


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
            groups[trial.run.group].append((trial.speed.tokens_per_s_per_gpu, trial.run.scored_speed or 0))
    return _mean(
        1 - max(group, key=lambda pair: (pair[0], -pair[1]))[1] / max(measured for _, measured in group)
        for group in groups.values()
    )


def figures(trials: Sequence[Trial]) -> dict[str, float | None]:
    """Each is a share, or None where no run measures it."""
    timed = [trial for trial in trials if trial.run.scored_speed]
    errors = _sizes(trial.speed_error for trial in timed)
    sources = by_source(timed).values()
    return {
        "speed_median": _median(errors),
        "speed_p90": errors[int(0.9 * (len(errors) - 1))] if errors else None,
        "speed_bias": _median(trial.speed_error for trial in timed),
        "speed_by_source": _mean(_median(_sizes(trial.speed_error for trial in group)) for group in sources),
        "range_covers": _mean(t.speed.low <= (t.run.scored_speed or 0) <= t.speed.high for t in timed),
        "range_half_width": _median((t.speed.high - t.speed.low) / 2 / t.speed.tokens_per_s_per_gpu for t in timed),
        "ranking_loss": _ranking_loss(timed),
        "memory_median": _median(_sizes(trial.memory_error for trial in trials)),
        **{
            f"{kind}_median": _median(_sizes(t.memory_error for t in trials if t.run.memory_kind == kind))
            for kind in ("allocated", "reserved")
        },
        "ran_but_told_no": _mean(t.memory.verdict == "no" for t in trials if t.run.outcome == "ran"),
        "oom_but_told_fits": _mean(t.memory.verdict == "fits" for t in trials if t.run.outcome == "oom"),
    }

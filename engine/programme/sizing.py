"""One stage sized so that the whole programme meets its budget and its date. The other stages stay as they are."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import MAX_TOKENS
from llmplan.engine.money.ceiling import ceiling_of
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.deadline import roughly_fewest
from llmplan.engine.money.limits import Constraints
from llmplan.engine.planning import Plan, plan_changed, replanned
from llmplan.engine.programme.schedule import Pace, Schedule
from llmplan.engine.programme.searches import Searches
from llmplan.engine.progress import heartbeat
from llmplan.engine.search.counts import round_counts

# Each key that can say how long a stage is, with its least and its most.
_LENGTHS = {"examples": (1, 10**12), "steps": (1, 10**10), "tokens": (1000, MAX_TOKENS)}
_PACES: tuple[Pace, ...] = ("high", "seconds")
_COUNTS_PER_DOUBLING = 8
_MOST_OVER_FEWEST = 16  # times the GPUs that a stage has, or would need alone; more would mostly wait


class Sized(NamedTuple):
    question: str  # tokens (or whichever key gives the stage's length), or gpus
    is_safe: bool  # its slow end is in time, and what it asks for is within the budget
    changes: dict[str, object]
    schedule: Schedule
    binding: str  # budget, deadline or memory; or none, where no length reaches a limit


class StageSizing(NamedTuple):
    stage: int
    before: Schedule
    answers: list[Sized]  # the one that was asked for first, if there is one
    reason: str
    missed: str | None = None  # the limit that nothing meets: budget, deadline or memory

    @property
    def meets_limits(self) -> bool:
        return self.missed is None


def _charge(schedule: Schedule, pace: Pace) -> float | None:
    """A safe answer must afford what it asks for."""
    return schedule.charge("request" if pace == "high" else pace)


def _missed(schedule: Schedule, pace: Pace) -> str | None:
    budget, limit_s = schedule.budget, schedule.time_limit_s
    if budget and (_charge(schedule, pace) or 0) > budget:
        return "budget"
    return "deadline" if limit_s is not None and schedule.end_s(pace) > limit_s else None


def _length_key(planned: Plan) -> str:
    scenario = planned.job.scenario
    counts_steps = scenario.has("steps") or (scenario.generates and not scenario.has("tokens", "tokens_per_param"))
    return "examples" if scenario.example_count else "steps" if counts_steps else "tokens"


def _with_length(schedule: Schedule, index: int, length: int, searches: Searches) -> Schedule:
    planned = schedule.stages[index].plan
    return schedule.with_plan(index, searches.plan(planned.job.changed(**{_length_key(planned): length})))


def _longest(schedule: Schedule, index: int, pace: Pace, searches: Searches) -> Sized | None:
    """By bisection, on a logarithmic scale. Only lengths that were seen to meet the limits are kept."""
    planned = schedule.stages[index].plan
    key = _length_key(planned)
    (met, missed), binding, best = _LENGTHS[key], "none", None
    if not planned.fitting or _missed(_with_least(schedule, index), pace):
        return None
    while (length := fmt.rounded_down(math.sqrt(met * missed) + 0.5)) > met and length < missed:
        if limit := _missed(tried := _with_length(schedule, index, length, searches), pace):
            missed, binding = length, limit
        else:
            met, best = length, tried
    return Sized(key, pace == "high", {key: met}, best, binding) if best else None


def _on_more_gpus(schedule: Schedule, index: int, limit_s: float) -> Iterator[Schedule]:
    """Round counts, upwards from those that the stage would need if it had all the time to itself."""
    job = schedule.stages[index].plan.job
    if (alone := roughly_fewest(GpuCounts(job), Constraints(limit_s, "deadline", math.inf, is_safe=False))) is None:
        return
    fewest, node = alone.job.cluster.gpus, job.cluster.gpus_per_node
    most = min(schedule.programme.most_gpus(index) or math.inf, _MOST_OVER_FEWEST * max(fewest, job.cluster.gpus))
    most = min(most, ceiling_of(job).gpus)
    counts = {fewest, job.cluster.gpus, *round_counts(fewest, most, node, per_doubling=_COUNTS_PER_DOUBLING)}
    for gpus in sorted(count for count in counts | {int(most) // node * node} if fewest <= count <= most):
        heartbeat(fmt.counted(gpus, "GPU"))
        if (planned := plan_changed(job, gpus=gpus)) and planned.fitting:
            yield schedule.with_plan(index, planned)


def _fewest_gpus(schedule: Schedule, index: int) -> list[Sized]:
    """The expected answer and the safe one, from one scan."""
    if not (limit_s := schedule.time_limit_s) or _missed(_with_least(schedule, index), "seconds"):
        return []
    found: dict[Pace, Sized] = {}
    for tried in _on_more_gpus(schedule, index, limit_s):
        planned = tried.stages[index].plan
        gpus = planned.job.cluster.gpus
        for pace in _PACES:
            if pace not in found and not _missed(tried, pace):
                binding = "memory" if gpus == planned.min_gpus else "deadline"
                found[pace] = Sized("gpus", pace == "high", {"gpus": gpus}, tried, binding)
        if "high" in found:
            break
    return list(found.values())


def _with_least(schedule: Schedule, index: int) -> Schedule:
    """With the stage cut to one step of the batch that it has."""
    planned = schedule.stages[index].plan
    one_step = replace(planned.job.data, tokens=1)
    shortest = replanned(planned, replace(planned.job, data=one_step))
    return schedule.with_plan(index, shortest or planned)


def _why_not(schedule: Schedule, index: int, pace: Pace) -> str:
    least, stage = _with_least(schedule, index), schedule.stages[index]
    at = " at the slow end" if pace == "high" else ""
    even = f"No answer: even with {stage.name} cut to one step,"
    if (limit := _missed(least, pace)) == "budget":
        return f"{even} the whole costs {least.charge_text(_charge(least, pace))}{' with its margins' if at else ''}."
    if limit and not schedule.time_limit_s:
        return "No answer: the deadline has passed, or is not after the start."
    if limit:
        return f"{even} the whole takes {fmt.duration(least.end_s(pace))}{at}."
    return f"No answer: {stage.name} does not fit on {stage.plan.job.cluster.label}. Give it more GPUs."


def _reason(best: Sized, name: str) -> str:
    total = best.schedule.total
    seconds = total.high if best.is_safe else total.seconds
    charge = _charge(best.schedule, "high" if best.is_safe else "seconds")
    slow_end, margins = (" at the slow end", " with its margins") if best.is_safe else ("", "")
    whole = f"the whole takes {fmt.duration(seconds)}{slow_end}"
    if charge:
        whole += f" and costs {best.schedule.charge_text(charge)}{margins}"
    if best.binding == "memory":
        return f"Memory binds: {name} doesn't fit on fewer GPUs, and {whole}."
    return f"No limit binds: {whole}." if best.binding == "none" else f"The {best.binding} binds: {whole}."


def costliest(schedule: Schedule) -> int:
    return max(range(len(schedule.stages)), key=lambda index: schedule.stages[index].gpu_hours())


def size_stage(schedule: Schedule, index: int) -> StageSizing:
    """Two ways: its length on the GPUs that it has, and its GPUs for the length that it has.

    The length comes first, unless it is set and the GPUs are not.
    """
    shared, stage = schedule.programme.shared, schedule.stages[index]
    if not shared.has("budget", "deadline", "duration"):
        raise InputError("solve needs a limit for the whole: set budget, deadline or duration among the shared keys")
    if shared.budget and schedule.charge("seconds") is None:
        raise InputError("a budget needs a price for every stage", "usd_per_gpu_hour")
    searches = Searches([stage.plan])
    lengths = list(filter(None, (_longest(schedule, index, pace, searches) for pace in _PACES)))
    counts, scenario = _fewest_gpus(schedule, index), stage.plan.job.scenario
    wants_gpus = scenario.has("tokens_per_param", *_LENGTHS) and not scenario.has("gpus")
    answers = counts + lengths if wants_gpus else lengths + counts
    best = next((answer for answer in answers if answer.is_safe == shared.safe), None)
    if best is None:
        pace: Pace = "high" if shared.safe else "seconds"
        missed = _missed(_with_least(schedule, index), pace) or "memory"
        return StageSizing(index, schedule, answers, _why_not(schedule, index, pace), missed)
    others = [answer for answer in answers if answer is not best]
    reason = _reason(best, stage.name)
    if not _missed(schedule, "high"):
        reason += " The plan as it stands already meets its limits, even with its margins."
    elif not _missed(schedule, "seconds"):
        reason += " The plan as it stands meets its limits too, though not with its margins."
    return StageSizing(index, schedule, [best, *others], reason)

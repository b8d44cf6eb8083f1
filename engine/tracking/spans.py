"""The time that each piece of an attempt took, from whichever timer, clock or rate its log has."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from llmplan.engine.tracking.readings import LoggedStep

# A span this much slower than its neighbours holds a stall: a checkpoint, an evaluation or a hang.
STALL_RATIO = 1.25
# Most clocks are to the second, so they are read only over spans this long.
_LEAST_COARSE_SPAN_S = 20
_LEAST_USABLE_SPAN_S = 5
_MOST_WARM_UP_SPANS = 20
_LEAST_COMPARED_SPANS = 4
_LEAST_BAR_RATES = 30


class StepSpan(NamedTuple):
    """The steps up to a reading."""

    end: LoggedStep
    steps: int
    step_s: float  # without the pauses that the log tells apart
    seconds: float  # with them
    work: float = 1  # the size of one step, in whichever unit the log has

    @property
    def pace(self) -> float:
        return self.step_s / self.work


def _by_clock(readings: Sequence[LoggedStep]) -> list[StepSpan]:
    clocked = [(reading, time_s) for reading in readings if (time_s := reading.time_s) is not None]
    if len(clocked) < 2:
        return []
    is_coarse = all(time_s == int(time_s) for _, time_s in clocked[:20])
    whole_s = clocked[-1][1] - clocked[0][1]
    least_s = max(_LEAST_USABLE_SPAN_S, min(_LEAST_COARSE_SPAN_S, whole_s)) if is_coarse else 0.01
    spans, (start, start_s), has_save = [], clocked[0], False
    for reading, time_s in clocked[1:]:
        has_save |= reading.follows_save
        if time_s - start_s >= least_s:
            steps, seconds = reading.step - start.step, time_s - start_s
            spans.append(StepSpan(reading._replace(follows_save=has_save), steps, seconds / steps, seconds))
            start, start_s, has_save = reading, time_s, False
    return spans


def _without_pauses(spans: list[StepSpan], readings: Sequence[LoggedStep]) -> list[StepSpan]:
    """Too few spans can't tell an evaluation from slow steps, but the median of a bar's own rates can."""
    means_s = [reading.mean_step_s for reading in readings if reading.mean_step_s]
    if len(spans) >= _LEAST_COMPARED_SPANS or len(means_s) < _LEAST_BAR_RATES:
        return spans
    return [span._replace(step_s=min(span.step_s, median(means_s))) for span in spans]


def _by_timer(timed: Sequence[tuple[LoggedStep, float]]) -> list[StepSpan]:
    """Trainers stop their timers for checkpoints and evaluation, but the date on the line goes on."""
    first, first_step_s = timed[0]
    spans, dated = [StepSpan(first, 1, first_step_s, first_step_s)], []
    for (before, _), (reading, step_s) in pairwise(timed):
        steps = reading.step - before.step
        spans.append(StepSpan(reading, steps, step_s, steps * step_s + reading.pause_s))
        if before.time_s is not None and reading.time_s is not None:
            dated.append(spans[-1]._replace(seconds=reading.time_s - before.time_s))
    is_dated = len(dated) == len(spans) - 1
    if is_dated and sum(span.seconds for span in dated) > sum(span.seconds for span in spans[1:]) + 2:
        return [spans[0], *dated]
    return spans


def _rate(reading: LoggedStep, gpus: int) -> float | None:
    return reading.gpu_rate or (reading.job_rate and reading.job_rate / gpus)


def tokens_per_gpu_step(spans: Sequence[StepSpan]) -> float | None:
    """What a logged rate for one GPU and the step time imply together."""
    implied = [span.end.gpu_rate * span.step_s for span in spans if span.end.gpu_rate]
    return median(implied) if len(implied) >= 3 else None


def spans_of(readings: Sequence[LoggedStep], *, assumed_step_tokens: float, gpus: int) -> list[StepSpan]:
    """`assumed_step_tokens` turns a rate into a time, in a log that has no other."""
    if timed := [(reading, reading.step_s) for reading in readings if reading.step_s]:
        return _by_timer(timed)
    if spans := _by_clock(readings):
        return _without_pauses(spans, readings)
    if rates := [(reading, rate) for reading in readings if (rate := _rate(reading, gpus))]:
        return _by_timer([(reading, assumed_step_tokens / gpus / rate) for reading, rate in rates])
    means = [StepSpan(reading, 1, mean_s, mean_s) for reading in readings if (mean_s := reading.mean_step_s)]
    return means[-1:]


def sized(attempts: Sequence[Sequence[StepSpan]]) -> list[list[StepSpan]]:
    """With the size of their steps, if most lines give it, so that a larger step is not taken for a slower one."""
    ends = [span.end for spans in attempts for span in spans]
    for name in ("batch", "step_tokens"):
        known = [size for end in ends if (size := getattr(end, name))]
        if 2 * len(known) > len(ends):
            usual = median(known)
            return [[span._replace(work=getattr(span.end, name) or usual) for span in spans] for spans in attempts]
    return [list(spans) for spans in attempts]


def _slow_starts(spans: Sequence[StepSpan]) -> Iterator[bool]:
    most = min(_MOST_WARM_UP_SPANS, len(spans) // 2)
    settled = median(span.pace for span in spans[most : most + 2 * _MOST_WARM_UP_SPANS])
    return (span.pace > settled * STALL_RATIO for span in spans[:most])


def after_warm_up(spans: Sequence[StepSpan]) -> Sequence[StepSpan]:
    """Warm-up lasts until two spans in a row are at speed: compilation and graph capture come in fits."""
    count = int(len(spans) > 2 and spans[0].pace > spans[1].pace)  # the first step allocates and tunes
    for at, is_slow in enumerate(_slow_starts(spans) if spans else ()):
        if at > count + 1:
            break
        if is_slow:
            count = at + 1
    return spans[count:]

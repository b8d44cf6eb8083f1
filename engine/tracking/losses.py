"""The loss against steps, and whether the run has diverged."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from llmplan.engine.tracking.readings import Event, Log, LoggedStep

# Under FP16, a gradient overflows now and then while the loss scale settles, and the step is just skipped.
_LEAST_BAD_GRADIENTS = 5
_LEAST_BAD_GRADIENT_STEPS = 20
# A judgement: a loss that stays this far above its best, both as a ratio and in nats, has blown up.
_BLOW_UP_RATIO, _BLOW_UP_NATS = 1.5, 1.0
_LEAST_WINDOW = 10
_WINDOWS = 50
# A judgement: a spike stands this far above the lines before it, in nats and in their mean steps from line to line.
_SPIKE_NATS, _SPIKE_JITTERS = 0.3, 6
_LEAST_SPIKE_LINES = 2


def surviving(readings: Sequence[LoggedStep]) -> list[LoggedStep]:
    """Without the steps that were later done again."""
    kept: list[LoggedStep] = []
    for reading in readings:
        while kept and kept[-1].step >= reading.step:
            kept.pop()
        kept.append(reading)
    return kept


def with_loss(readings: Sequence[LoggedStep]) -> list[LoggedStep]:
    return [reading for reading in readings if reading.loss is not None or reading.has_bad_gradient]


def borrowed_losses(logs: Sequence[Log], last_step: int) -> list[LoggedStep]:
    """From another format than the timed one, as when the bar is in one file and the Trainer's losses in another."""
    found: dict[str, list[LoggedStep]] = {}
    for log in sorted(logs, key=lambda log: log.modified_s or 0):
        for series in log.series:
            scored = with_loss(series.readings)
            if not series.has_steps:
                scored = [each._replace(step=-1) for each in scored if each.epoch]
            found.setdefault(series.format, []).extend(scored)
    longest = max(found.values(), key=len, default=[])
    if longest and longest[-1].step < 0:
        per_epoch = last_step / (longest[-1].epoch or 1)
        return [each._replace(step=round((each.epoch or 0) * per_epoch)) for each in longest]
    return longest


def _is_bad(reading: LoggedStep) -> bool:
    return reading.has_bad_loss or reading.has_bad_gradient


def _is_serious(bad: Sequence[LoggedStep]) -> bool:
    """The Trainer logs a loss of 0 in place of one that is not finite."""
    if any(reading.has_bad_loss or reading.loss == 0 for reading in bad):
        return True
    return len(bad) >= _LEAST_BAD_GRADIENTS and bad[-1].step - bad[0].step >= _LEAST_BAD_GRADIENT_STEPS


def bad_stretches(scored: Sequence[LoggedStep]) -> Iterator[list[LoggedStep]]:
    for is_bad, group in groupby(scored, _is_bad):
        if is_bad and _is_serious(bad := list(group)):
            yield bad


def blow_up(scored: Sequence[LoggedStep]) -> Event | None:
    """A finite loss that has risen far above its best, and stayed there to the end."""
    points = [(each.step, each.loss) for each in scored if each.loss and math.isfinite(each.loss)]
    size = max(_LEAST_WINDOW, len(points) // _WINDOWS)
    ends = range(len(points), size - 1, -size)
    levels = [median(loss for _, loss in points[end - size : end]) for end in ends]
    if not levels or (best := min(levels)) <= 0:
        return None
    ceiling = max(best * _BLOW_UP_RATIO, best + _BLOW_UP_NATS)
    if levels[0] <= ceiling:
        return None
    last_good_end = next(end for end, level in zip(ends, levels, strict=True) if level <= ceiling)
    step = next(step for step, loss in points[last_good_end - size // 2 :] if loss > ceiling)
    return Event("divergence", step, f"the loss rose from {best:.3g} to {levels[0]:.3g}, and has stayed there")


def spikes(scored: Sequence[LoggedStep]) -> Iterator[Event]:
    """Rises of the loss that the run has come back from."""
    points = [(each.step, each.loss) for each in scored if each.loss and math.isfinite(each.loss)]
    at = _LEAST_WINDOW
    while at < len(points):
        end = at
        if points[at][1] - points[at - 1][1] > _SPIKE_NATS / 2:
            before = [loss for _, loss in points[at - _LEAST_WINDOW : at]]
            level, jitter = median(before[-3:]), median(abs(b - a) for a, b in pairwise(before))
            ceiling = level + max(_SPIKE_NATS, _SPIKE_JITTERS * jitter)
            end = next((later for later in range(at, len(points)) if points[later][1] <= ceiling), len(points))
            if at + _LEAST_SPIKE_LINES <= end < len(points):
                peak = max(loss for _, loss in points[at:end])
                yield Event(
                    "spike", points[at][0], f"from {level:.3g} to {peak:.3g}, and back by step {points[end][0]:,}"
                )
        at = end + 1

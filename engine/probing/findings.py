"""What a trial's log shows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.probing.probes import Probe, steps_of
from llmplan.engine.tracking.measurement import measure
from llmplan.engine.tracking.progress import Progress, progress_of, trusted_pace
from llmplan.engine.tracking.readings import Log

TIMED_OUT = 124  # the status with which timeout(1) ends
_SUSPECT_MEMORY_SHARE = 0.5


class Tried(NamedTuple):
    probe: Probe
    outcome: Literal["measured", "failed", "unread"]  # only what was measured is remembered
    text: str
    progress: Progress | None = None

    @property
    def measured_step_s(self) -> float | None:
        """With its stalls. Of a whole round, where text is generated."""
        if self.outcome != "measured" or self.progress is None:
            return None
        expected = self.progress.prediction.speed
        return expected.step_s * expected.tokens_per_s_per_gpu / trusted_pace(self.progress).tokens_per_s_per_gpu


def _ending(status: int) -> str:
    if status == TIMED_OUT:
        return "It was stopped at its time limit, with too few steps timed: it hung, or is far slower than predicted."
    return f"It ended with status {status} before its last step. Read the end of its log."


def _has_enough_steps(probe: Probe, done: int) -> bool:
    steps = steps_of(probe.planned.job)
    return done >= steps.warm_up + steps.least_timed // 2


def _about_memory(progress: Progress) -> str:
    if (peak := progress.peak_memory) is None:
        return ""
    predicted_gib = getattr(progress.prediction.memory, f"{peak.kind}_gib")
    text = f" Its peak was {fmt.figure(peak.gib)} GiB {peak.kind}, for {fmt.figure(predicted_gib)} predicted."
    if peak.gib < _SUSPECT_MEMORY_SHARE * predicted_gib and progress.prediction.layout.recompute == "none":
        return f"{text} Activation checkpointing seems to be on, though the plan has it off."
    return text


def _past_warm_up(log: Log, last_dropped: int) -> Log:
    """The first steps compile, and hold the longest rows. They stay in a log that has little else."""
    series = []
    for each in log.series:
        later = [reading for reading in each.readings if reading.step > last_dropped]
        series.append(each._replace(readings=later) if len(later) > 1 else each)
    return log._replace(series=series)


def tried(probe: Probe, logs: Sequence[Log], status: int | None) -> Tried:
    """`status` is None unless the log says how the trial ended."""
    job = probe.planned.job
    has_rounds = any(reading.rollout for log in logs for each in log.series for reading in each.readings[-1:])
    per_step = 1 if has_rounds else job.updates_per_round
    measurement = measure(job, [_past_warm_up(log, per_step * steps_of(job).warm_up) for log in logs])
    history = measurement.history if measurement else None
    progress = progress_of(job, measurement) if measurement else None
    done = history.last.step // per_step if history and history.last else 0
    was_slow = status == TIMED_OUT and _has_enough_steps(probe, done)
    if progress and progress.verdict == "died" and not (was_slow and progress.out_of_memory is None):
        return Tried(probe, "failed", progress.findings[0].text, progress)
    if status is None and done < job.data.steps:
        reached = f"at step {done:,} of {job.data.steps:,}" if done else "before its first step"
        return Tried(probe, "unread", f"Its log stops {reached}. It may still be running, or was cut off.")
    if status and done < job.data.steps and not was_slow:
        return Tried(probe, "failed", _ending(status))
    if progress is None or not _has_enough_steps(probe, done):
        return Tried(probe, "unread", f"Its log has {fmt.counted(done, 'timed step')}, which is too few.")
    try:
        trusted_pace(progress)
    except InputError as error:
        return Tried(probe, "unread", f"{progress.findings[0].text} So {error}.", progress)
    of_speed = progress.findings[bool(history and history.ending)].text
    return Tried(probe, "measured", of_speed + _about_memory(progress), progress)

"""A measurement set against the plan: the verdict, the time left, and what may be kept."""

from collections.abc import Iterator
from typing import NamedTuple, cast

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import EVALUATION_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import SEARCHED_KEYS
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.tracking import verdicts
from llmplan.engine.tracking.contradictions import Contradiction, Settings, has_batch, has_length, settings_of
from llmplan.engine.tracking.measurement import History, Measurement
from llmplan.engine.tracking.outlook import Finding, Outlook, limits, outlook_of
from llmplan.engine.tracking.readings import Event
from llmplan.engine.units import HOUR_S

_NOTABLE_LENGTH_CHANGE = 0.2
_NOTABLE_PADDING = 1.05


class Pace(NamedTuple):
    """The speed now."""

    step_s: float
    tokens_per_s_per_gpu: float  # padding included, as in the plan
    mfu: float
    speed_factor: float


class PeakMemory(NamedTuple):
    gib: float
    kind: str  # allocated or reserved


class Progress(NamedTuple):
    measurement: Measurement
    given: Job  # the scenario as it is
    planned: Plan  # with the log's settings, and without speed_factor
    prediction: Prediction
    settings: Settings
    batch: int  # the plan's, unless no layout is legal with the run's own
    verdict: str  # normal, slow, fast, impossible, mismatch, died or diverged
    findings: list[Finding]  # the verdict's first
    pace: Pace | None = None  # None if the job died before a step was timed
    outlook: Outlook | None = None
    is_impossible: bool = False  # whatever the verdict

    @property
    def job(self) -> Job:
        return self.planned.job

    @property
    def remaining_gpu_hours(self) -> float | None:
        return self.outlook.seconds * self.job.cluster.gpus / HOUR_S if self.outlook else None

    @property
    def is_finished(self) -> bool:
        history = self.measurement.history
        if history is None or history.series is None or self.outlook is None:
            return False
        is_logged = "total_steps" in history.stated and not history.series.total_is_of_epoch
        return self.outlook.done_share >= 1 and (is_logged or has_length(self.job))

    @property
    def out_of_memory(self) -> Event | None:
        history = self.measurement.history
        return history.ending if history and history.ending and history.ending.kind == "oom" else None

    @property
    def peak_memory(self) -> PeakMemory | None:
        """Tensors if they were logged, as the allocator's pool grows to fill whatever room it has."""
        history = self.measurement.history
        for kind in ("allocated", "reserved"):
            if history and (gib := history.stated.get(f"{kind}_gib")):
                return PeakMemory(gib, kind)
        return None

    @property
    def is_batch_assumed(self) -> bool:
        """Whether a step time was turned into tokens by nothing better than the default batch."""
        history = self.measurement.history
        stated = history.stated if history else {}
        is_logged = not stated.keys().isdisjoint(("batch", "step_tokens", "gpu_step_tokens"))
        is_implied = "total_steps" in stated and has_length(self.job) and not self.job.scenario.steps
        is_rate = self.measurement.step_s is None or bool(history and (history.is_rate_only or history.rollout))
        return not (has_batch(self.job) or is_logged or is_implied or is_rate)


def _as_logged(job: Job, settings: Settings) -> tuple[Plan, Prediction, Settings]:
    """The plan for the run as it is. A logged layout that the rest of the scenario rules out is left aside."""
    # A log's steps are timed without its evaluations.
    plain = job.changed(speed_factor=None, measured_tokens_per_s_per_gpu=None, **dict.fromkeys(EVALUATION_KEYS))
    sizes = {key: value for key, value in settings.adopted.items() if key in ("global_batch", "seq_len", "gpu")}
    for usable in (settings, settings._replace(adopted=sizes)):
        planned = plan_changed(plain, **usable.changes)
        if planned and planned.prediction:
            return planned, planned.prediction, usable
    # The run exists, so its steps are still timed, against the nearest plan that can be made.
    unpinned = dict.fromkeys((*SEARCHED_KEYS, "global_batch", "accumulation"))
    planned = plan_changed(plain, **settings.changes | unpinned) or plan_job(plain)
    if planned.prediction is None:
        raise InputError(str(planned.no_layout))
    text = "No layout is legal for this run: model, framework, gpus, global_batch or a pin is probably wrong."
    contradictions = settings.contradictions or [Contradiction("model", None, text)]
    return planned, planned.prediction, settings._replace(adopted=sizes, contradictions=contradictions)


def _pace(progress: Progress) -> Pace | None:
    expected, measurement = progress.prediction.speed, progress.measurement
    expected_s = expected.step_s * progress.batch / progress.job.data.global_batch
    if measurement.history and not measurement.history.rollout:  # the log counts updates, and the plan rounds of them
        expected_s /= progress.job.data.updates_per_step
    if measurement.step_s:
        ratio = expected_s / measurement.step_s
    elif measurement.tokens_per_s_per_gpu:
        ratio = measurement.tokens_per_s_per_gpu / expected.tokens_per_s_per_gpu
    else:
        return None
    return Pace(
        measurement.step_s or expected_s / ratio,
        measurement.tokens_per_s_per_gpu or expected.tokens_per_s_per_gpu * ratio,
        expected.mfu * ratio,
        float(f"{ratio * expected.factor:.4g}"),  # over the built-in model, as speed_factor replaces other corrections
    )


def _about_responses(history: History, whole: Job) -> Iterator[str]:
    logged, planned = history.response_tokens, whole.objective.responses
    if logged and planned and abs(logged / planned.response_tokens - 1) > _NOTABLE_LENGTH_CHANGE:
        yield (
            f"Responses now average {logged:,.0f} tokens, where the scenario has {planned.response_tokens:,.0f}. "
            "The time left assumes that they stay so."
        )


def _remarks(progress: Progress) -> Iterator[str]:
    history, batch, whole = progress.measurement.history, progress.batch, progress.given
    if progress.is_batch_assumed:
        yield f"The batch is taken to be the default, {batch:,}; if it is not, set global_batch."
    waste = progress.job.data.padding_factor(progress.prediction.layout.micro_batch)
    if history is None and progress.measurement.step_s is None and waste > _NOTABLE_PADDING:
        yield f"The speed is taken to count padding. If yours counts only real tokens, multiply it by {waste:.2f}."
    if history is None or history.series is None:
        return
    if "total_steps" not in history.stated and not has_length(whole):
        tokens = fmt.compact(whole.data.tokens)
        yield f"The log has no total, so the run is taken to be {tokens} tokens; if it is not, set tokens or steps."
    yield from _about_responses(history, whole)
    if progress.settings.is_ramping:
        full = whole.data.global_batch if has_batch(whole) else round(history.stated["full_batch"])
        yield f"The batch of {batch:,} is ramping up to {full:,}; the time left is at the present speed for a token."
    if lost := history.lost.restarts:
        cost = f", and {fmt.duration(history.lost.seconds)} lost" if history.lost.seconds else ""
        yield f"{fmt.counted(lost, 'restart')}{cost}."
    yield from verdicts.of_stalls(history.stretches)
    if history.is_rate_only and history.series.counted == "labelled":
        yield "This rate leaves out masked prompts, so the run may be faster than it seems. Give its progress bar too."
    if not history.series.has_steps:
        yield "This log counts its lines, not optimizer steps, so the share that is done may be too low."


def _judged(progress: Progress, pace: Pace, outlook: Outlook) -> Progress:
    job, history, speed = progress.job, progress.measurement.history, pace.tokens_per_s_per_gpu
    impossible = verdicts.impossibility(job, progress.prediction, speed, is_typed=history is None)
    # The gravest first, which gives the verdict.
    found = [verdicts.of_ending(history.ending)] if history and history.ending else []
    found += [("mismatch", each.text) for each in progress.settings.contradictions]
    if impossible:
        found.append(("impossible", impossible))
    else:
        verdict, text = verdicts.of_speed(job, progress.prediction, speed, history)
        lead = "With that put right, its speed is " if progress.settings.contradictions else "Its speed was "
        found.append((verdict, lead + text[0].lower() + text[1:] if found else text))
    findings = [Finding(text, is_good=verdict == "normal") for verdict, text in found]
    if not impossible and outlook.seconds:
        # Nothing is promised of a run that is not running, or whose steps are worthless.
        findings += [each for each in limits(job, outlook) if not (each.is_good and history and history.ending)]
    return progress._replace(
        verdict=found[0][0], findings=findings, pace=pace, outlook=outlook, is_impossible=bool(impossible)
    )


def progress_of(job: Job, measurement: Measurement) -> Progress:
    history = measurement.history
    planned, prediction, settings = _as_logged(job, settings_of(job, history) if history else Settings({}, []))
    own_batch = settings.changes.get("global_batch") or (job if has_batch(job) else planned.job).data.global_batch
    progress = Progress(measurement, job, planned, prediction, settings, cast(int, own_batch), "", [])
    if (pace := _pace(progress)) is None:
        assert history and history.ending, "a measurement has a speed or an ending"
        verdict, text = verdicts.of_ending(history.ending)
        texts = [text, *(each.text for each in settings.contradictions)]
        return progress._replace(verdict=verdict, findings=list(map(Finding, texts)))
    reliability = prediction.time.reliability
    outlook = outlook_of(job, planned.job, history, pace.step_s, reliability, is_ramping=settings.is_ramping)
    progress = _judged(progress, pace, outlook)
    return progress._replace(findings=[*progress.findings, *map(Finding, _remarks(progress))])


def _with_stalls(progress: Progress, pace: Pace) -> Pace:
    """A plan allows for checkpoints and failures itself, so only the stalls beyond those slow the pace."""
    stalls = progress.measurement.stall_share or 0
    kept = min(1, (1 - stalls) / progress.prediction.time.reliability.useful_share)
    speed_factor = float(f"{pace.speed_factor * kept:.4g}")
    return Pace(pace.step_s / kept, pace.tokens_per_s_per_gpu * kept, pace.mfu * kept, speed_factor)


def trusted_pace(progress: Progress) -> Pace:
    """The pace with its stalls, if it may be saved or remembered."""
    history = progress.measurement.history
    if contradictions := progress.settings.contradictions:
        keys = fmt.listed((each.key for each in contradictions), "and")
        raise InputError(f"nothing is saved while the log and the scenario disagree; settle {keys} first")
    if progress.pace is None:
        raise InputError("nothing is saved, as no step was timed")
    if progress.is_impossible:
        raise InputError("an impossible speed is not saved")
    if progress.verdict == "diverged":
        raise InputError("the speed of a run that has diverged is not saved, as its skipped updates take no time")
    if history and history.series and history.is_rate_only and history.series.counted == "labelled":
        raise InputError("a rate that leaves out masked prompts is not saved; give the progress bar or a step time")
    return _with_stalls(progress, progress.pace)


def correction(progress: Progress) -> dict[str, object]:
    """The changes that make the scenario predict what was measured."""
    adopted = dict(progress.settings.adopted)
    if progress.settings.is_ramping:
        adopted.pop("global_batch", None)
    return {"speed_factor": trusted_pace(progress).speed_factor} | adopted

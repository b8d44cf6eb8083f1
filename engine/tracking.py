"""A run under way: its steady speed, what it loses to stalls, and whether that is normal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.job import Job
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.prediction import Prediction
from llmplan.engine.speed.throughput import CAUSES
from llmplan.engine.units import HOUR_S, TERA

# A stretch this much slower than the median is a stall: a checkpoint, an evaluation or a hang.
STALL_RATIO = 1.25
_BIN_RATIO = 1.01  # paces are kept in bins this wide, so that a log of any length takes little memory
_MOST_WARM_UP_READINGS = 20


class Reading(NamedTuple):
    """What one line of a log says about the steps since the line before."""

    step: int
    step_s: float | None = None
    tokens_per_s_per_gpu: float | None = None  # where the log gives it
    batch: int | None = None
    total_steps: int | None = None
    sequences_done: int | None = None
    tokens_done: float | None = None
    gpus: int | None = None
    pause_s: float = 0  # that the clock shows and the step time doesn't


class Measurement(NamedTuple):
    tokens_per_s_per_gpu: float
    stall_share: float | None = None  # None for a typed speed
    last: Reading | None = None
    readings: int = 0
    restarts: int = 0


@dataclass
class _Paces:
    """Seconds for a token on one GPU, weighted by steps."""

    steps: Counter[int] = field(default_factory=Counter)
    tokens: Counter[int] = field(default_factory=Counter)
    seconds: dict[int, float] = field(default_factory=dict)

    def add(self, pace: float, steps: int, tokens: int) -> None:
        place = round(log(pace, _BIN_RATIO))
        self.steps[place] += steps
        self.tokens[place] += tokens
        self.seconds[place] = self.seconds.get(place, 0) + pace * tokens

    def median(self) -> float:
        left = self.steps.total() / 2
        for place in sorted(self.steps):
            if (left := left - self.steps[place]) <= 0:
                break
        return self.seconds[place] / self.tokens[place]

    def steady(self) -> float:
        median = self.median()
        near = [
            at
            for at in self.steps
            if 1 / STALL_RATIO <= self.seconds[at] / self.tokens[at] / median <= STALL_RATIO
        ]
        return sum(self.seconds[at] for at in near) / sum(self.tokens[at] for at in near)


def measure(job: Job, readings: Iterable[Reading]) -> Measurement | None:
    """The first readings after each start are warm-up for as long as they are slow, and don't count."""
    paces, restarts, count, last, paused_s = _Paces(), 0, 0, None, 0.0
    starts: list[list[tuple[float, int, int]]] = [[]]
    for reading in readings:
        if last and reading.step < last.step:
            restarts, last = restarts + 1, None
            starts = [*starts[-100:], []]
        steps = reading.step - last.step if last else 1
        tokens = max(1, round((reading.batch or job.data.global_batch) * job.data.seq_len / job.cluster.gpus))
        pace = (
            1 / reading.tokens_per_s_per_gpu
            if reading.tokens_per_s_per_gpu
            else (reading.step_s or 0) / tokens
        )
        if steps and pace > 0:
            if len(starts[-1]) < _MOST_WARM_UP_READINGS:
                starts[-1].append((pace, steps, steps * tokens))
            paces.add(pace, steps, steps * tokens)
            paused_s += reading.pause_s if last else 0
            count, last = count + 1, reading
    if last is None and not count:
        return None
    steady = paces.steady()
    total_s, ideal_s = sum(paces.seconds.values()) + paused_s, steady * paces.tokens.total()
    for start in starts:
        for pace, _, tokens in start:
            if pace <= steady * STALL_RATIO:
                break
            total_s, ideal_s = total_s - pace * tokens, ideal_s - steady * tokens
    return Measurement(1 / steady, max(0.0, 1 - ideal_s / total_s), last, count, restarts)


class Progress(NamedTuple):
    measurement: Measurement
    job: Job  # with the log's batch
    prediction: Prediction  # without any earlier correction
    mfu: float
    verdict: str  # normal, slow, fast or impossible
    findings: list[str]
    speed_factor: float
    done_share: float
    remaining_seconds: float
    remaining_gpu_hours: float
    remaining_usd: float | None


def _uncorrected(job: Job, batch: int | None) -> tuple[Plan, Prediction]:
    plain = job.changed(speed_factor=None, measured_tokens_per_s_per_gpu=None)
    planned = plan_changed(plain, global_batch=batch) if batch and batch != job.data.global_batch else None
    if planned is None or planned.prediction is None:
        planned = plan_job(plain)
    if planned.prediction is None:
        raise InputError(planned.warnings[0])
    return planned, planned.prediction


def _likely_cause(job: Job, prediction: Prediction, ratio: float) -> str:
    """The change of one assumption that best explains the shortfall, if any does."""
    pins = prediction.layout.pins() | {"global_batch": job.data.global_batch}
    suspects: list[tuple[str, dict[str, object]]] = [
        ("flash attention being off", {"flash_attention": False}),
        ("full recomputation being on", {"recompute": "full"}),
        ("compilation being off", {"compiled": False}),
        ("a micro-batch of 1", {"micro_batch": 1}),
        ("training in FP32", {"precision": "fp32"}),
    ]
    for times in (4, 8, 16, 32, 64):
        gbit = job.cluster.network_gbit_per_gpu / times
        suspects.append(
            (f"a network of {gbit:g} Gbit/s a GPU (is NCCL on TCP?)", {"network_gbit_per_gpu": gbit})
        )
    matches = []
    for cause, changes in suspects:
        if (other := plan_changed(job, **pins | changes)) and other.prediction:
            miss = abs(
                log(
                    other.prediction.speed.tokens_per_s_per_gpu
                    / prediction.speed.tokens_per_s_per_gpu
                    / ratio
                )
            )
            if miss < abs(log(ratio)) / 3:
                matches.append((miss, cause))
    if matches:
        return f"It would be explained by {fmt.listed(dict.fromkeys(cause for _, cause in sorted(matches)[:2]))}."
    return f"Check the data loader, one slow GPU or node, and {CAUSES[prediction.speed.bottleneck]}."


def _verdict(job: Job, prediction: Prediction, speed: float, mfu: float) -> tuple[str, str]:
    expected, gpu = prediction.speed, job.cluster.gpu
    ceiling = (gpu.fp8_tflops or 0) / gpu.training_tflops if job.recipe.precision == "fp8" else 1
    ratio = speed / expected.tokens_per_s_per_gpu
    if mfu > ceiling:
        is_total = job.cluster.gpus > 1 and expected.low / 2 <= speed / job.cluster.gpus <= expected.high
        cause = "It looks like the whole job's speed, not one GPU's." if is_total else (
            "Check gpu, gpus, seq_len, global_batch and the model against the run."
        )  # fmt: skip
        return "impossible", f"Impossible: that is {fmt.percent(mfu)} of the {gpu.label}'s peak. {cause}"
    if speed > expected.high:
        return (
            "fast",
            f"Faster than expected, at {ratio:.2f}× the prediction. Check seq_len, gpus and precision.",
        )
    if speed < expected.low:
        return "slow", f"Slow, at {ratio:.2f}× the prediction. {_likely_cause(job, prediction, ratio)}"
    return "normal", f"Normal for this setup, at {ratio:.2f}× the prediction."


def _work_left(job: Job, last: Reading | None) -> tuple[float, float]:
    """Token positions still to process, and the share that is done. The log's own total wins."""
    per_step = ((last and last.batch) or job.data.global_batch) * job.data.seq_len
    total = job.data.steps * job.data.positions_per_step
    if last is None:
        return total, 0
    if last.total_steps:
        return max(0, last.total_steps - last.step) * per_step, min(1, last.step / last.total_steps)
    done = last.tokens_done or (last.sequences_done or 0) * job.data.seq_len or last.step * per_step
    return max(0, total - done), min(1, done / total)


def _other_findings(
    job: Job, measurement: Measurement, left_s: float, left_usd: float | None, done: float
) -> list[str]:
    last, budget, findings = measurement.last, job.scenario.budget, []
    if (measurement.stall_share or 0) > 0.05:
        findings.append("Stalls are costly: look at checkpoint writes, evaluation and the data loader.")
    if last and last.gpus and abs(last.gpus / job.cluster.gpus - 1) > 0.05:
        findings.append(
            f"The log is from about {last.gpus:,} GPUs, but the scenario has {job.cluster.gpus:,}."
        )
    if last and last.total_steps and abs(last.total_steps / job.data.steps - 1) > 0.05:
        findings.append(
            f"The log runs to {last.total_steps:,} steps and the scenario to {job.data.steps:,}; the log's is used."
        )
    if job.deadline_s:
        findings.append(
            f"It will {'meet' if left_s <= job.deadline_s else 'miss'} the deadline, counted from now."
        )
    if done < 1 and budget and left_usd is not None:
        whole = left_usd / (1 - done)
        findings.append(
            f"The whole run costs {fmt.usd(whole)}, so the budget will {'last' if whole <= budget else 'not last'}."
        )
    if done < 1 and (allocated_s := job.scenario.duration):
        whole_s = left_s / (1 - done)
        lasts = "last" if whole_s <= allocated_s else "not last"
        findings.append(
            f"The whole run takes {fmt.duration(whole_s)}, so {fmt.duration(allocated_s)} will {lasts}."
        )
    return findings


def progress_of(job: Job, measurement: Measurement) -> Progress:
    planned, prediction = _uncorrected(job, measurement.last.batch if measurement.last else None)
    job, speed = planned.job, measurement.tokens_per_s_per_gpu
    mfu = speed * job.flops_per_token / (job.cluster.training_tflops * TERA)
    verdict, finding = _verdict(job, prediction, speed, mfu)
    positions, done = _work_left(job, measurement.last)
    # The log's stalls include its checkpoints, so the larger of the two losses is taken, not both.
    training_s = positions / speed / job.cluster.gpus
    left_s = max(
        training_s / (1 - (measurement.stall_share or 0)), prediction.time.reliability.calendar_s(training_s)
    )
    gpu_hours = left_s * job.cluster.gpus / HOUR_S
    usd = job.rent_usd(gpu_hours)
    findings = [finding, *_other_findings(job, measurement, left_s, usd, done)]
    factor = float(f"{speed / prediction.speed.tokens_per_s_per_gpu:.4g}")
    return Progress(
        measurement, job, prediction, mfu, verdict, findings, factor, done, left_s, gpu_hours, usd
    )


def correction(job: Job, progress: Progress) -> dict[str, object]:
    """The changes that make the scenario predict what was measured."""
    if progress.verdict == "impossible":
        raise InputError("an impossible speed is not saved")
    batch = progress.job.data.global_batch
    return {"speed_factor": progress.speed_factor} | (
        {} if batch == job.data.global_batch else {"global_batch": batch}
    )

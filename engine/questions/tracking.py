"""A run under way: its steady speed, what it loses to stalls, and whether that is normal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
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
            at for at in self.steps if 1 / STALL_RATIO <= self.seconds[at] / self.tokens[at] / median <= STALL_RATIO
        ]
        return sum(self.seconds[at] for at in near) / sum(self.tokens[at] for at in near)


def measure(job: Job, readings: Iterable[Reading]) -> Measurement | None:
    """The first readings after each start are warm-up for as long as they are slow, and don't count."""
    paces, restarts, count, last, paused_s = _Paces(), 0, 0, None, 0.0
    starts: list[list[tuple[float, int, int]]] = [[]]
    for reading in readings:
        if last and reading.total_steps != last.total_steps:  # what came before was another run, or no run
            paces, restarts, count, last, paused_s, starts = _Paces(), 0, 0, None, 0.0, [[]]
        if last and reading.step < last.step:
            restarts, last = restarts + 1, None
            starts = [*starts[-100:], []]
        steps = reading.step - last.step if last else 1
        tokens = max(1, round((reading.batch or job.data.global_batch) * job.data.seq_len / job.cluster.gpus))
        pace = 1 / reading.tokens_per_s_per_gpu if reading.tokens_per_s_per_gpu else (reading.step_s or 0) / tokens
        if steps and pace > 0:
            if len(starts[-1]) < _MOST_WARM_UP_READINGS:
                starts[-1].append((pace, steps, steps * tokens))
            paces.add(pace, steps, steps * tokens)
            paused_s += reading.pause_s if last else 0
            count, last = count + 1, reading
    if not count:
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
        suspects.append((f"a network of {gbit:g} Gbit/s a GPU (is NCCL on TCP?)", {"network_gbit_per_gpu": gbit}))
    matches = []
    for cause, changes in suspects:
        if (other := plan_changed(job, **pins | changes)) and other.prediction:
            miss = abs(log(other.prediction.speed.tokens_per_s_per_gpu / prediction.speed.tokens_per_s_per_gpu / ratio))
            if miss < abs(log(ratio)) / 3:
                matches.append((miss, cause))
    if matches:
        return f"It would be explained by {fmt.listed(dict.fromkeys(cause for _, cause in sorted(matches)[:2]))}."
    return f"Check the data loader, one slow GPU or node, and {CAUSES[prediction.speed.bottleneck]}."


def _verdict(job: Job, prediction: Prediction, speed: float, mfu: float, *, is_typed: bool) -> tuple[str, str]:
    expected, gpu = prediction.speed, job.cluster.gpu
    ceiling = (gpu.fp8_tflops or 0) / gpu.training_tflops if job.recipe.precision == "fp8" else 1
    ratio = speed / expected.tokens_per_s_per_gpu
    if mfu > ceiling:
        is_total = is_typed and job.cluster.gpus > 1 and expected.low / 2 <= speed / job.cluster.gpus <= expected.high
        cause = "It looks like the whole job's speed, not one GPU's." if is_total else (
            "Set gpus, model, gpu and seq_len to what the run uses."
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


def _is_ramping(job: Job, last: Reading | None) -> bool:
    """The log's batch is below the one that the user gave."""
    return bool(job.scenario.global_batch and last and last.batch and last.batch < job.data.global_batch)


def _work_left(job: Job, last: Reading | None) -> tuple[float, float]:
    """Token positions still to process, and the share that is done. The log's own total wins."""
    per_step = ((last and last.batch) or job.data.global_batch) * job.data.seq_len
    total = job.data.steps * job.data.positions_per_step
    if last is None:
        return total, 0
    if last.total_steps and not _is_ramping(job, last):
        return max(0, last.total_steps - last.step) * per_step, min(1, last.step / last.total_steps)
    done = last.tokens_done or (last.sequences_done or 0) * job.data.seq_len or last.step * per_step
    return max(0, total - done), min(1, done / total)


def _mismatches(job: Job, last: Reading) -> Iterator[str]:
    data = job.data
    if last.gpus and abs(last.gpus / job.cluster.gpus - 1) > 0.05:
        yield f"The log is from about {last.gpus:,} GPUs, but the scenario has {job.cluster.gpus:,}."
    if _is_ramping(job, last):
        yield (
            f"The log's batch of {last.batch:,} is taken to be ramping up to {data.global_batch:,}; if not, "
            "set global_batch."
        )
        return
    if job.scenario.global_batch and last.batch and last.batch != data.global_batch:
        yield f"The log's batch is {last.batch:,} and the scenario's {data.global_batch:,}; the log's is used."
    if last.total_steps and abs(last.total_steps / data.steps - 1) > 0.05:
        yield f"The log runs to {last.total_steps:,} steps and the scenario to {data.steps:,}; the log's is used."


def _outlook(job: Job, left_s: float, done: float) -> Iterator[str]:
    """Whether each limit that was set will last."""
    scenario, whole_s = job.scenario, left_s / (1 - done) if done < 1 else 0
    gpu_hours = whole_s * job.cluster.gpus / HOUR_S
    if job.deadline_s:
        yield f"It will {'meet' if left_s <= job.deadline_s else 'miss'} the deadline, counted from now."
    for name, limit, need, show in (
        ("allocation", scenario.allocation_gpu_hours, gpu_hours, lambda hours: f"{fmt.amount(hours)} GPU-hours"),
        ("budget", scenario.budget, job.rent_usd(gpu_hours), fmt.usd),
        ("duration", scenario.duration, whole_s, fmt.duration),
    ):
        if limit and need:
            yield (
                f"The {name} will {'last' if need <= limit else 'not last'}: "
                f"the whole run takes {show(need)} of {show(limit)}."
            )


def progress_of(job: Job, measurement: Measurement) -> Progress:
    last, speed = measurement.last, measurement.tokens_per_s_per_gpu
    planned, prediction = _uncorrected(job, last.batch if last else None)
    mfu = speed * job.flops_per_token / (job.cluster.training_tflops * TERA)
    verdict, finding = _verdict(planned.job, prediction, speed, mfu, is_typed=last is None)
    positions, done = _work_left(job, last)
    # The log's stalls include its checkpoints, so the larger of the two losses is taken, not both.
    training_s, stalls = positions / speed / job.cluster.gpus, min(measurement.stall_share or 0, 0.999)
    left_s = max(training_s / (1 - stalls), prediction.time.reliability.calendar_s(training_s))
    gpu_hours = left_s * job.cluster.gpus / HOUR_S
    findings = [finding, *(_outlook(job, left_s, done) if verdict != "impossible" else ())]
    findings += _mismatches(job, last) if last else ()
    findings += ["Stalls are costly: look at checkpoint writes, evaluation and the data loader."] * (stalls > 0.05)
    factor, usd = float(f"{speed / prediction.speed.tokens_per_s_per_gpu:.4g}"), job.rent_usd(gpu_hours)
    return Progress(measurement, planned.job, prediction, mfu, verdict, findings, factor, done, left_s, gpu_hours, usd)


def correction(job: Job, progress: Progress) -> dict[str, object]:
    """The changes that make the scenario predict what was measured. A batch that the user gave stays."""
    if progress.verdict == "impossible":
        raise InputError("an impossible speed is not saved")
    batch = progress.job.data.global_batch
    keeps_batch = job.scenario.global_batch or batch == job.data.global_batch
    return {"speed_factor": progress.speed_factor} | ({} if keeps_batch else {"global_batch": batch})

"""From training time to calendar time, with checkpoints, failures and restarts, and on to what to ask for."""

import math
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.speed.throughput import Speed
from llmplan.engine.units import GB, HOUR_S

# Assumed, with no source: what a parallel file system gives each GPU, and in all.
CHECKPOINT_GB_PER_S_PER_GPU = 0.25
CHECKPOINT_GB_PER_S_RANGE = (1, 500)
# The first-order formula reaches zero when failures come as fast as restarts.
LEAST_USEFUL_SHARE = 0.01
# Assumed, with no source: campaigns publish one total. It only divides their overrun, and never changes a request.
EVALUATION_SHARE = 0.05


def daly_interval_s(*, write_s: float, mtbf_s: float) -> float:
    """The time between checkpoints that loses least (Daly 2006; Young's is the leading term)."""
    if write_s >= 2 * mtbf_s:
        return mtbf_s
    x = write_s / (2 * mtbf_s)
    return math.sqrt(2 * write_s * mtbf_s) * (1 + math.sqrt(x) / 3 + x / 9) - write_s


def useful_share(*, interval_s: float, write_s: float, restart_s: float, mtbf_s: float) -> float:
    """A failure costs a restart and half an interval; a checkpoint costs its write (arXiv 2410.21680)."""
    writing_share = write_s / interval_s if write_s else 0  # generation saves its text as it goes
    return max(LEAST_USEFUL_SHARE, (1 - (restart_s + interval_s / 2) / mtbf_s) / (1 + writing_share))


class Reliability(NamedTuple):
    mtbf_s: float
    write_s: float
    interval_s: float
    useful_share: float
    storage_bytes: float
    job_limit_s: float | None
    handover_s: float  # between two jobs of a chain: a checkpoint and a restart
    queue_wait_s: float  # before each job

    def jobs(self, training_s: float) -> int:
        running_s = training_s / self.useful_share
        if self.job_limit_s is None or running_s <= self.job_limit_s:
            return 1
        gained_s = max(self.job_limit_s - self.handover_s, LEAST_USEFUL_SHARE * self.job_limit_s)
        return 1 + math.ceil((running_s - self.job_limit_s) / gained_s)

    def calendar_s(self, training_s: float) -> float:
        """Time in the queue between jobs is not counted."""
        return training_s / self.useful_share + (self.jobs(training_s) - 1) * self.handover_s

    def waits_s(self, training_s: float) -> float:
        return self.jobs(training_s) * self.queue_wait_s

    def steps_within(self, limit_s: float, step_s: float, *, counts_waits: bool = False) -> int:
        low, high = 0, int(limit_s / step_s) + 1
        while high - low > 1:
            middle = (low + high) // 2
            taken_s = self.calendar_s(middle * step_s) + counts_waits * self.waits_s(middle * step_s)
            low, high = (middle, high) if taken_s <= limit_s else (low, middle)
        return low


def checkpoint_gb_per_s(job: Job) -> float:
    slowest, fastest = CHECKPOINT_GB_PER_S_RANGE
    return job.scenario.checkpoint_gb_per_s or min(
        fastest, max(slowest, job.cluster.gpus * CHECKPOINT_GB_PER_S_PER_GPU)
    )


def reliability_of(job: Job, checkpoint_bytes: float) -> Reliability:
    scenario = job.scenario
    write_s = checkpoint_bytes / GB / checkpoint_gb_per_s(job)
    mtbf_s = scenario.gpu_hours_per_failure * HOUR_S / job.cluster.gpus
    interval_s = daly_interval_s(write_s=write_s, mtbf_s=mtbf_s)
    return Reliability(
        mtbf_s,
        write_s,
        interval_s,
        useful_share(interval_s=interval_s, write_s=write_s, restart_s=scenario.restart_time, mtbf_s=mtbf_s),
        checkpoint_bytes * scenario.checkpoints_kept,
        job.job_limit_s,
        write_s + scenario.restart_time,
        job.queue_wait_s,
    )


class Margins(NamedTuple):
    """GPU-hours that a request adds to the prediction, which already has its checkpoints, failures and restarts."""

    slow_end: float
    repeated_work: float  # rollbacks, false starts, idle nodes, and software slower than its benchmarks
    evaluation: float


def margins_of(*, gpu_hours: float, slow_gpu_hours: float, campaign_factor: float) -> Margins:
    """`campaign_factor` times the slow end would have been enough for 80% of published campaigns."""
    overrun = slow_gpu_hours * (campaign_factor - 1)
    evaluation = min(overrun, slow_gpu_hours * EVALUATION_SHARE)
    return Margins(slow_gpu_hours - gpu_hours, overrun - evaluation, evaluation)


class Time(NamedTuple):
    seconds: float
    low: float
    high: float
    training_s: float
    gpu_hours: float
    node_hours: float
    jobs: int
    reliability: Reliability
    margins: Margins
    finish_s: float  # from submitting it to its end, with the waits in the queue
    finish_high_s: float

    @property
    def request_gpu_hours(self) -> float:
        """What to ask for."""
        return self.gpu_hours + sum(self.margins)

    @property
    def request_parts(self) -> dict[str, float]:
        """GPU-hours that add up to the request. The first two are the prediction."""
        training = self.gpu_hours * self.training_s / self.seconds
        return {"training": training, "failures": self.gpu_hours - training, **self.margins._asdict()}


def calendar_time(job: Job, speed: Speed, checkpoint_bytes: float) -> Time:
    reliability, training_s = reliability_of(job, checkpoint_bytes), job.data.steps * speed.step_s
    seconds = reliability.calendar_s(training_s)
    slow_training_s = training_s * (speed.tokens_per_s_per_gpu / speed.low)
    slow_s = reliability.calendar_s(slow_training_s)
    gpu_hours, slow_gpu_hours = (each * job.cluster.gpus / HOUR_S for each in (seconds, slow_s))
    campaign_factor = job.catalog.calibration.overrun.factor
    return Time(
        seconds,
        reliability.calendar_s(training_s * (speed.tokens_per_s_per_gpu / speed.high)),
        slow_s,
        training_s,
        gpu_hours,
        seconds * job.cluster.nodes / HOUR_S,
        reliability.jobs(training_s),
        reliability,
        margins_of(gpu_hours=gpu_hours, slow_gpu_hours=slow_gpu_hours, campaign_factor=campaign_factor),
        seconds + reliability.waits_s(training_s),
        slow_s + reliability.waits_s(slow_training_s),
    )

"""Everything that follows from running a job with one layout."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.calendar import Time, calendar_time
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.peak import Memory
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.site import memory_factor, skipped_runs
from llmplan.engine.speed.throughput import Speed, predict_speed

_MOST_NAMED = 3
_LEAST_NETWORK_CHANGE = 0.02


class Prediction(NamedTuple):
    layout: Layout
    memory: Memory
    speed: Speed
    time: Time
    usd: float | None

    @property
    def is_within_capacity(self) -> bool:
        return self.memory.peak_gib <= self.memory.capacity_gib and not self.memory.refusal

    def _usd_times(self, factor: float) -> float | None:
        return None if self.usd is None else self.usd * factor

    @property
    def usd_low(self) -> float | None:
        return self._usd_times(self.time.low / self.time.seconds)

    @property
    def usd_high(self) -> float | None:
        return self._usd_times(self.time.high / self.time.seconds)

    @property
    def request_usd(self) -> float | None:
        return self._usd_times(self.time.request_gpu_hours / self.time.gpu_hours)


def predict(job: Job, layout: Layout, searcher: Searcher) -> Prediction:
    memory, speed = searcher.memory.estimate(layout), predict_speed(job, layout, searcher.steps(job))
    time = calendar_time(job, speed, memory.checkpoint_bytes)
    return Prediction(layout, memory, speed, time, job.rent_usd(time.gpu_hours))


def site_notes(job: Job, speed: Speed) -> Iterator[str]:
    """Which of the site's own runs corrected a prediction and by how much, and which rows were skipped."""
    if site := speed.site:
        network = math.exp(-site.log_network_ratio)
        cause = f" ({network:.2f}× from the network)" if abs(network - 1) >= _LEAST_NETWORK_CHANGE else ""
        names = fmt.listed(fmt.first_of(list(dict.fromkeys(site.runs)), _MOST_NAMED), "and")
        runs = fmt.counted(len(site.runs), "run") + " of the same work" * speed.has_twin
        yield f"Speed is {speed.factor:.2f}× the built-in model's{cause}, from {runs} measured here: {names}."
    factor, count = memory_factor(job)
    if count:
        yield f"Memory is {factor:.2f}× the built-in model's, from {fmt.counted(count, 'run')} measured here."
    if skipped := skipped_runs(job):
        yield f"In the site's runs, {'; '.join(fmt.first_of(skipped, _MOST_NAMED))}."

"""Everything that follows from running a job with one layout."""

from typing import NamedTuple

from llmplan.engine.calendar import Time, calendar_time
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.peak import Memory
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.throughput import Speed, predict_speed


class Prediction(NamedTuple):
    layout: Layout
    memory: Memory
    speed: Speed
    time: Time
    usd: float | None

    @property
    def is_within_capacity(self) -> bool:
        return self.memory.peak_gib <= self.memory.capacity_gib


def predict(job: Job, layout: Layout, searcher: Searcher) -> Prediction:
    memory, speed = searcher.memory.estimate(layout), predict_speed(job, layout, searcher.steps(job))
    time = calendar_time(job, speed, memory.checkpoint_bytes)
    return Prediction(layout, memory, speed, time, job.rent_usd(time.gpu_hours))

"""The money and the time that an answer must keep to, at the predicted speed or at the slow end."""

import math
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import tokens_within
from llmplan.engine.money.serving import Serving
from llmplan.engine.prediction import Prediction
from llmplan.engine.units import HOUR_S

_ROUNDING = 1 - 1e-12  # keeps a cost that equals the budget on paper within it


class Limits(NamedTuple):
    seconds: float  # this and usd are infinite where there is no limit
    time_key: str  # the key that set the seconds, or budget
    usd: float
    is_safe: bool

    def seconds_of(self, prediction: Prediction) -> float:
        return prediction.time.high if self.is_safe else prediction.time.seconds

    def usd_of(self, work: Prediction | Serving) -> float | None:
        return work.usd_high if self.is_safe else work.usd

    def is_in_time(self, prediction: Prediction) -> bool:
        return self.seconds_of(prediction) <= self.seconds

    def is_affordable(self, prediction: Prediction) -> bool:
        return (self.usd_of(prediction) or 0) <= self.usd

    def less(self, spent: Serving | None) -> "Limits":
        """With what is left of the budget."""
        return self._replace(usd=self.usd - (self.usd_of(spent) or 0)) if spent else self

    def affordable_s(self, job: Job) -> float:
        """How long the budget rents this cluster for."""
        hourly_usd = job.rent_usd(job.cluster.gpus)
        return max(0, self.usd) / hourly_usd * HOUR_S * _ROUNDING if hourly_usd else math.inf

    def tokens_bought(self, job: Job, prediction: Prediction) -> int:
        speed = prediction.speed.low if self.is_safe else prediction.speed.tokens_per_s_per_gpu
        return tokens_within(job, prediction, min(self.seconds, self.affordable_s(job)), speed)


def limits_of(job: Job) -> Limits:
    times = ((job.deadline_s, "deadline"), (job.scenario.duration, "duration"))
    seconds, key = min(((seconds, key) for seconds, key in times if seconds), default=(math.inf, "budget"))
    return Limits(seconds, key, job.scenario.budget or math.inf, job.scenario.safe)

"""The money and the time that an answer must keep to: safely, or only at the predicted speed."""

import math
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.facts.tariffs import Tariff
from llmplan.engine.inputs.budgets import Grant
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.serving import Serving
from llmplan.engine.prediction import Prediction
from llmplan.engine.units import HOUR_S

_ROUNDING = 1 - 1e-12  # keeps a cost that equals the budget on paper within it


class Constraints(NamedTuple):
    seconds: float  # this and budget are infinite where there is no limit
    time_key: str  # the key that set the seconds, or budget
    budget: float
    is_safe: bool  # the slow end must be in time, and what to ask for within the budget
    grant: Tariff | None = None  # what the budget is in, if that is not dollars

    def seconds_of(self, prediction: Prediction) -> float:
        """A deadline counts the waits in the queue, and a rental's duration has none."""
        time = prediction.time
        if self.time_key == "deadline":
            return time.finish_high_s if self.is_safe else time.finish_s
        return time.high if self.is_safe else time.seconds

    def charge_of(self, work: Prediction | Serving) -> float | None:
        """What it takes of the budget. None for dollars, on a GPU that has no price."""
        if isinstance(work, Serving):
            gpu_hours, node_hours = work.gpu_hours, work.node_hours
            margin = work.slow_end_factor
        else:
            gpu_hours, node_hours = work.time.gpu_hours, work.time.node_hours
            margin = work.time.request_gpu_hours / gpu_hours
        charge = gpu_hours * self.grant.per_gpu_hour + node_hours * self.grant.per_node_hour if self.grant else work.usd
        return charge and charge * (margin if self.is_safe else 1)

    def text(self, amount: float | None) -> str:
        return self.grant.text(amount or 0) if self.grant else fmt.usd(amount)

    def is_in_time(self, prediction: Prediction) -> bool:
        return self.seconds_of(prediction) <= self.seconds

    def is_affordable(self, prediction: Prediction) -> bool:
        return (self.charge_of(prediction) or 0) <= self.budget

    def less(self, spent: Serving | None) -> "Constraints":
        """With what is left of the budget."""
        return self._replace(budget=self.budget - (self.charge_of(spent) or 0)) if spent else self

    def affordable_s(self, job: Job) -> float:
        """How long the budget rents this cluster for, once any margin for lost work is set aside."""
        hourly = (tariff := job.budget_tariff) and tariff.of(job.cluster.gpus, job.cluster)
        margin = job.catalog.calibration.overrun.factor if self.is_safe else 1
        return max(0, self.budget) / margin / hourly * HOUR_S * _ROUNDING if hourly else math.inf

    def tokens_bought(self, job: Job, prediction: Prediction) -> int:
        speed, reliability = prediction.speed, prediction.time.reliability
        step_s = speed.step_s * (speed.tokens_per_s_per_gpu / speed.low if self.is_safe else 1)
        steps = reliability.steps_within(min(self.seconds, self.affordable_s(job)), step_s)
        if self.time_key == "deadline" and reliability.queue_wait_s:
            steps = min(steps, reliability.steps_within(self.seconds, step_s, counts_waits=True))
        return int(steps * job.data.tokens_per_step)


def limits_of(job: Job) -> Constraints:
    times = ((job.deadline_s, "deadline"), (job.scenario.duration, "duration"))
    seconds, key = min(((seconds, key) for seconds, key in times if seconds), default=(math.inf, "budget"))
    grant = job.budget_tariff if isinstance(job.scenario.budget, Grant) else None
    return Constraints(seconds, key, job.budget or math.inf, job.scenario.safe, grant)

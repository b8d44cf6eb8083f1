"""An allocation request: each scenario times its repeats, in the unit that the site bills in."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction

UNITS = ("gpu-hours", "node-hours", "site")
USUAL_CONTINGENCY = 0.15


class Item(NamedTuple):
    """Amounts are in the request's unit, for all the repeats."""

    name: str
    plan: Plan
    prediction: Prediction
    training: float
    failures: float  # checkpoints, failures and restarts
    storage_bytes: float

    @property
    def total(self) -> float:
        return self.training + self.failures


class Request(NamedTuple):
    unit: str
    items: list[Item]
    contingency_share: float

    @property
    def subtotal(self) -> float:
        return sum(item.total for item in self.items)

    @property
    def contingency(self) -> float:
        return self.subtotal * self.contingency_share

    @property
    def total(self) -> float:
        return self.subtotal + self.contingency

    @property
    def storage_bytes(self) -> float:
        return sum(item.storage_bytes for item in self.items)


def amount_of(planned: Plan, prediction: Prediction, unit: str) -> float:
    """For one run."""
    site, gpu, time = planned.job.catalog.site, planned.job.cluster.gpu, prediction.time
    if unit != "site":
        return time.gpu_hours if unit == "gpu-hours" else time.node_hours
    if rate := gpu.units_per_gpu_hour or site.units_per_gpu_hour:
        return time.gpu_hours * rate
    if site.units_per_node_hour:
        return time.node_hours * site.units_per_node_hour
    raise InputError(f"the site's catalog gives no units_per_gpu_hour or units_per_node_hour for the {gpu.label}")


def _item(name: str, planned: Plan, unit: str) -> Item:
    if (prediction := planned.prediction) is None:
        raise InputError(f"{name}: {planned.warnings[0]}")
    repeat, time = planned.job.scenario.repeat, prediction.time
    total = repeat * amount_of(planned, prediction, unit)
    training = total * time.training_s / time.seconds
    return Item(name, planned, prediction, training, total - training, repeat * time.reliability.storage_bytes)


def request_for(plans: Sequence[tuple[str, Plan]], *, unit: str | None, contingency: float) -> Request:
    site = plans[0][1].job.catalog.site
    unit = unit or ("site" if site.billing_unit else "gpu-hours")
    return Request(unit, [_item(name, planned, unit) for name, planned in plans], contingency)

"""An allocation request: each scenario or stage times its repeats, in the unit that the site bills in."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.tariffs import tariff_in
from llmplan.engine.inputs.budgets import GPU_HOURS, NODE_HOURS
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction


class Item(NamedTuple):
    """Amounts are in the request's unit, for all the repeats."""

    name: str
    plan: Plan
    prediction: Prediction
    training: float
    failures: float  # checkpoints, failures and restarts
    margins: dict[str, float]  # what published campaigns needed beyond those two
    storage_bytes: float

    @property
    def total(self) -> float:
        return self.training + self.failures


class Request(NamedTuple):
    unit: str
    items: list[Item]
    contingency_share: float | None  # the user's own, which replaces the margins and never adds to them

    @property
    def subtotal(self) -> float:
        return sum(item.total for item in self.items)

    @property
    def margins(self) -> dict[str, float]:
        return {part: sum(item.margins[part] for item in self.items) for part in self.items[0].margins}

    @property
    def contingency(self) -> float:
        if self.contingency_share is None:
            return sum(self.margins.values())
        return self.subtotal * self.contingency_share

    @property
    def total(self) -> float:
        return self.subtotal + self.contingency

    @property
    def data_bytes(self) -> float:
        """The items are taken to draw on one data set, so the largest counts."""
        return max(tokenised_bytes(item.plan.job) for item in self.items)

    @property
    def storage_bytes(self) -> float:
        return self.data_bytes + sum(item.storage_bytes for item in self.items)


def tokenised_bytes(job: Job) -> float:
    """Megatron-LM's indexed data sets keep a token in 2 bytes if the vocabulary is under 65,500, and otherwise in 4."""
    scenario, tokens = job.scenario, float(job.data.tokens)
    if job.data.is_generated and job.objective.trains:  # what is trained on is not kept
        return 0
    if scenario.example_count:
        tokens /= max(1, scenario.epochs)
    return min(tokens, scenario.unique_tokens or tokens) * (2 if job.shape.vocab < 65_500 else 4)


def amount_of(planned: Plan, prediction: Prediction, unit: str) -> float:
    job = planned.job
    name = {"gpu-hours": GPU_HOURS, "node-hours": NODE_HOURS}.get(unit, job.catalog.site.billing_unit)
    return tariff_in(name, job.catalog.site, job.cluster.gpu).of(prediction.time.gpu_hours, job.cluster)


def _item(name: str, planned: Plan, unit: str) -> Item:
    if (prediction := planned.prediction) is None:
        raise InputError(f"{name}: {planned.no_layout}")
    repeat, time = planned.job.scenario.repeat, prediction.time
    total = repeat * amount_of(planned, prediction, unit)
    training = total * time.training_s / time.seconds
    margins = {part: total * gpu_hours / time.gpu_hours for part, gpu_hours in time.margins._asdict().items()}
    return Item(name, planned, prediction, training, total - training, margins, repeat * time.reliability.storage_bytes)


def _agreed(plans: Sequence[tuple[str, Plan]], key: str) -> object:
    """A request has one unit and one contingency, whichever of its items sets them."""
    values = {getattr(planned.job.scenario, key) for _, planned in plans} - {None}
    if len(values) > 1:
        raise InputError("differs between the items, and a request has only one; set it once", key)
    return next(iter(values), None)


def request_for(
    plans: Sequence[tuple[str, Plan]], *, unit: str | None = None, contingency: float | None = None
) -> Request:
    site = plans[0][1].job.catalog.site
    unit = unit or str(_agreed(plans, "report_unit") or ("site" if site.billing_unit else "gpu-hours"))
    share = _agreed(plans, "contingency") if contingency is None else contingency
    items = [_item(name, planned, unit) for name, planned in plans]
    return Request(unit, items, share if isinstance(share, int | float) else None)

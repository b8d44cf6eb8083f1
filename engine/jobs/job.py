"""A scenario resolved against the catalog: everything that the formulas need."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import DEFAULT_GPU, Catalog
from llmplan.engine.facts.hardware import Cluster, Gpu, Partition
from llmplan.engine.facts.market import Market
from llmplan.engine.facts.tariffs import DOLLARS, Tariff, site_tariff, tariff_in
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.budgets import GPU_HOURS, Grant
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data, data_of
from llmplan.engine.jobs.evaluation import with_evaluation
from llmplan.engine.jobs.framework_choice import candidate_frameworks
from llmplan.engine.jobs.legality import check_pins
from llmplan.engine.jobs.media import Media, media_of
from llmplan.engine.jobs.models import active_params_of, model_of, with_size_as_params
from llmplan.engine.jobs.objective import Objective, objective_of
from llmplan.engine.jobs.open_count import on_fewest_for_pins
from llmplan.engine.jobs.partitions import chosen_partition
from llmplan.engine.jobs.passes import phases_of
from llmplan.engine.jobs.recipe import Recipe, recipe_of
from llmplan.engine.jobs.rollout_pins import check_rollout_pins, trainers_pins
from llmplan.engine.jobs.rounds import round_data
from llmplan.engine.jobs.site_defaults import site_keys_for
from llmplan.engine.jobs.workload import Pins, Workload
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model, Shape
from llmplan.engine.units import DAY_S

# For GPUs that the catalog gives no network: what AWS p4d has for each A100.
ASSUMED_NETWORK_GBIT_PER_GPU = 50
_KEYS_OF_ONE_GPU = (
    "tflops",
    "gpu_memory_gb",
    "usd_per_gpu_hour",
    "purchase_usd_per_gpu",
    "measured_tokens_per_s_per_gpu",
    "partition",
)


class Price(NamedTuple):
    usd_per_gpu_hour: float
    seller: str
    date: str


@dataclass(frozen=True)
class Job(Workload):
    data: Data
    media: Media
    scenario: Scenario
    catalog: Catalog
    partition: Partition | None
    deadline_s: float | None
    site_keys: tuple[str, ...] = ()  # those of `scenario` that the site's catalog gave

    @property
    def active_params(self) -> int:
        return active_params_of(self.scenario, self.counts)

    @property
    def price(self) -> Price | None:
        gpu = self.cluster.gpu
        if self.scenario.usd_per_gpu_hour is not None:
            return Price(self.scenario.usd_per_gpu_hour, "your price", "")
        return None if gpu.usd_per_hour is None else Price(gpu.usd_per_hour, gpu.price_seller, gpu.price_date)

    @property
    def market(self) -> Market | None:
        """None where the user or the site has said what it costs them."""
        gpu = self.cluster.gpu.id
        has_own_price = self.scenario.has("usd_per_gpu_hour") or gpu in self.catalog.site_priced
        return None if has_own_price else self.catalog.market_of(gpu)

    def rent_usd(self, gpu_hours: float) -> float | None:
        return None if (price := self.price) is None else gpu_hours * price.usd_per_gpu_hour

    @property
    def budget(self) -> float | None:
        """In the unit of `budget_tariff`."""
        return self.scenario.budget_amount

    @property
    def budget_tariff(self) -> Tariff | None:
        """None for dollars, on a GPU that has no price."""
        if isinstance(grant := self.scenario.budget, Grant):
            return tariff_in(grant.unit, self.catalog.site, self.cluster.gpu)
        return self.price and Tariff(DOLLARS, self.price.usd_per_gpu_hour)

    @property
    def tariff(self) -> Tariff:
        """The one to show: the budget's, the site's, the rent or, with none of these, GPU-hours."""
        of_site = None if self.budget else site_tariff(self.catalog.site, self.cluster.gpu)
        return of_site or self.budget_tariff or Tariff(GPU_HOURS, 1)

    def charge_text(self, gpu_hours: float) -> str:
        return self.tariff.text(self.tariff.of(gpu_hours, self.cluster))

    @property
    def queue_wait_s(self) -> float:
        if self.scenario.queue_wait is not None:
            return self.scenario.queue_wait
        return (self.partition and self.partition.usual_wait_s(self.cluster.nodes)) or 0

    @property
    def job_limit_s(self) -> float | None:
        limits = (self.scenario.job_limit, self.partition and self.partition.limit_s)
        return min((limit for limit in limits if limit), default=None)

    def changed(self, /, **changes: object) -> "Job":
        own = self.scenario.without(*self.site_keys) if self.site_keys else self.scenario
        return resolve(own.changed(**changes), self.catalog)

    def with_pins(self, pins: Mapping[str, Any]) -> "Job":
        """For a search: these are a layout's own, so it leaves the scenario alone and them unchecked."""
        return replace(self, pins=self.pins._replace(**pins))

    def changes_for_gpu(self, gpu_id: str) -> dict[str, object]:
        """To move the work to another GPU type, dropping the keys that described this one."""
        stale = (key for key in _KEYS_OF_ONE_GPU if self.scenario.has(key) and gpu_id != self.cluster.gpu.id)
        return {"gpu": gpu_id, **dict.fromkeys(stale)}

    def on_gpu(self, gpu_id: str, /, **changes: object) -> "Job":
        return self.changed(**self.changes_for_gpu(gpu_id) | changes)

    def resized(self, gpus: int) -> "Job":
        """For scanning GPU counts: quick, as it leaves the scenario alone and the pins unchecked."""
        data = _data(self.scenario, self.objective, self.recipe, self.shape, self.media, gpus)
        return replace(self, cluster=self.cluster._replace(gpus=gpus), data=data)


def _data(scenario: Scenario, objective: Objective, recipe: Recipe, shape: Shape, media: Media, gpus: int) -> Data:
    counts = count_params(shape)
    active = active_params_of(scenario, counts)
    if objective.responses:
        data = round_data(scenario, recipe, objective.responses, active_params=active, gpus=gpus)
    else:
        data = data_of(
            scenario, recipe, shape, image_tokens=media.tokens, is_moe=counts.is_moe, active_params=active, gpus=gpus
        )
    if scenario.micro_batch_tokens:
        data = replace(data, micro_batch_tokens=scenario.micro_batch_tokens)
    return with_evaluation(scenario, data)


def _cluster(scenario: Scenario, gpu: Gpu, partition: Partition | None) -> Cluster:
    if scenario.gpu_memory_gb not in (None, gpu.memory_gb):
        gpu = gpu.model_copy(update={"memory_gb": scenario.gpu_memory_gb, "memory_gib_visible": None})
    return Cluster(
        gpu,
        scenario.gpus,
        scenario.gpus_per_node or (partition.gpus_per_node if partition else gpu.gpus_per_node),
        scenario.network_gbit_per_gpu or gpu.network_gbit_per_gpu or ASSUMED_NETWORK_GBIT_PER_GPU,
        scenario.tflops or gpu.rule_tflops,
        scenario.tflops or gpu.training_tflops,
    )


def _deadline_s(scenario: Scenario, catalog: Catalog) -> float | None:
    deadline, today = scenario.deadline, catalog.today
    if not isinstance(deadline, date):
        return deadline
    # A date that has passed must not keep a saved file from opening; it leaves no time.
    return max(1, (deadline - today).days * DAY_S) if today else None


def resolve(scenario: Scenario, catalog: Catalog) -> Job:
    """Looks up the names, fills in the defaults and checks the pins. Closed-form, so quick."""
    of_site = site_keys_for(scenario, catalog)
    scenario = with_size_as_params(scenario.with_read_values(of_site) if of_site else scenario, catalog)
    try:
        job = _resolved(scenario, catalog)
    except InputError:
        if (roomier := on_fewest_for_pins(scenario)) is None:
            raise
        job = _resolved(roomier, catalog)
    if isinstance(scenario.budget, Grant):
        tariff_in(scenario.budget.unit, catalog.site, job.cluster.gpu)  # so that an unknown unit is refused now
    return replace(job, site_keys=tuple(of_site)) if of_site else job


def _resolved(scenario: Scenario, catalog: Catalog) -> Job:
    """Under the first framework that can run all of the job or, failing that, under the first."""
    model = model_of(scenario, catalog)
    candidates = candidate_frameworks(scenario, catalog, model)
    job = _under(next(candidates), scenario, catalog, model)
    if scenario.framework or not job.limits.in_job(job):
        return job
    for framework in candidates:
        with suppress(InputError):  # the pins may not suit it
            other = _under(framework, scenario, catalog, model)
            if not other.limits.in_job(other):
                return other
    return job


def _under(framework: Framework, scenario: Scenario, catalog: Catalog, model: Model) -> Job:
    partition = chosen_partition(scenario, catalog)
    gpu = catalog.gpu(((partition and partition.gpu) or DEFAULT_GPU) if scenario.gpu is None else scenario.gpu)
    counts = count_params(model.shape)
    recipe = recipe_of(scenario, framework, gpu, model)
    media = media_of(scenario, catalog, model, recipe.framework.vision)
    objective = objective_of(scenario, catalog, model, recipe, media.tokens)
    data = _data(scenario, objective, recipe, model.shape, media, scenario.gpus)
    phases = phases_of(scenario, model.shape, objective, recipe, media, data)
    if objective.responses:
        check_rollout_pins(scenario, phases[0].rules)
    if objective.trains:
        check_pins(trainers_pins(scenario), phases[-1].rules, model.shape.layers, recipe, data)
    return Job(
        model=model,
        counts=counts,
        params=scenario.params or counts.total,
        phases=phases,
        cluster=_cluster(scenario, gpu, partition),
        recipe=recipe,
        data=data,
        objective=objective,
        pins=Pins(*(getattr(scenario, key) for key in Pins._fields)),
        limits=catalog.limits_of(framework),
        constants=catalog.calibration.constants,
        site_runs=catalog.site_runs,
        media=media,
        scenario=scenario,
        catalog=catalog,
        partition=partition,
        deadline_s=_deadline_s(scenario, catalog),
    )

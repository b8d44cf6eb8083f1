"""A scenario resolved against the catalog: everything that the formulas need."""

from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import DEFAULT_GPU, DEFAULT_MODEL, Catalog
from llmplan.engine.facts.hardware import Cluster, Gpu, Partition
from llmplan.engine.formatting import compact
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data, data_of
from llmplan.engine.jobs.partitions import chosen_partition
from llmplan.engine.jobs.recipe import Recipe, recipe_of
from llmplan.engine.layout.layout import SEARCHED_KEYS
from llmplan.engine.layout.legality import check_pins
from llmplan.engine.model.counts import Counts, count_params, flops_per_token, lora_params
from llmplan.engine.model.custom import changed_shape, own_shape, typical_shape
from llmplan.engine.model.shape import Model, Shape
from llmplan.engine.units import DAY_S

# For GPUs that the catalog gives no network: what AWS p4d has for each A100.
ASSUMED_NETWORK_GBIT_PER_GPU = 50
_KEYS_OF_ONE_GPU = (
    "tflops",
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
class Job:
    scenario: Scenario
    catalog: Catalog
    model: Model
    counts: Counts
    adapter_params: int
    cluster: Cluster
    partition: Partition | None
    recipe: Recipe
    data: Data
    deadline_s: float | None

    @property
    def shape(self) -> Shape:
        return self.model.shape

    @property
    def params(self) -> int:
        """A size that the user gave stands as given, though its assumed shape is up to 2% off."""
        return self.scenario.params or self.counts.total

    @property
    def active_params(self) -> int:
        return _active_params(self.scenario, self.counts)

    @property
    def trainable_params(self) -> int:
        return self.adapter_params or self.params

    @property
    def flops_per_token(self) -> float:
        return flops_per_token(self.shape, self.data.seq_len, adapter_params=self.adapter_params)

    @property
    def price(self) -> Price | None:
        gpu = self.cluster.gpu
        if self.scenario.usd_per_gpu_hour is not None:
            return Price(self.scenario.usd_per_gpu_hour, "your price", "")
        return None if gpu.usd_per_hour is None else Price(gpu.usd_per_hour, gpu.price_seller, gpu.price_date)

    def rent_usd(self, gpu_hours: float) -> float | None:
        return None if (price := self.price) is None else gpu_hours * price.usd_per_gpu_hour

    @property
    def job_limit_s(self) -> float | None:
        limits = (self.scenario.job_limit, self.partition and self.partition.limit_s)
        return min((limit for limit in limits if limit), default=None)

    @property
    def physics(self) -> tuple[object, ...]:
        """Jobs that agree on this have the same layouts, memory and step times, whatever their tokens or price."""
        pins = tuple(getattr(self.scenario, key) for key in (*SEARCHED_KEYS, "sequence_parallel"))
        return self.shape, self.cluster, self.recipe, self.data.seq_len, self.data.global_batch, pins

    def changed(self, /, **changes: object) -> "Job":
        return resolve(self.scenario.changed(**changes), self.catalog)

    def changes_for_gpu(self, gpu_id: str) -> dict[str, object]:
        """To move the work to another GPU type, dropping the keys that described this one."""
        stale = (key for key in _KEYS_OF_ONE_GPU if self.scenario.has(key) and gpu_id != self.cluster.gpu.id)
        return {"gpu": gpu_id, **dict.fromkeys(stale)}

    def on_gpu(self, gpu_id: str, /, **changes: object) -> "Job":
        return self.changed(**self.changes_for_gpu(gpu_id) | changes)

    def resized(self, gpus: int) -> "Job":
        """For scanning GPU counts: quick, as it leaves the scenario alone and the pins unchecked."""
        data = _data(self.scenario, self.recipe, self.shape, self.counts, gpus)
        return replace(self, cluster=self.cluster._replace(gpus=gpus), data=data)


def _active_params(scenario: Scenario, counts: Counts) -> int:
    return scenario.params * counts.active // counts.total if scenario.params else counts.active


def _data(scenario: Scenario, recipe: Recipe, shape: Shape, counts: Counts, gpus: int) -> Data:
    active = _active_params(scenario, counts)
    return data_of(
        scenario, recipe, params=counts.total, active_params=active, max_seq_len=shape.max_seq_len, gpus=gpus
    )


def _model(scenario: Scenario, catalog: Catalog) -> Model:
    sizes = {key: getattr(scenario, key) for key in SHAPE_KEYS if scenario.has(key)}
    if scenario.params:
        name = f"{compact(scenario.params)} (typical shape)"
        return Model(id="", name=name, shape=typical_shape(scenario.params, sizes))
    if sizes and scenario.model is None:
        return Model(id="", name="your model", shape=own_shape(sizes))
    model = catalog.model(DEFAULT_MODEL if scenario.model is None else scenario.model)
    if not sizes or (shape := changed_shape(model.shape, sizes)).model_dump() == model.shape.model_dump():
        return model
    return model.model_copy(update={"id": "", "name": f"{model.name} (changed)", "shape": shape})


def _cluster(scenario: Scenario, gpu: Gpu, partition: Partition | None) -> Cluster:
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
    model = _model(scenario, catalog)
    partition = chosen_partition(scenario, catalog)
    gpu = catalog.gpu(((partition and partition.gpu) or DEFAULT_GPU) if scenario.gpu is None else scenario.gpu)
    recipe, counts = recipe_of(scenario, gpu), count_params(model.shape)
    adapters = lora_params(model.shape, rank=recipe.lora_rank, targets=recipe.lora_targets) if recipe.is_lora else 0
    if recipe.is_lora and not adapters:
        raise InputError(f"this model has no {recipe.lora_targets} matrices to adapt", "lora_targets")
    data = _data(scenario, recipe, model.shape, counts, scenario.gpus)
    check_pins(scenario, model.shape, recipe, data)
    cluster = _cluster(scenario, gpu, partition)
    return Job(
        scenario,
        catalog,
        model,
        counts,
        adapters,
        cluster,
        partition,
        recipe,
        data,
        _deadline_s(scenario, catalog),
    )

"""A scenario resolved against the catalog: everything that the formulas need."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import DEFAULT_GPU, Catalog
from llmplan.engine.facts.frameworks import Framework
from llmplan.engine.facts.hardware import Cluster, Gpu, Partition
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data, data_of
from llmplan.engine.jobs.framework_choice import candidate_frameworks
from llmplan.engine.jobs.layout import ROLLOUT_KEYS, SEARCHED_KEYS
from llmplan.engine.jobs.legality import check_pins
from llmplan.engine.jobs.models import active_params_of, model_of, with_size_as_params
from llmplan.engine.jobs.objective import Objective, objective_of
from llmplan.engine.jobs.open_count import on_fewest_for_pins
from llmplan.engine.jobs.partitions import chosen_partition
from llmplan.engine.jobs.passes import phases_of
from llmplan.engine.jobs.phases import Phase
from llmplan.engine.jobs.recipe import Recipe, recipe_of
from llmplan.engine.jobs.rollout_pins import check_rollout_pins, trainers_pins
from llmplan.engine.jobs.rounds import round_data
from llmplan.engine.jobs.targets import target_of
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.counts import Counts, count_params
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
    phases: tuple[Phase, ...]
    cluster: Cluster
    partition: Partition | None
    recipe: Recipe
    data: Data
    deadline_s: float | None
    objective: Objective

    @property
    def shape(self) -> Shape:
        return self.model.shape

    @property
    def params(self) -> int:
        """A size that the user gave stands as given, though its assumed shape is up to 2% off."""
        return self.scenario.params or self.counts.total

    @property
    def active_params(self) -> int:
        return active_params_of(self.scenario, self.counts)

    @property
    def update(self) -> Phase:
        """The phase that trains the policy or, where nothing is trained, the only one."""
        return self.phases[-1]

    @property
    def passes(self) -> tuple[Phase, ...]:
        """The phases that run on the trainer's layout."""
        return tuple(phase for phase in self.phases if phase.name != "generate")

    def seen_by(self, phase: Phase) -> "Job":
        """With that phase's model in the place of the policy."""
        if phase.shape is None:
            return self
        model = self.model.model_copy(update={"shape": phase.shape})
        return replace(self, model=model, counts=count_params(phase.shape), phases=(phase,))

    @property
    def trainable_params(self) -> int:
        """With any prediction layers and tower that are trained."""
        trained = self.update.trained_params
        if self.recipe.is_lora or not self.objective.trains:
            return trained
        return trained - self.counts.total + self.params

    @property
    def flops_per_token(self) -> float:
        """Forward and backward, as MFU counts them: without norms, activations or recomputation."""
        length = self.data.mean_length(micro_batch=1)  # attention over padding is no model work
        flops = sum(phase.flops_per_token(self.recipe.kernels(), length) for phase in self.phases)
        if (responses := self.objective.responses) and not self.objective.trains:
            # Only responses count as tokens there, so each carries its share of reading the prompt.
            flops *= 1 + responses.prompt_tokens / (responses.samples_per_prompt * responses.response_tokens)
        return flops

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
    def work(self) -> tuple[object, ...]:
        """What is done to a sequence, whatever the cluster and the batch."""
        data = self.data
        lengths = data.seq_len, data.mean_example, data.longest_example, data.filling
        return self.phases, self.recipe, self.objective, *lengths

    @property
    def pins(self) -> tuple[object, ...]:
        keys = (*SEARCHED_KEYS, *ROLLOUT_KEYS, "sequence_parallel", "accumulation")
        return tuple(getattr(self.scenario, key) for key in keys)

    @property
    def physics(self) -> tuple[object, ...]:
        """Jobs that agree on this have the same layouts, memory and step times, whatever their tokens or price."""
        return self.cluster, self.data.global_batch, self.data.updates_per_step, self.work, self.pins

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
        data = _data(self.scenario, self.objective, self.recipe, self.shape, self.counts, gpus)
        return replace(self, cluster=self.cluster._replace(gpus=gpus), data=data)


def _data(scenario: Scenario, objective: Objective, recipe: Recipe, shape: Shape, counts: Counts, gpus: int) -> Data:
    active = active_params_of(scenario, counts)
    if objective.responses:
        return round_data(scenario, recipe, objective.responses, active_params=active, gpus=gpus)
    return data_of(scenario, recipe, shape, is_moe=counts.is_sparse, active_params=active, gpus=gpus)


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
    scenario = with_size_as_params(scenario, catalog)
    try:
        return _resolved(scenario, catalog)
    except InputError:
        if (roomier := on_fewest_for_pins(scenario)) is None:
            raise
        return _resolved(roomier, catalog)


def _resolved(scenario: Scenario, catalog: Catalog) -> Job:
    """Under the first framework that can run all of the job or, failing that, under the first."""
    model = model_of(scenario, catalog)
    candidates = candidate_frameworks(scenario, catalog, model)
    job = _under(next(candidates), scenario, catalog, model)
    if scenario.framework or not target_of(job).in_job(job):
        return job
    for framework in candidates:
        with suppress(InputError):  # the pins may not suit it
            other = _under(framework, scenario, catalog, model)
            if not target_of(other).in_job(other):
                return other
    return job


def _under(framework: Framework, scenario: Scenario, catalog: Catalog, model: Model) -> Job:
    partition = chosen_partition(scenario, catalog)
    gpu = catalog.gpu(((partition and partition.gpu) or DEFAULT_GPU) if scenario.gpu is None else scenario.gpu)
    architecture, counts = architecture_of(model.shape), count_params(model.shape)
    recipe = recipe_of(scenario, framework, gpu)
    objective = objective_of(scenario, catalog, model, recipe)
    data = _data(scenario, objective, recipe, model.shape, counts, scenario.gpus)
    phases = phases_of(scenario, architecture, objective, recipe, data)
    if objective.responses:
        check_rollout_pins(scenario, phases[0].rules)
    if objective.trains:
        check_pins(trainers_pins(scenario), phases[-1].rules, model.shape.layers, recipe, data)
    cluster, deadline_s = _cluster(scenario, gpu, partition), _deadline_s(scenario, catalog)
    return Job(scenario, catalog, model, counts, phases, cluster, partition, recipe, data, deadline_s, objective)

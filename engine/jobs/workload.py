"""All that a layout search may read of a job. Jobs with equal workloads can share a search, whatever else differs."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from llmplan.engine.facts.constants import Constants
from llmplan.engine.facts.hardware import Cluster
from llmplan.engine.facts.site_runs import SiteRuns
from llmplan.engine.jobs.batch import Batch
from llmplan.engine.jobs.objective import Objective
from llmplan.engine.jobs.phases import Phase
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.counts import Counts, count_params
from llmplan.engine.model.shape import Model, Shape

if TYPE_CHECKING:
    from llmplan.engine.jobs.limits import Limits


class Pins(NamedTuple):
    """The layout keys that were set. The rest are None, and are searched."""

    tp: int | None
    pp: int | None
    cp: int | None
    ep: int | None
    vpp: int | None
    zero: int | None
    shard_size: int | None
    micro_batch: int | None
    recompute: str | None
    rollout_gpus: int | None
    rollout_tp: int | None
    sequence_parallel: bool | None
    accumulation: int | None

    def has(self, *keys: str) -> bool:
        return any(getattr(self, key) is not None for key in keys)


@dataclass(frozen=True)
class Workload:
    model: Model
    counts: Counts
    params: int  # a size that the user gave stands as given, though its assumed shape is up to 2% off
    phases: tuple[Phase, ...]
    cluster: Cluster
    recipe: Recipe
    data: Batch
    objective: Objective
    pins: Pins
    limits: "Limits"
    constants: Constants
    site_runs: SiteRuns

    @property
    def shape(self) -> Shape:
        return self.model.shape

    @property
    def update(self) -> Phase:
        """The phase that trains the policy or, where nothing is trained, the only one."""
        return self.phases[-1]

    @property
    def passes(self) -> tuple[Phase, ...]:
        """The phases that run on the trainer's layout."""
        return tuple(phase for phase in self.phases if phase.name != "generate")

    @property
    def updates_per_round(self) -> int:
        """Optimizer steps in one of the plan's steps."""
        return round(self.data.updates_per_step * self.objective.update_epochs)

    def seen_by(self, phase: Phase) -> Self:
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
        phases = (phase for phase in self.phases if phase.name != "evaluate")
        flops = sum(phase.flops_per_token(self.recipe.kernels(), length) for phase in phases)
        if (responses := self.objective.responses) and not self.objective.trains:
            # Only responses count as tokens there, so each carries its share of reading the prompt.
            flops *= 1 + responses.prompt_tokens / (responses.samples_per_prompt * responses.response_tokens)
        return flops

    @cached_property
    def workload(self) -> "Workload":
        """Of a job: this part alone, which can be hashed."""
        batch = Batch(**{each.name: getattr(self.data, each.name) for each in fields(Batch)})
        values = {each.name: getattr(self, each.name) for each in fields(Workload) if each.name != "data"}
        return Workload(data=batch, **values)

    def on_cluster_of(self, other: "Workload") -> "Workload":
        """With the other's cluster and batch size, to tell whether the two differ in anything else."""
        ours, theirs = self.workload.data, other.data
        sizes = ("global_batch", "updates_per_step", "eval_every")
        batch = replace(ours, **{name: getattr(theirs, name) for name in sizes})
        return replace(self.workload, cluster=other.cluster, data=batch)

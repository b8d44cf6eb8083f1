"""How a step's phases add up, or overlap."""

from typing import NamedTuple

from llmplan.engine.jobs.phases import PHASES
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import FP32_BYTES, stored_bytes

OVERLAP_RESIDUE = 0.1  # of the shorter side, which shows when one round's spread meets the other's; no source
_OPTIMIZER_BYTES = 2 * FP32_BYTES  # AdamW's


class Timeline(NamedTuple):
    """The seconds of one step's phases."""

    generate: float
    score: float
    update: float
    sync: float  # handing over the weights, and the GPUs where they are shared
    evaluate: float  # a step's share of it
    is_split: bool  # into GPUs that generate and GPUs that train
    overlaps: bool

    @property
    def training_s(self) -> float:
        return self.score + self.update

    @property
    def shown_shares(self) -> tuple[float, float]:
        """Of generating and of training: how much of each adds to the step."""
        if not self.overlaps:
            return 1, 1
        return (1, OVERLAP_RESIDUE) if self.generate > self.training_s else (OVERLAP_RESIDUE, 1)

    @property
    def step_s(self) -> float:
        of_generating, of_training = self.shown_shares
        return of_generating * self.generate + of_training * self.training_s + self.sync + self.evaluate

    @property
    def phases_s(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in PHASES}

    def stretched_to(self, step_s: float) -> "Timeline":
        scale = step_s / self.step_s
        generate, score, update, sync, evaluate = (scale * seconds for seconds in self.phases_s.values())
        return Timeline(generate, score, update, sync, evaluate, self.is_split, self.overlaps)


def _offloading_s(job: Workload, rollout_offload: str) -> float:
    """Down and up again, if the states are sharded over all the GPUs."""
    recipe = job.recipe
    if rollout_offload == "none" or recipe.offload == "all":
        return 0
    state_bytes: float = _OPTIMIZER_BYTES * job.trainable_params if recipe.offload == "none" else 0
    if rollout_offload == "all":
        state_bytes += job.params * (stored_bytes(recipe.base, recipe.value_bytes) if recipe.is_lora else FP32_BYTES)
    return 2 * state_bytes / job.cluster.gpus / job.cluster.gpu.host_bytes_per_s


def sync_s(job: Workload, *, is_split: bool) -> float:
    """An engine that stays awake beside its trainer has no phases to switch, and may share its weights."""
    responses, traits, constants = job.objective.responses, job.recipe.framework.post_training, job.constants
    if not responses or not responses.has_engine or not job.objective.trains:
        return 0
    if traits.engine_shares_weights and not is_split:
        return 0
    billions = job.counts.total / 1e9
    seconds = constants.sync_s_per_billion * billions
    if job.recipe.is_lora and traits.gathers_base_to_sync:
        seconds += constants.gather_sync_s_per_billion * billions
    if is_split:
        return seconds
    switch_s = constants.switch_s if responses.rollout_sleeps else 0
    return seconds + switch_s + _offloading_s(job, responses.rollout_offload)

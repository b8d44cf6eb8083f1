"""Weights, gradients and optimizer state: bytes for each parameter, and what a GPU holds of them."""

from importlib import import_module
from typing import NamedTuple

from llmplan.engine.jobs.recipe import HALF_BYTES, Recipe
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import FP32_BYTES
from llmplan.engine.sharding.zero import Backend
from llmplan.engine.step.stages import Params

# Tensors as large as the weights that each optimizer keeps. Adafactor keeps only row and column sums.
_MOMENTS = {"adamw": 2, "adamw-8bit": 2, "paged-adamw-8bit": 2, "sgd": 1, "muon": 1, "adafactor": 0.002}


class BytesPerParam(NamedTuple):
    """The bytes that one trained parameter takes."""

    backend: Backend
    weight: float
    gradient: float
    optimizer: float  # with the FP32 master weight, where that is separate
    paged: float  # the part of that which the driver moves to host RAM when the card is full


def _trained_bytes_beside_adapters(job: Workload, backend: Backend) -> float:
    """peft keeps adapters in FP32, and a trained copy of the embeddings in its original's type. This is their mean."""
    recipe = job.recipe
    are_copies_fp32 = recipe.framework.states.upcasts_trained or recipe.base == "fp32" or not backend.autocasts
    if are_copies_fp32 or not (copied := job.update.copied_params):
        return FP32_BYTES
    return FP32_BYTES - (FP32_BYTES - recipe.value_bytes) * copied / job.update.trained_params


def bytes_per_param(job: Workload, backend_name: str) -> BytesPerParam:
    recipe = job.recipe
    backend: Backend = import_module(f"{__package__}.{backend_name}").BACKEND
    weight = gradient = moment = _trained_bytes_beside_adapters(job, backend) if recipe.is_lora else FP32_BYTES
    master = 0
    if recipe.precision == "pure-bf16" and not recipe.is_lora:
        weight = gradient = moment = HALF_BYTES
    elif recipe.is_mixed and backend.has_master_weights:
        weight, master = HALF_BYTES, FP32_BYTES
        gradient = backend.mixed_gradient_bytes
    moments = _MOMENTS[recipe.optimizer] * (1 if recipe.optimizer.endswith("8bit") else moment)
    if recipe.optimizer == "muon" and not recipe.is_lora:  # the embeddings stay with AdamW
        moments += moment * job.counts.ends / job.counts.total
    return BytesPerParam(backend, weight, gradient, master + moments, moments if "paged" in recipe.optimizer else 0)


class GpuShare(NamedTuple):
    """One GPU's share of its stage. A `_shard` is what is left of it under ZeRO."""

    params: float
    trained: float
    trained_shard: float
    frozen_bytes: float
    frozen_shard_bytes: float

    def owned(self, zero: int) -> float:
        """The parameters that this GPU updates."""
        return self.trained_shard if zero else self.trained


def gpu_share(dense: Params, routed: Params, *, tp: int, expert_gpus: int, shards: int, expert_shards: int) -> GpuShare:
    """`expert_gpus` share one copy of the experts, as `tp` GPUs do of the rest."""
    dense_gpus, routed_gpus = tp * shards, expert_gpus * expert_shards
    return GpuShare(
        dense.total / tp + routed.total / expert_gpus,
        dense.trained / tp + routed.trained / expert_gpus,
        dense.trained / dense_gpus + routed.trained / routed_gpus,
        dense.frozen_bytes / tp + routed.frozen_bytes / expert_gpus,
        dense.frozen_bytes / dense_gpus + routed.frozen_bytes / routed_gpus,
    )


class States(NamedTuple):
    """Each field is in bytes."""

    weights: float
    gradients: float
    optimizer: float


def owned_states(share: GpuShare, per_param: BytesPerParam, zero: int) -> States:
    """ZeRO-1 shards the optimizer, 2 the gradients too, and 3 the weights (Rajbhandari et al. 2020)."""
    if zero >= per_param.backend.weights_shard_from:
        weights = per_param.weight * share.trained_shard + share.frozen_shard_bytes
    else:
        weights = per_param.weight * share.trained + share.frozen_bytes
    gradients = per_param.gradient * (share.trained_shard if zero >= 2 else share.trained)
    return States(weights, gradients, per_param.optimizer * share.owned(zero))


def resident_states(recipe: Recipe, share: GpuShare, per_param: BytesPerParam, zero: int) -> States:
    """What stays on the card. Offloading the optimizer takes sharded gradients along with it."""
    weights, gradients, optimizer = owned_states(share, per_param, zero)
    if recipe.offload == "none":
        return States(weights, gradients, optimizer - per_param.paged * share.owned(zero))
    return States(0 if recipe.offload == "all" else weights, 0 if zero >= 2 else gradients, 0)


def resting_states(states: States, per_param: BytesPerParam) -> States:
    """What stays on the card between steps."""
    return states._replace(gradients=0) if per_param.backend.frees_gradients else states

"""Weights, gradients and optimizer state: bytes for each parameter, and what a GPU holds of them."""

from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.layout.layout import Layout
from llmplan.engine.layout.stages import Stage

# Four bits, an 8-bit scale for each 64 weights, and an FP32 scale for each 256 of those.
QLORA_BYTES = (4 + 8 / 64 + 32 / (64 * 256)) / 8
# Tensors as large as the weights that each optimizer keeps. Adafactor keeps only row and column sums.
_MOMENTS = {"adamw": 2, "sgd": 1, "muon": 1, "adafactor": 0.002}
_BYTES_8BIT_ADAM = 2


class StateBytes(NamedTuple):
    """For each parameter."""

    style: str
    weight: float
    gradient: float
    optimizer: float  # with the FP32 master weight, where that is separate
    frozen_block: float
    frozen_outer: float
    weights_shard_from: int  # the ZeRO stage


def state_bytes(job: Job, zero: int) -> StateBytes:
    recipe, style = job.recipe, job.recipe.state_style(zero)
    master, moment = 0, 4
    if recipe.precision == "pure-bf16" and not recipe.is_lora:  # peft keeps adapters in FP32
        weight = gradient = moment = 2
    elif style == "torch" or not recipe.is_mixed:
        weight = gradient = 4
    else:
        weight, gradient, master = 2, 4 if style == "megatron" else 2, 4
    moments = _BYTES_8BIT_ADAM if recipe.optimizer == "adamw-8bit" else _MOMENTS[recipe.optimizer] * moment
    if recipe.optimizer == "muon" and not recipe.is_lora:  # the embeddings stay with AdamW
        moments += moment * (job.counts.embedding + job.counts.output) / job.counts.total
    frozen = recipe.value_bytes * recipe.is_lora
    block = QLORA_BYTES if recipe.method == "qlora" else frozen
    # FSDP shards the weights at every stage; what it calls ZeRO-2 keeps a gathered copy through the step.
    return StateBytes(style, weight, gradient, master + moments, block, frozen, 2 if style == "torch" else 3)


class Held(NamedTuple):
    """A GPU's share of its stage, before ZeRO and after."""

    params: float
    trained: float
    trained_shard: float
    weight_bytes: float
    weight_shard_bytes: float


def held_by_gpu(job: Job, layout: Layout, stage: Stage, each: StateBytes) -> Held:
    blocks, outer, shards = stage.block_params / layout.tp, stage.outer_params / layout.tp, layout.shard_size
    routed = routed_shard = 0.0
    if stage.routed_params:
        routed = stage.routed_params / (layout.ep * layout.expert_tp)
        routed_shard = routed / min(shards, layout.expert_replicas)
    params = blocks + outer + routed
    if not job.adapter_params:
        shard = (blocks + outer) / shards + routed_shard
        return Held(params, params, shard, params * each.weight, shard * each.weight)
    adapters = job.adapter_params * stage.layers / job.shape.layers / layout.tp
    dense_bytes = blocks * each.frozen_block + outer * each.frozen_outer + adapters * each.weight
    return Held(
        params,
        adapters,
        adapters / shards,
        dense_bytes + routed * each.frozen_block,
        dense_bytes / shards + routed_shard * each.frozen_block,
    )


def state_sizes(held: Held, each: StateBytes, zero: int) -> tuple[float, float, float]:
    """Bytes of weights, gradients and optimizer state that a GPU owns (Rajbhandari et al. 2020)."""
    return (
        held.weight_shard_bytes if zero >= each.weights_shard_from else held.weight_bytes,
        each.gradient * (held.trained_shard if zero >= 2 else held.trained),
        each.optimizer * (held.trained_shard if zero >= 1 else held.trained),
    )


def left_on_gpu(recipe: Recipe, sizes: tuple[float, float, float], zero: int) -> tuple[float, float, float]:
    """Offloading the optimizer takes sharded gradients along with it."""
    if recipe.offload == "none":
        return sizes
    weights, gradients, _ = sizes
    return (0 if recipe.offload == "all" else weights), (0 if zero >= 2 else gradients), 0


def checkpoint_bytes(job: Job, zero: int) -> float:
    """Trained weights and their optimizer state; a frozen base is not saved again."""
    each = state_bytes(job, zero)
    return job.trainable_params * (each.weight + each.optimizer)

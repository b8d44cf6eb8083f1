"""Working space: gathered weights, gradient buckets, messages, and the runtime itself."""

from collections.abc import Mapping

from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.operations.setting import FP32_BYTES
from llmplan.engine.step.stages import Stage
from llmplan.engine.step.states import BytesPerParam, GpuShare
from llmplan.engine.units import GIB

# DeepSpeed's defaults: reduce_bucket_size, and stage3_max_live_parameters.
DEEPSPEED_BUCKET_PARAMS = 5e8
DEEPSPEED_LIVE_PARAMS = 1e9
# Assumed, with no source: the CUDA context with its libraries, and NCCL's buffers for one group.
CONTEXT_BYTES = 0.5 * GIB
COMMUNICATOR_BYTES = 0.25 * GIB
_LARGEST_MATRIX_SHARE = 1 / 3  # of a layer


def _largest_layer(layout: Layout, stage: Stage, value_bytes: int) -> tuple[float, float, float]:
    """On one GPU: its parameters, those that are trained, and its bytes in use."""
    (dense, routed), expert_gpus = stage.largest_layer, layout.ep * layout.expert_tp
    return (
        dense.total / layout.tp + routed.total / expert_gpus,
        dense.trained / layout.tp + routed.trained / expert_gpus,
        dense.in_use_bytes(value_bytes) / layout.tp + routed.in_use_bytes(value_bytes) / expert_gpus,
    )


def _deepspeed_bytes(job: Job, layout: Layout, stage: Stage, share: GpuShare, per_param: BytesPerParam) -> float:
    total = 0.0
    if layout.zero == 3 and (layout.shard_size > 1 or job.recipe.offload == "all"):
        largest_end = stage.ends.total / layout.tp / 2
        total += job.recipe.value_bytes * min(share.params, DEEPSPEED_LIVE_PARAMS + largest_end)
    if layout.zero >= 1:  # one bucket fills while another is sent
        total += per_param.gradient * min(share.trained, 2 * DEEPSPEED_BUCKET_PARAMS)
    return total


def _fsdp_bytes(job: Job, layout: Layout, stage: Stage, share: GpuShare, per_param: BytesPerParam) -> float:
    recipe, value_bytes = job.recipe, job.recipe.value_bytes
    _, layer_trained, layer_bytes = _largest_layer(layout, stage, value_bytes)
    is_gathered = layout.shard_size > 1 or recipe.offload == "all"
    total = 0.0
    if is_gathered or recipe.is_mixed:
        if layout.pp > 1 or layout.zero == 2:  # a pipeline can't afford to gather again for each micro-batch
            total += value_bytes * share.trained + share.frozen_bytes
        else:  # the ends, this layer and the next
            total += stage.ends.in_use_bytes(value_bytes) / layout.tp + 2 * layer_bytes
    if layout.pp > 1:
        total += per_param.gradient * (share.trained - share.trained_shard)
    if is_gathered:  # a layer's gradients, and their copy for scattering
        total += (value_bytes + per_param.gradient) * layer_trained
    return total


def _replicated_bytes(job: Job, layout: Layout, stage: Stage, share: GpuShare, per_param: BytesPerParam) -> float:
    if per_param.style != "megatron":  # DDP's buckets copy every gradient
        return per_param.gradient * share.trained if layout.replicas > 1 and per_param.style == "torch" else 0
    # A 16-bit gradient for each shape of matrix, before it joins the FP32 one.
    output = job.shape.embedding_weights if stage.is_last and stage.ends.trained else 0
    return job.recipe.value_bytes * (stage.largest_layer.dense.trained + output) / layout.tp


def weight_buffer_bytes(job: Job, layout: Layout, stage: Stage, share: GpuShare, per_param: BytesPerParam) -> float:
    if per_param.style == "deepspeed":
        total = _deepspeed_bytes(job, layout, stage, share, per_param)
    elif layout.zero >= per_param.weights_shard_from:
        total = _fsdp_bytes(job, layout, stage, share, per_param)
    else:
        total = _replicated_bytes(job, layout, stage, share, per_param)
    if job.recipe.method == "qlora":  # one matrix is unpacked for use
        layer_params, _, _ = _largest_layer(layout, stage, job.recipe.value_bytes)
        total += job.recipe.value_bytes * layer_params * _LARGEST_MATRIX_SHARE
    return total


def unsynced_gradient_bytes(job: Job, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> float:
    """FSDP keeps whole gradients, in place of their shards, until a step's last micro-batch."""
    recipe = job.recipe
    is_sharded = per_param.style == "torch" and layout.zero >= 2 and layout.shard_size > 1 and layout.pp == 1
    if not is_sharded or layout.accumulation == 1 or recipe.sync_each_batch:
        return 0
    return (FP32_BYTES if recipe.framework.accumulates_in_fp32 else recipe.value_bytes) * share.trained


def message_bytes_per_token(job: Job, layout: Layout, largest: Mapping[str, float]) -> float:
    """One message going and one coming on each axis. A ring has two of each in hand."""
    one_way = largest.get("tp", 0)
    if layout.pp > 1:
        one_way += job.shape.stream_copies * job.shape.hidden * job.recipe.value_bytes / layout.tp
    if layout.cp > 1:
        one_way += 2 * largest.get("cp", 0)
    if layout.ep > 1:
        one_way += largest.get("ep", 0)
    return 2 * one_way


def runtime_bytes(layout: Layout) -> float:
    groups = 5 - (layout.tp, layout.pp, layout.cp, layout.ep, layout.dp).count(1)
    return CONTEXT_BYTES + groups * COMMUNICATOR_BYTES

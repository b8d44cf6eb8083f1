"""Working space: gathered weights, gradient buckets, messages, and the runtime itself.

Each back end in engine/sharding cites the source of its own buffers.
"""

from collections.abc import Mapping

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.operations.setting import FP32_BYTES, is_quantised
from llmplan.engine.sharding.states import BytesPerParam, GpuShare
from llmplan.engine.sharding.zero import largest_layer
from llmplan.engine.step.stages import PipelineStage
from llmplan.engine.units import GIB

# Assumed, with no source: the CUDA context with its libraries, and NCCL's buffers for one group.
CONTEXT_BYTES = 0.5 * GIB
COMMUNICATOR_BYTES = 0.25 * GIB
_LARGEST_MATRIX_SHARE = 1 / 3  # of a layer


def weight_buffer_bytes(
    job: Workload, layout: Layout, stage: PipelineStage, share: GpuShare, per_param: BytesPerParam
) -> float:
    total = per_param.backend.buffer_bytes(job, layout, stage, share, per_param)
    if job.recipe.is_lora and is_quantised(job.recipe.base):  # one matrix is unpacked for use
        layer_params, _, _ = largest_layer(layout, stage, job.recipe.value_bytes)
        total += job.recipe.value_bytes * layer_params * _LARGEST_MATRIX_SHARE
    return total


def unsynced_gradient_bytes(job: Workload, layout: Layout, share: GpuShare, per_param: BytesPerParam) -> float:
    """FSDP keeps whole gradients, in place of their shards, until a step's last micro-batch."""
    recipe = job.recipe
    is_sharded = per_param.backend.can_defer_sync and layout.shard_size > 1 and layout.pp == 1
    if not is_sharded or layout.accumulation == 1 or recipe.sync_each_batch:
        return 0
    return (FP32_BYTES if recipe.framework.states.accumulates_in_fp32 else recipe.value_bytes) * share.trained


def message_bytes_per_token(job: Workload, layout: Layout, largest: Mapping[str, float]) -> float:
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

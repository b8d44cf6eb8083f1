"""Time spent on the model's states: data-parallel traffic, the optimizer and offload."""

from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.layout import Layout
from llmplan.engine.layout.stages import Stage
from llmplan.engine.memory.states import Held, StateBytes
from llmplan.engine.speed.collectives import Fabric
from llmplan.engine.speed.layers import smooth_max
from llmplan.engine.units import GB

# Host-to-GPU copy rates, from Azure's health checks: PCIe 3, 4 and 5.
_HOST_GB_S = {"volta": 10, "turing": 10, "ampere": 21, "ada": 21, "hopper": 48, "blackwell": 48}
_OTHER_HOST_GB_S = 21
# What one node's CPUs step in a second. Assumed, with no source.
CPU_OPTIMIZER_PARAMS_PER_S = 2e9
_MUON_FLOPS_PER_PARAM_PER_WIDTH = 30  # five Newton-Schulz steps of three products


def _group_s(fabric: Fabric, layout: Layout, replicas: int, stride: int, calls: int, weight_bytes: float,
             gradient_bytes: float) -> tuple[float, float, float]:  # fmt: skip
    """To gather the weights, to scatter the gradients, and to all-reduce among a hybrid's replicas."""
    shards = min(layout.shard_size, replicas) if layout.zero else replicas
    route = fabric.route(shards, stride)
    across = fabric.route(replicas // shards, stride * shards)
    return (
        calls * route.all_gather_s(weight_bytes / calls),
        calls * route.all_gather_s(gradient_bytes / calls),
        2 * calls * across.all_gather_s(gradient_bytes / shards / calls),
    )


def _behind(traffic_s: float, compute_s: float, residual: float) -> float:
    """What shows of traffic that runs behind computation. Even hidden, it takes cores and bandwidth."""
    return max(0.0, smooth_max(traffic_s, compute_s) - compute_s) + residual * min(traffic_s, compute_s)


def data_parallel_s(
    job: Job, fabric: Fabric, layout: Layout, stage: Stage, held: Held, each: StateBytes, micro_batch_s: float
) -> float:
    if layout.replicas == 1 and layout.tp == 1:
        return 0
    recipe, zero, calls = job.recipe, layout.zero, max(1, stage.layers)
    trained_share = held.trained / held.params if held.params else 0
    gathered = (each.frozen_block or recipe.value_bytes) if zero >= each.weights_shard_from else 2 * trained_share
    reduced = each.gradient * trained_share
    dense = (stage.block_params + stage.outer_params) / layout.tp
    gather_s, scatter_s, hybrid_s = _group_s(
        fabric, layout, layout.replicas, layout.tp, calls, dense * gathered, dense * reduced
    )
    if stage.routed_params:
        routed, stride = held.params - dense, layout.ep * layout.expert_tp
        more = _group_s(fabric, layout, layout.expert_replicas, stride, calls, routed * gathered, routed * reduced)
        gather_s, scatter_s, hybrid_s = gather_s + more[0], scatter_s + more[1], hybrid_s + more[2]
    residual = job.catalog.calibration.constants.overlap_residue
    if zero >= 2 and layout.pp == 1:  # sharded gradients are scattered after every micro-batch
        gathers = 2 if zero == 3 else each.style == "torch"
        once_s = hybrid_s + (0 if gathers else gather_s)
        return layout.accumulation * _behind(gathers * gather_s + scatter_s, micro_batch_s, residual) + once_s
    once_s = scatter_s + (gather_s if zero else scatter_s) + hybrid_s
    if not recipe.framework.overlaps_gradients:
        return once_s
    # It hides behind the last backward pass, and later stages finish while the first is still going back.
    return _behind(once_s, micro_batch_s * (2 / 3 if layout.pp == 1 else min(layout.pp, layout.accumulation)), residual)


def optimizer_s(job: Job, layout: Layout, held: Held, each: StateBytes, flops_per_s: float) -> float:
    """Clipping and the update read and write every state."""
    if job.recipe.offload != "none":
        return 0
    owned = held.trained_shard if layout.zero else held.trained
    moved = owned * (each.weight + each.gradient + each.optimizer) * job.catalog.calibration.constants.optimizer_passes
    seconds = moved / (job.cluster.gpu.memory_bandwidth_gb_s * GB)
    if job.recipe.optimizer == "muon":
        width = job.recipe.lora_rank if job.recipe.is_lora else job.shape.hidden
        seconds += owned * _MUON_FLOPS_PER_PARAM_PER_WIDTH * width / flops_per_s
    return seconds


def offload_s(job: Job, layout: Layout, held: Held) -> float:
    """Gradients go down, the CPUs step, and weights come up. None of it is taken to overlap."""
    if job.recipe.offload == "none":
        return 0
    owned = held.trained_shard if layout.zero else held.trained
    moved = job.recipe.value_bytes * owned * (1 + (layout.accumulation if layout.zero >= 2 else 1))
    if job.recipe.offload == "all":
        moved += 2 * layout.accumulation * held.weight_shard_bytes
    host_gb_s = _HOST_GB_S.get(job.cluster.gpu.architecture, _OTHER_HOST_GB_S)
    gpus_on_node = min(layout.tp * layout.pp * layout.replicas, job.cluster.gpus_per_node)
    return moved / (host_gb_s * GB) + owned * gpus_on_node / CPU_OPTIMIZER_PARAMS_PER_S

"""Working space: gathered weights, gradient buckets, messages, and the runtime itself."""

from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.layout import Layout
from llmplan.engine.layout.stages import Stage
from llmplan.engine.memory.states import Held, StateBytes
from llmplan.engine.units import GIB

# DeepSpeed's defaults: reduce_bucket_size, and stage3_max_live_parameters.
DEEPSPEED_BUCKET_PARAMS = 5e8
DEEPSPEED_LIVE_PARAMS = 1e9
# Assumed, with no source: the CUDA context with its libraries, and NCCL's buffers for one group.
CONTEXT_BYTES = 0.5 * GIB
COMMUNICATOR_BYTES = 0.25 * GIB


def _largest_layer_params(job: Job, layout: Layout, stage: Stage) -> float:
    counts = job.counts
    dense = counts.dense_layer / layout.tp if stage.dense_layers else 0
    if not stage.expert_layers:
        return dense
    return max(dense, counts.expert_layer / layout.tp + counts.routed_experts / (layout.ep * layout.expert_tp))


def weight_buffer_bytes(job: Job, layout: Layout, stage: Stage, held: Held, each: StateBytes) -> float:
    recipe, zero, size = job.recipe, layout.zero, job.recipe.value_bytes
    layer, outer = _largest_layer_params(job, layout, stage), stage.outer_params / layout.tp
    stored = each.frozen_block or size
    total = size * layer / 3 if recipe.method == "qlora" else 0  # one matrix, unpacked for use
    is_gathered = layout.shard_size > 1 or recipe.offload == "all"
    if each.style == "deepspeed":
        if zero == 3 and is_gathered:
            total += size * min(held.params, DEEPSPEED_LIVE_PARAMS + outer / 2)
        if zero >= 1:  # one bucket fills while another is sent
            total += each.gradient * min(held.trained, 2 * DEEPSPEED_BUCKET_PARAMS)
    elif zero >= each.weights_shard_from:
        if layout.pp > 1 or zero == 2:  # a pipeline can't afford to gather again for each micro-batch
            total += (stored * (held.params - outer) + size * outer) * (is_gathered or recipe.is_mixed)
            total += each.gradient * (held.trained - held.trained_shard) * (layout.pp > 1)
        elif is_gathered or recipe.is_mixed:  # the ends, this layer and the next
            total += size * outer + 2 * stored * layer
        total += (size + each.gradient) * min(layer, held.trained) * is_gathered
    elif each.style == "torch":
        total += each.gradient * held.trained * (layout.replicas > 1)  # DDP's buckets copy every gradient
    elif not recipe.is_lora:  # a 16-bit gradient for each shape of matrix, before it joins the FP32 one
        dense_layer = min(layer, job.counts.dense_layer / layout.tp)
        total += size * (dense_layer + stage.is_last * job.shape.embedding_weights / layout.tp)
    return total


def message_bytes_per_token(job: Job, layout: Layout) -> float:
    """One message going and one coming, for each kind of traffic in activations."""
    shape = job.shape
    width: float = shape.hidden * ((layout.tp > 1) + (layout.pp > 1) / layout.tp)
    if layout.cp > 1:
        width += 2 * (shape.key_width + shape.value_width) / layout.tp
    if layout.ep > 1:
        width += shape.experts_per_token * shape.hidden / layout.tp
    return 2 * job.recipe.value_bytes * width


def runtime_bytes(layout: Layout) -> float:
    groups = (layout.tp > 1) + (layout.pp > 1) + (layout.cp > 1) + (layout.ep > 1) + (layout.dp > 1)
    return CONTEXT_BYTES + groups * COMMUNICATOR_BYTES

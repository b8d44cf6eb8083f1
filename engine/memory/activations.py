"""What the forward pass saves for the backward pass, in bytes for each token of each layer.

Unfused blocks follow what transformers saves, tensor by tensor. Fused ones follow Korthikanti et al. 2022,
widened to grouped-query attention and gated MLPs. Masks and router scores are left out: under 1%.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.jobs.job import Job
from llmplan.engine.model.counts import adapted
from llmplan.engine.model.shape import Matrix

# Tensors of the MLP's width that its activation saves, beside the input of the last product.
_PLAIN_MLP_TENSORS = {"usual": 1, "relu": 0, "stepwise": 4}
_EAGER_LOGIT_TENSORS = 3  # the log-probabilities, and two gradients while going back
_CHUNKED_LOSS_TOKENS = 1024


class Saved(NamedTuple):
    outside: float  # around the tensor-parallel regions: only sequence parallelism splits it
    inside: float
    scores: float = 0

    def plus(self, other: "Saved") -> "Saved":
        return Saved(self.outside + other.outside, self.inside + other.inside, self.scores + other.scores)


class LayerBytes(NamedTuple):
    kept: float  # through the forward pass
    rebuilt: float  # on top of that, for the one layer that is being computed again


def _norm_bytes(job: Job, width: float, stream_bytes: int) -> float:
    """Unfused RMSNorm saves its input in FP32, and its normalised output if its weight is trained."""
    if job.recipe.is_fused or job.shape.norm.startswith("layer"):
        return stream_bytes * width
    normalised = 4 if job.shape.norm == "rms-fp32" else stream_bytes
    return (4 + (0 if job.recipe.is_lora else normalised)) * width


def _input_bytes(job: Job, readers: Sequence[Matrix], *, casts: bool, is_saved: bool = False) -> float:
    """Of one tensor that these matrices read. Each one that `casts` it keeps a copy of its own."""
    recipe, width = job.recipe, readers[0].inputs
    if recipe.is_lora:
        adapters = len(adapted(readers, recipe.lora_targets))
        size = 2 if recipe.is_mixed else 4
        copies = min(adapters, 1 - is_saved) if recipe.is_fused else adapters
        return size * (copies * width + adapters * recipe.lora_rank)
    if is_saved:
        return 0
    in_fp8 = recipe.precision == "fp8" and recipe.framework.vendor_kernels
    return (1 if in_fp8 else recipe.value_bytes) * width * (len(readers) if casts else 1)


def _attention(job: Job, stream_bytes: int, casts: bool, lean: bool) -> Saved:
    shape, recipe, size = job.shape, job.recipe, job.recipe.value_bytes
    *projections, output = shape.attention_matrices
    query, key, value, context = shape.query_width, shape.key_width, shape.value_width, shape.context_width
    readers = [matrix for matrix in projections if matrix.inputs == shape.hidden]
    outside = 0 if lean else _input_bytes(job, readers, casts=casts)
    inside: float = size * context + 4 * shape.heads
    if not (lean and shape.kv_lora_rank):
        inside += size * (query + key + value)
    if rank := shape.kv_lora_rank + shape.q_lora_rank:
        outside += _norm_bytes(job, rank, size) + size * rank
    if shape.qk_norm != "none":
        inside += _norm_bytes(job, query + key, size)
    # Values that are a view of a fused projection keep all of it alive, and the output is then copied.
    is_view = not recipe.is_fused and (shape.fused_qkv or bool(shape.kv_lora_rank))
    inside += is_view * size * (key if shape.kv_lora_rank else query + key)
    inside += _input_bytes(job, [output], casts=False, is_saved=not is_view)
    if recipe.flash_attention:
        return Saved(outside, inside)
    # Softmax's output, dropout's mask and its output; unfused, an FP32 softmax and its 16-bit copy.
    score_bytes = 2 * size + 1 if recipe.is_fused else 4 + 2 * (size == 2)
    repeated_kv = size * (query + context - key - value)
    return Saved(outside, inside + repeated_kv, score_bytes * shape.heads * job.data.seq_len)


def _mlp_tensors(job: Job) -> int:
    if job.shape.gated_mlp:
        return 2 if job.recipe.compiled or job.recipe.framework.vendor_kernels else 3
    return 1 if job.recipe.is_fused else _PLAIN_MLP_TENSORS[job.shape.activation]


def _mlp(job: Job, width: int, casts: bool, lean: bool) -> Saved:
    if not width:
        return Saved(0, 0)
    *first, down = job.shape.mlp_matrices(width)
    inside = _mlp_tensors(job) * job.recipe.value_bytes * width + _input_bytes(job, [down], casts=False)
    return Saved(0 if lean else _input_bytes(job, first, casts=casts), inside)


def _experts(job: Job, casts: bool, lean: bool) -> Saved:
    shape, recipe = job.shape, job.recipe
    # A token's copy going in; unfused, also the expert's output before and after weighting.
    copies = (1 if recipe.is_fused else 3) * shape.hidden
    inner = (_mlp_tensors(job) + (not lean and not recipe.is_lora)) * shape.expert_ffn
    routed = recipe.value_bytes * shape.experts_per_token * (copies + inner)
    router = 0 if shape.shared_width or lean else recipe.value_bytes * shape.hidden
    return _mlp(job, shape.shared_width, casts, lean).plus(Saved(router, routed))


def saved_by_layer(job: Job, *, has_experts: bool, autocast: bool, lean: bool = False) -> Saved:
    """Under `autocast` the residual stream is FP32. A `lean` layer drops what is cheap to compute again."""
    shape, recipe = job.shape, job.recipe
    stream_bytes, casts = 4 if autocast else recipe.value_bytes, autocast and not recipe.is_fused
    has_dropout = shape.dropout or (recipe.framework.fused_kernels and not shape.gated_mlp)
    norms = (1 if shape.parallel_blocks else shape.norms_per_layer) * _norm_bytes(job, shape.hidden, stream_bytes)
    mlp = _experts(job, casts, lean) if has_experts else _mlp(job, shape.ffn, casts, lean)
    around = Saved(norms + 2 * shape.hidden * has_dropout, 0)
    return around.plus(_attention(job, stream_bytes, casts, lean)).plus(mlp)


def _every_other_product(job: Job, has_experts: bool) -> float:
    """torchtitan saves attention's output and those of the q, v, gate and down products."""
    shape = job.shape
    width = shape.experts_per_token * shape.expert_ffn + shape.shared_width if has_experts else shape.ffn
    return job.recipe.value_bytes * (shape.query_width + shape.value_width + shape.context_width + width)


def layer_bytes(
    job: Job, *, has_experts: bool, autocast: bool, tp: int, sequence_parallel: bool, recompute: str
) -> LayerBytes:
    recipe, hidden = job.recipe, job.shape.hidden

    def per_gpu(saved: Saved) -> float:
        return saved.outside / (tp if sequence_parallel else 1) + (saved.inside + saved.scores) / tp

    saved = saved_by_layer(job, has_experts=has_experts, autocast=autocast)
    whole, block_input = per_gpu(saved), (4 if autocast else recipe.value_bytes) * hidden
    if recompute == "none":
        return LayerBytes(whole, 0)
    if recompute == "full":
        kept = per_gpu(Saved(block_input, 0))
    elif recipe.selective == "products":
        kept = per_gpu(Saved(2 * block_input, _every_other_product(job, has_experts)))
    elif recipe.selective == "layers":
        kept = (whole + per_gpu(Saved(block_input, 0))) / 2
    else:
        lean = saved_by_layer(job, has_experts=has_experts, autocast=autocast, lean=recipe.flash_attention)
        kept = per_gpu(lean._replace(scores=0))
        return LayerBytes(kept, whole - kept)
    return LayerBytes(min(kept, whole), whole)


def has_fp32_logits(job: Job) -> bool:
    return job.recipe.framework.upcasts_logits or job.shape.gated_mlp


def logit_bytes(job: Job, tokens: float) -> float:
    """For each logit, at the loss's peak."""
    recipe = job.recipe
    if not recipe.fused_loss:
        size = 4 if has_fp32_logits(job) else recipe.value_bytes
        return _EAGER_LOGIT_TENSORS * size + 2 * job.shape.logit_softcap
    return recipe.framework.fused_logit_bytes or 4 * min(1, _CHUNKED_LOSS_TOKENS / tokens)

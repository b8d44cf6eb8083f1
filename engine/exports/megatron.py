"""Flags for Megatron-LM's pretrain_gpt.py."""

from llmplan.engine.exports.common import Export, Flag, checkpoint_steps, flags_if, quoted_flags, refuse_any
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Shape
from llmplan.engine.prediction import Prediction
from llmplan.engine.step.stages import chunk_layers

_FSDP_STRATEGIES = {2: "optim_grads", 3: "optim_grads_params"}


def _check(job: Job, layout: Layout) -> None:
    shape, recipe = job.shape, job.recipe
    has_window = 0 < shape.window < job.data.seq_len
    is_unusual = shape.norms_per_layer != 2 or shape.outer_norms != 1 or shape.embedding_dim or shape.attention_sinks
    is_split = layout.tp > 1 or layout.cp > 1
    obstacles = (
        (recipe.is_lora, f"method = {recipe.method}; export accelerate instead"),
        (job.scenario.examples and not job.scenario.packing, "padded examples; set packing = true"),
        (recipe.precision == "pure-bf16", "pure-bf16, as it keeps FP32 master weights"),
        (recipe.optimizer not in ("adamw", "sgd"), f"the {recipe.optimizer} optimizer"),
        (recipe.offload == "all", "offload = all; it offloads only the optimizer"),
        (recipe.offload == "optimizer" and not layout.zero, "offload with zero = 0"),
        (layout.is_hybrid, "hybrid sharding; unset shard_size"),
        (layout.zero >= 2 and layout.pp > 1, f"ZeRO-{layout.zero} in a pipeline; set zero = 1"),
        (layout.zero >= 2 and is_split and job.cluster.gpu.architecture != "blackwell",
         f"ZeRO-{layout.zero} with tp or cp on this GPU: they need different CUDA_DEVICE_MAX_CONNECTIONS"),
        (layout.vpp > 1 and layout.accumulation % layout.pp,
         f"interleaving with {layout.accumulation} micro-batches, which pp = {layout.pp} doesn't divide"),
        (job.counts.is_sparse and layout.tp > 1 and not layout.sequence_parallel,
         "experts with tp but no sequence_parallel"),
        (shape.ffn % layout.tp or shape.expert_ffn % layout.expert_tp, f"tp = {layout.tp} on this MLP's width"),
        (layout.sequence_parallel and job.data.seq_len % (layout.tp * layout.cp),
         "a seq_len that tp × cp doesn't divide"),
        (has_window, f"this model's {shape.window:,}-token attention window with these flags"),
        (is_unusual or shape.qk_norm == "full" or shape.parallel_blocks,
         f"the blocks of {job.model.name} with these flags"),
    )  # fmt: skip
    refuse_any("Megatron-LM", obstacles)


def _attention_flags(shape: Shape) -> list[Flag]:
    if shape.kv_lora_rank:
        return [
            ("--multi-latent-attention",),
            *flags_if(shape.q_lora_rank, ("--q-lora-rank", shape.q_lora_rank)),
            ("--kv-lora-rank", shape.kv_lora_rank),
            ("--qk-head-dim", shape.head_dim - shape.rope_head_dim),
            ("--qk-pos-emb-head-dim", shape.rope_head_dim),
            ("--v-head-dim", shape.v_head_dim or shape.head_dim),
            ("--qk-layernorm",),
        ]
    return [
        ("--kv-channels", shape.head_dim),
        *flags_if(shape.kv_heads < shape.heads, ("--group-query-attention",), ("--num-query-groups", shape.kv_heads)),
        *flags_if(shape.qk_norm == "head", ("--qk-layernorm",)),
    ]


def _expert_flags(shape: Shape) -> list[Flag]:
    has_experts = [layer.weights().routed > 0 for layer in architecture_of(shape).body]
    pattern = "[" + ",".join(str(int(sparse)) for sparse in has_experts) + "]"
    shared_width = shape.shared_experts * (shape.shared_expert_ffn or shape.expert_ffn)
    return flags_if(
        any(has_experts),
        ("--num-experts", shape.experts),
        ("--moe-router-topk", shape.experts_per_token),
        *flags_if(shape.experts_per_token == 1, ("--moe-router-pre-softmax",)),
        ("--moe-ffn-hidden-size", shape.expert_ffn),
        *flags_if(shared_width, ("--moe-shared-expert-intermediate-size", shared_width)),
        *flags_if(shape.shared_expert_gate, ("--moe-shared-expert-gate",)),
        *flags_if(not all(has_experts), ("--moe-layer-freq", pattern)),
        ("--moe-grouped-gemm",),
        ("--moe-token-dispatcher-type", "alltoall"),
    )


def _shape_flags(shape: Shape, seq_len: int) -> list[Flag]:
    return [
        ("--num-layers", shape.layers),
        ("--hidden-size", shape.hidden),
        ("--ffn-hidden-size", shape.ffn),
        ("--num-attention-heads", shape.heads),
        *_attention_flags(shape),
        ("--seq-length", seq_len),
        ("--max-position-embeddings", max(seq_len, shape.positions)),
        ("--vocab-size", shape.vocab),
        *flags_if(shape.gated_mlp, ("--swiglu",)),
        *flags_if(shape.norm.startswith("rms"), ("--normalization", "RMSNorm")),
        *flags_if(not shape.positions, ("--position-embedding-type", "rope")),
        *flags_if(not shape.mlp_bias, ("--disable-bias-linear",), *flags_if(shape.qkv_bias, ("--add-qkv-bias",))),
        *flags_if(not shape.tied_embeddings, ("--untie-embeddings-and-output-weights",)),
        *flags_if(not shape.dropout, ("--hidden-dropout", 0), ("--attention-dropout", 0)),
        *_expert_flags(shape),
    ]


def _stage_flags(job: Job, layout: Layout) -> list[Flag]:
    chunks, layers = layout.pp * layout.vpp, job.shape.layers
    interleaving = flags_if(layout.vpp > 1, ("--num-virtual-stages-per-pipeline-rank", layout.vpp))
    if layers % chunks == 0:
        return interleaving
    if (layers + END_SLOTS) % chunks == 0:
        return [
            ("--account-for-embedding-in-pipeline-split",),
            ("--account-for-loss-in-pipeline-split",),
            *interleaving,
        ]
    sizes = chunk_layers(job, layout.pp, layout.vpp)
    return [("--pipeline-model-parallel-layout", "E" + "|".join("t" * size for size in sizes) + "L")]


def _recompute_flags(job: Job, recompute: str) -> list[Flag]:
    if recompute == "full":
        return [
            ("--recompute-granularity", "full"),
            ("--recompute-method", "uniform"),
            ("--recompute-num-layers", 1),
        ]
    modules = [
        "layernorm",
        *["moe_act"] * job.counts.is_sparse,
        *["mla_up_proj"] * bool(job.shape.kv_lora_rank),
    ]
    return flags_if(
        recompute == "selective",
        ("--recompute-granularity", "selective"),
        *flags_if(job.recipe.flash_attention, ("--recompute-modules", *modules)),
    )


def _layout_flags(job: Job, layout: Layout) -> list[Flag]:
    return [
        ("--tensor-model-parallel-size", layout.tp),
        ("--pipeline-model-parallel-size", layout.pp),
        ("--context-parallel-size", layout.cp),
        *flags_if(
            job.counts.is_sparse,
            ("--expert-model-parallel-size", layout.ep),
            ("--expert-tensor-parallel-size", layout.expert_tp),
        ),
        *_stage_flags(job, layout),
        *flags_if(layout.sequence_parallel, ("--sequence-parallel",), ("--tp-comm-overlap",)),
        ("--overlap-grad-reduce",),
        *flags_if(layout.zero, ("--use-distributed-optimizer",), ("--overlap-param-gather",)),
        *flags_if(
            layout.zero >= 2,
            ("--use-megatron-fsdp",),
            ("--data-parallel-sharding-strategy", _FSDP_STRATEGIES.get(layout.zero)),
            ("--ckpt-format", "fsdp_dtensor"),
        ),
        *_recompute_flags(job, layout.recompute),
    ]


def megatron_flags(job: Job, prediction: Prediction) -> list[Flag]:
    layout, recipe = prediction.layout, job.recipe
    _check(job, layout)
    return [
        *_shape_flags(job.shape, job.data.seq_len),
        *_layout_flags(job, layout),
        ("--micro-batch-size", layout.micro_batch),
        ("--global-batch-size", job.data.global_batch),
        ("--train-iters", job.data.steps),
        ("--save-interval", checkpoint_steps(job, prediction)),
        *flags_if(recipe.is_mixed, ("--fp16" if recipe.precision == "fp16" else "--bf16",)),
        *flags_if(recipe.precision == "fp8", ("--fp8-format", "hybrid")),
        *flags_if(recipe.optimizer == "sgd", ("--optimizer", "sgd")),
        *flags_if(recipe.offload == "optimizer", ("--optimizer-cpu-offload",), ("--use-precision-aware-optimizer",)),
        *flags_if(not recipe.flash_attention, ("--attention-backend", "unfused")),
        *flags_if(recipe.fused_loss, ("--cross-entropy-loss-fusion",)),
    ]


def megatron_environment(job: Job, layout: Layout) -> dict[str, str]:
    """Before Blackwell, overlapping tp or cp traffic needs kernels to start in the order they were issued."""
    needs_order = (layout.tp > 1 or layout.cp > 1) and job.cluster.gpu.architecture != "blackwell"
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if needs_order else {}


def export_megatron(job: Job, prediction: Prediction) -> Export:
    settings = megatron_environment(job, prediction.layout).items()
    notes = (
        "For Megatron-LM's pretrain_gpt.py (core 0.20). Add your data, tokenizer, rotary base and learning rate.",
        *(f"This layout needs {name}={value} in the environment." for name, value in settings),
    )
    return Export(" ".join(quoted_flags(megatron_flags(job, prediction))) + "\n", "megatron.args", notes)

"""Flags for Megatron-LM's pretrain_gpt.py, or pretrain_hybrid.py for a model with Mamba layers."""

import math
from itertools import accumulate, pairwise

from llmplan.catalogs.trainers.megatron.limits import LIMITS
from llmplan.catalogs.trainers.megatron.model_options import model_notes, model_options
from llmplan.catalogs.trainers.megatron.models import LETTERS, is_hybrid, layer_letters
from llmplan.catalogs.trainers.megatron.options import MEGATRON, VIRTUAL_STAGES
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.values import plan_values, without_idle_keys
from llmplan.catalogs.trainers.writing import (
    Export,
    ExportKind,
    Flag,
    checkpoint_steps,
    environment_notes,
    flags_of,
    quoted_flags,
    refuse_any,
    refuse_obstacles,
    torch_environment,
)
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import END_SLOTS
from llmplan.engine.prediction import Prediction
from llmplan.engine.step.stages import chunk_layers

_VOCABULARY_STEP = 128  # times tp
_HYBRID_SPEC = ["megatron.core.models.hybrid.hybrid_layer_specs", "hybrid_stack_spec"]
# CUDA multicast needs an NVSwitch from Hopper on. Boards of fewer GPUs have no switch.
_WITH_MULTICAST, _LEAST_SWITCHED_GPUS = ("hopper", "blackwell"), 8


def _check(job: Job, layout: Layout) -> None:
    refuse_obstacles(LIMITS, job, layout)
    shape = job.shape
    obstacles = (
        (layout.vpp > 1 and layout.accumulation % layout.pp,
         f"interleaving with {layout.accumulation} micro-batches, which pp = {layout.pp} doesn't divide"),
        (job.counts.is_moe and layout.tp > 1 and not layout.sequence_parallel,
         "experts with tp but no sequence_parallel"),
        (shape.ffn % layout.tp or shape.expert_ffn % layout.expert_tp, f"tp = {layout.tp} on this MLP's width"),
        (layout.sequence_parallel and job.data.seq_len % (layout.tp * layout.cp),
         "a seq_len that tp × cp doesn't divide"),
    )  # fmt: skip
    refuse_any(MEGATRON.label, obstacles)


def _hybrid_stages(job: Job, layout: Layout) -> Settings:
    """The pattern gives the layers, where the chunks end, and any layers for multi-token prediction."""
    letters, sizes = layer_letters(job.shape), chunk_layers(job, layout.pp, layout.vpp)
    chunks = ("".join(letters[start:end]) for start, end in pairwise((0, *accumulate(sizes))))
    ffn = "E" if job.shape.experts else "-"
    extra = "".join(LETTERS.get(name, ffn) for name in job.shape.mtp_blocks.split()) or letters[-1]
    pattern = "|".join(chunks) + f"/{extra}" * job.scenario.mtp_layers
    return {"num_layers": None, VIRTUAL_STAGES: None, "hybrid_layer_pattern": pattern, "spec": _HYBRID_SPEC}


def _stages(job: Job, layout: Layout) -> Settings:
    chunks, layers = layout.pp * layout.vpp, job.shape.layers
    if is_hybrid(job.shape):
        return _hybrid_stages(job, layout)
    if layers % chunks == 0:
        return {}
    sizes = chunk_layers(job, layout.pp, layout.vpp)
    if (layers + END_SLOTS) % chunks == 0 and not job.scenario.mtp_layers:
        return {"account_for_embedding_in_pipeline_split": True, "account_for_loss_in_pipeline_split": True}
    stages = "E" + "|".join("t" * size for size in sizes) + "m" * job.scenario.mtp_layers + "L"
    return {VIRTUAL_STAGES: None, "pipeline_model_parallel_layout": stages}


def _overlaps_tp(job: Job, layout: Layout) -> bool:
    """Its buffers are shared between the GPUs of one node or NVLink domain, and hold 16-bit values."""
    within = max(job.cluster.gpus_per_node, job.cluster.gpu.link_domain_size)
    return layout.sequence_parallel and layout.tp <= within and job.recipe.is_mixed


def _speed_options(job: Job, layout: Layout) -> Settings:
    """What the prediction takes Megatron to do, and it doesn't unless told."""
    is_moe, is_selective = job.counts.is_moe, layout.recompute == "selective" and job.recipe.flash_attention
    has_module = {"layernorm": True, "moe_act": is_moe, "mla_up_proj": bool(job.shape.kv_lora_rank)}
    modules = [module for module, is_there in has_module.items() if is_there]
    return {
        "expert_tensor_parallel_size": layout.expert_tp if is_moe else None,
        "moe_grouped_gemm": is_moe,
        "moe_permute_fusion": is_moe and job.recipe.fused_kernels,
        "tp_comm_overlap": _overlaps_tp(job, layout),
        "overlap_grad_reduce": True,
        "cp_comm_type": "allgather" if layout.cp > 1 and "sparse_attention" in job.shape.blocks else None,
        # The experts' shapes change with each step, so a graph can't hold them.
        "cuda_graph_modules": ["attn", "moe_router"] if job.recipe.cuda_graphs and is_moe else None,
        "recompute_modules": modules if is_selective else None,
        # Otherwise each data loader builds a mask of seq_len² entries, 8 bytes each.
        "no_create_attention_mask_in_dataloader": True,
    }


def _saving_options(job: Job, prediction: Prediction) -> Settings:
    """It deletes the checkpoint before each new one, unless that is at a multiple of the interval to retain."""
    steps, interval = job.data.steps, checkpoint_steps(job, prediction)
    saves_between_kept = math.ceil(steps / interval / job.scenario.checkpoints_kept)
    return {
        "save_interval": interval,
        "save_retain_interval": interval * saves_between_kept,
        # The plan has no time for evaluation, but core 0.20 crashes without an interval.
        "eval_interval": steps,
        "eval_iters": 0,
    }


def megatron_flags(job: Job, prediction: Prediction) -> list[Flag]:
    layout, shape = prediction.layout, job.shape
    _check(job, layout)
    values = without_idle_keys(job, plan_values(job, layout)) | {key: getattr(shape, key) for key in SHAPE_KEYS}
    step = _VOCABULARY_STEP * layout.tp
    options = {
        **MEGATRON.write(values),
        "padded_vocab_size": step * math.ceil(shape.vocab / step),  # or the tokenizer would decide
        **model_options(job.model, job.data.seq_len),
        **_stages(job, layout),
        **_speed_options(job, layout),
        **_saving_options(job, prediction),
    }
    return flags_of(options, "-")


def megatron_entry(job: Job) -> str:
    return "pretrain_hybrid.py" if is_hybrid(job.shape) else "pretrain_gpt.py"


def megatron_environment(job: Job, layout: Layout) -> dict[str, str]:
    gpu, environment = job.cluster.gpu, torch_environment(job)
    # Before Blackwell, overlapping tp or cp traffic needs kernels to start in the order they were issued.
    if (layout.tp > 1 or layout.cp > 1) and gpu.architecture != "blackwell":
        environment["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    is_board = gpu.link == "nvlink" and min(gpu.link_domain_size, job.cluster.gpus_per_node) >= _LEAST_SWITCHED_GPUS
    is_switched = is_board or job.cluster.is_rack
    if _overlaps_tp(job, layout) and not (gpu.architecture in _WITH_MULTICAST and is_switched):
        environment["UB_SKIPMC"] = "1"
    return environment


def megatron_notes(job: Job) -> tuple[str, ...]:
    about = f"For Megatron-LM's {megatron_entry(job)} (core 0.20 or 0.21). Add your data, tokenizer and learning rate."
    return about, *model_notes(job.model)


def export_megatron(job: Job, prediction: Prediction) -> Export:
    text = " ".join(quoted_flags(megatron_flags(job, prediction)))
    needs = environment_notes(megatron_environment(job, prediction.layout))
    return Export(text + "\n", "megatron.args", (*megatron_notes(job), *needs))


EXPORTS = (ExportKind("megatron", "flags for Megatron-LM", export_megatron, ("megatron",)),)

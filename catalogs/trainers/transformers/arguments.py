"""Arguments for transformers' Trainer, which the accelerate and DeepSpeed exports go with."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.transformers.limits import LIMITS
from llmplan.catalogs.trainers.transformers.options import TRAINER
from llmplan.catalogs.trainers.values import backend_of, plan_values
from llmplan.catalogs.trainers.writing import (
    Flag,
    allocator_environment,
    checkpoint_steps,
    environment_notes,
    flags_of,
    refuse_obstacles,
)
from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.evaluation import eval_micro_batch_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.prediction import Prediction


def _fuses_loss_with_liger(job: Job) -> bool:
    return job.recipe.fused_loss and not job.recipe.framework.kernels.chunks_own_loss


def trainer_flags(job: Job, prediction: Prediction, target: str) -> list[Flag]:
    layout = prediction.layout
    refuse_obstacles(LIMITS._replace(label=target), job, layout)
    values = plan_values(job, layout) | {"epochs": None}
    values["fused_loss"] = _fuses_loss_with_liger(job)
    if values["framework"] != "fsdp" or layout.accumulation == 1:
        values["sync_each_batch"] = None  # elsewhere it would only add traffic
    settings = TRAINER.write(values)
    if every := job.data.eval_every:
        rows = eval_micro_batch_of(job.scenario, job.recipe) or layout.micro_batch
        settings |= {"eval_strategy": "steps", "eval_steps": every, "per_device_eval_batch_size": rows}
    return flags_of({**settings, "save_steps": checkpoint_steps(job, prediction)})


def _loading(job: Job) -> Iterator[str]:
    recipe = job.recipe
    if recipe.method == "qlora":
        # FSDP shards only floating-point tensors.
        yield "load the base in 4 bits" + (", with bnb_4bit_quant_storage in bf16" if job.cluster.gpus > 1 else "")
        if not recipe.fp32_embeddings:
            yield "leave out peft's prepare_model_for_kbit_training, which raises the embeddings to FP32"
    elif recipe.is_lora and recipe.base == "int8":
        yield "load the base in 8 bits"
    elif recipe.is_lora and recipe.base == "fp32":
        yield 'load the model with dtype="float32"'
    elif recipe.precision == "pure-bf16" or (recipe.is_lora and recipe.is_mixed):
        yield "load the model in 16 bits"
    else:  # transformers 5 keeps the checkpoint's own type
        yield 'load the model with dtype="float32"' + ", unless it is sharded" * recipe.is_mixed
    if not recipe.flash_attention:
        yield 'use attn_implementation="eager"'
    elif (kernel := job.scenario.attention_kernel or "").startswith("flash"):
        yield f'use attn_implementation="flash_attention_{kernel[-1]}"'
    if recipe.is_lora:
        experts = " and the routed experts" if recipe.lora_experts and job.counts.is_moe else ""
        yield f"add LoRA adapters of rank {recipe.lora_rank} on {recipe.lora_targets} linear layers{experts}"
    if recipe.is_lora and recipe.train_embeddings:
        yield "name the embedding and the output layer in modules_to_save"


def _other_duties(job: Job) -> Iterator[str]:
    scenario, recipe = job.scenario, job.recipe
    if job.objective.teacher:
        yield f"distil from {job.objective.teacher.name}, as TRL's GKDTrainer does with lmbda = 0"
    elif job.objective.kind.name == "dpo":
        in_16_bits = (
            " in 16 bits" if job.objective.reference and recipe.method == "full" and recipe.base != "fp32" else ""
        )
        yield f"use TRL's DPOTrainer, {'with' if job.objective.reference else 'without'} a reference model{in_16_bits}"
    elif not job.update.has_language_head:
        yield f"load the model with a head for objective = {job.objective.kind.name}, and not its language head"
    elif recipe.fused_loss and recipe.framework.kernels.chunks_own_loss:
        yield "use TRL's SFTTrainer, which computes the loss in chunks"
    if job.media.tokens:
        yield f"{'train' if scenario.train_vision else 'freeze'} the vision tower"
    if scenario.mtp_layers:
        yield f"add {fmt.counted(scenario.mtp_layers, 'layer')} of multi-token prediction"
    if not recipe.fp32_logits and not recipe.fused_loss:
        yield "keep the logits in 16 bits"
    if recipe.routing == "balanced" and job.counts.is_moe:
        yield "force the routing to be balanced"
    elif job.counts.is_moe and not recipe.is_lora:
        yield "set output_router_logits, for the load-balancing loss"


def script_notes(job: Job) -> tuple[str, ...]:
    """What the plan counts on that only the training script can do."""
    filling = {
        "packed": f"pack sequences to {job.data.seq_len} tokens",
        "unpadded": f"cut examples at {job.data.seq_len} tokens and leave out the padding",
        "max": f"pad sequences to {job.data.seq_len} tokens",
        "longest": f"cut examples at {job.data.seq_len} tokens and pad each batch to its longest",
    }
    duties = [filling[job.data.filling], *_loading(job), *_other_duties(job)]
    notes = [f"Your script must {'; '.join(duties[:-1])}; and {duties[-1]}."]
    uses_liger = _fuses_loss_with_liger(job) or job.recipe.fused_kernels
    if uses_liger and not job.catalog.frameworks["hf"].models.can_fuse(job.model.family):
        notes.append(f"Liger has no kernels for {job.model.family} models, so its flag won't give what was planned.")
    notes += environment_notes(allocator_environment(job))
    if job.recipe.optimizer == "sgd":
        notes.append("The Trainer's SGD has no momentum, so it needs less memory than was planned.")
    if job.recipe.offload != "none" and job.recipe.backend_name(3) == "deepspeed" and job.recipe.optimizer != "adamw":
        notes.append(f"DeepSpeed's offload replaces {job.recipe.optimizer} with its own Adam, in FP32 in host RAM.")
    return tuple(notes)


def needed_packages(job: Job, layout: Layout) -> list[str]:
    recipe = job.recipe
    backend = backend_of(job, layout)
    is_fsdp = backend == "fsdp"
    needed = {
        "deepspeed": backend == "deepspeed",
        "trl>=1.21": recipe.framework.kernels.chunks_own_loss,
        "liger-kernel": _fuses_loss_with_liger(job) or recipe.fused_kernels,
        "bitsandbytes": recipe.method == "qlora" or (recipe.optimizer.endswith("8bit") and not is_fsdp),
        "torchao": recipe.optimizer.endswith("8bit") and is_fsdp,
    }
    return [name for name, is_needed in needed.items() if is_needed]


def package_notes(job: Job, layout: Layout) -> tuple[str, ...]:
    packages = needed_packages(job, layout)
    return (f"It needs {fmt.listed(packages, 'and')} installed.",) if packages else ()

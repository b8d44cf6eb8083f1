"""Arguments for transformers' Trainer, which the accelerate and DeepSpeed exports go with."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.exports.common import Flag, checkpoint_steps, flags_of, refuse_obstacles
from llmplan.engine.exports.options.trainer import TRAINER
from llmplan.engine.exports.options.values import plan_values
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.targets import TARGETS
from llmplan.engine.prediction import Prediction


def trainer_flags(job: Job, prediction: Prediction, target: str) -> list[Flag]:
    layout = prediction.layout
    refuse_obstacles(TARGETS["trainer"]._replace(label=target), job, layout)
    values = plan_values(job, layout) | {"epochs": None}
    if values["framework"] != "fsdp" or layout.accumulation == 1:
        values["sync_each_batch"] = None  # elsewhere it would only add traffic
    return flags_of({**TRAINER.write(values), "save_steps": checkpoint_steps(job, prediction)})


def _loading(job: Job) -> Iterator[str]:
    recipe = job.recipe
    if recipe.method == "qlora":
        # FSDP shards only floating-point tensors.
        yield "load the base in 4 bits" + (", with bnb_4bit_quant_storage in bf16" if job.cluster.gpus > 1 else "")
        if not recipe.fp32_embeddings:
            yield "leave out peft's prepare_model_for_kbit_training, which raises the embeddings to FP32"
    elif recipe.precision == "pure-bf16" or (recipe.is_lora and recipe.is_mixed):
        yield "load the model in 16 bits"
    else:  # transformers 5 keeps the checkpoint's own type
        yield 'load the model with dtype="float32"' + ", unless it is sharded" * recipe.is_mixed
    if not recipe.flash_attention:
        yield 'use attn_implementation="eager"'
    if recipe.is_lora:
        experts = " and the routed experts" if recipe.lora_experts and job.counts.is_sparse else ""
        yield f"add LoRA adapters of rank {recipe.lora_rank} on {recipe.lora_targets} linear layers{experts}"


def _other_duties(job: Job) -> Iterator[str]:
    scenario, recipe = job.scenario, job.recipe
    if job.objective.teacher:
        yield f"distil from {job.objective.teacher.name}, as TRL's GKDTrainer does with lmbda = 0"
    elif job.objective.name == "dpo":
        yield f"use TRL's DPOTrainer, {'with' if job.objective.reference else 'without'} a reference model"
    if scenario.images_per_example:
        yield f"{'train' if scenario.train_vision else 'freeze'} the vision tower"
    if scenario.mtp_layers:
        yield f"add {fmt.counted(scenario.mtp_layers, 'layer')} of multi-token prediction"
    if not recipe.fp32_logits and not recipe.fused_loss:
        yield "keep the logits in 16 bits"
    if recipe.routing == "balanced" and job.counts.is_sparse:
        yield "force the routing to be balanced"
    elif job.counts.is_sparse and not recipe.is_lora:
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
    if job.recipe.fused_loss != job.recipe.fused_kernels:
        notes.append(
            "Liger's one flag fuses both the loss and the other kernels, so it does a little better than planned."
        )
    if job.recipe.optimizer == "sgd":
        notes.append("The Trainer's SGD has no momentum, so it needs less memory than was planned.")
    if job.recipe.offload != "none" and job.recipe.state_style(3) == "deepspeed" and job.recipe.optimizer != "adamw":
        notes.append(f"DeepSpeed's offload replaces {job.recipe.optimizer} with its own Adam, in FP32 in host RAM.")
    return tuple(notes)


def package_notes(job: Job, layout: Layout) -> tuple[str, ...]:
    recipe = job.recipe
    is_fsdp = plan_values(job, layout)["framework"] == "fsdp"
    needed = {
        "liger-kernel": recipe.fused_loss or recipe.fused_kernels,
        "bitsandbytes": recipe.method == "qlora" or (recipe.optimizer.endswith("8bit") and not is_fsdp),
        "torchao": recipe.optimizer.endswith("8bit") and is_fsdp,
    }
    packages = [name for name, is_needed in needed.items() if is_needed]
    return (f"It needs {fmt.listed(packages, 'and')} installed.",) if packages else ()

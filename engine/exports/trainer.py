"""Arguments for transformers' Trainer, which the accelerate and DeepSpeed exports go with."""

from llmplan.engine.exports.common import (
    Flag,
    checkpoint_steps,
    flags_if,
    model_parallel_obstacles,
    refuse_any,
)
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_OPTIMIZERS = {
    "adamw": "adamw_torch_fused",
    "adamw-8bit": "adamw_bnb_8bit",
    "adafactor": "adafactor",
    "sgd": "sgd",
}


def mixed_precision(job: Job) -> str:
    return job.recipe.precision if job.recipe.precision in ("bf16", "fp16") else "no"


def trainer_flags(job: Job, prediction: Prediction, target: str) -> list[Flag]:
    layout, recipe = prediction.layout, job.recipe
    obstacles = (
        *model_parallel_obstacles(prediction),
        (recipe.precision == "fp8", "fp8 here; use framework = megatron or torchtitan"),
        (recipe.optimizer not in _OPTIMIZERS, f"the {recipe.optimizer} optimizer"),
        (layout.recompute == "selective", "selective recompute; set recompute to none or full"),
    )
    refuse_any(target, obstacles)
    return [
        ("--per_device_train_batch_size", layout.micro_batch),
        ("--gradient_accumulation_steps", layout.accumulation),
        ("--max_steps", job.data.steps),
        ("--save_steps", checkpoint_steps(job, prediction)),
        ("--optim", _OPTIMIZERS[recipe.optimizer]),
        *flags_if(mixed_precision(job) != "no", (f"--{recipe.precision}",)),
        *flags_if(layout.recompute == "full", ("--gradient_checkpointing",)),
        *flags_if(recipe.compiled, ("--torch_compile",)),
        *flags_if(recipe.fused_loss, ("--use_liger_kernel",)),
    ]


def script_notes(job: Job) -> tuple[str, ...]:
    """What the plan counts on that only the training script can do."""
    recipe, packs = job.recipe, job.data.tokens_per_sequence == job.data.seq_len
    steps = [f"{'pack' if packs else 'pad'} sequences to {job.data.seq_len} tokens"]
    if recipe.method == "qlora":
        steps.append("load the base in 4 bits")
    elif recipe.precision == "pure-bf16" or (recipe.is_lora and recipe.precision != "fp32"):
        steps.append("load the model in 16 bits")
    if recipe.is_lora:
        steps.append(f"add LoRA adapters of rank {recipe.lora_rank} on {recipe.lora_targets} linear layers")
    return (f"Your script must {', and '.join(steps)}.",)

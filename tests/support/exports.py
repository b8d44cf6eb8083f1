"""Seeded scenarios with no layout pinned, for the sweeps of the exports."""

import random
from pathlib import Path

from llmplan.catalogs.trainers.files import read_texts
from llmplan.catalogs.trainers.torchtitan.flavors import FLAVORS
from llmplan.engine import InputError
from llmplan.engine.jobs.job import resolve
from llmplan.engine.planning import plan_job
from support.plans import CATALOG, job

GPUS = ("h100", "h200", "a100-80gb", "b200", "gb200", "h100-nvl", "mi300x", "l40s", "v100")
# Each is set in about one scenario in six.
CHOICES = {
    "precision": ("fp8", "fp16", "pure-bf16", "fp32"),
    "optimizer": ("sgd", "muon", "adamw-8bit", "paged-adamw-8bit", "adafactor"),
    "offload": ("optimizer", "all"),
    "flash_attention": (False,),
    "fused_loss": (True, False),
    "fused_kernels": (True, False),
    "compiled": (True, False),
    "cuda_graphs": (True,),
    "offload_activations": (True,),
    "routing": ("balanced",),
    "expert_dispatch": ("allgather", "deepep"),
    "mtp_layers": (1,),
    "checkpoints_kept": (1, 2, 7),
    "global_batch": (96, 512, 1536),
}
_PARAMS_PER_GPU = (0.1e9, 0.4e9, 1.5e9)
_GPU_COUNTS = (1, 2, 4, 8, 16, 24, 32, 64, 96, 128, 256, 512, 1024, 2048)


def _keys(framework, models, rng):
    model = rng.choice(models)
    wanted = job(model=model).params / rng.choice(_PARAMS_PER_GPU)
    return {
        "framework": framework,
        "model": model,
        "gpu": rng.choice(GPUS),
        "gpus": min(_GPU_COUNTS, key=lambda count: abs(count - wanted)),
        "seq_len": rng.choice((1024, 2048, 4096, 8192, 32_768)),
        "steps": rng.choice((50, 20_000)),
        **{key: rng.choice(values) for key, values in CHOICES.items() if rng.random() < 1 / 6},
    }


def unpinned_plans(framework, count, seed=0):
    """Leaves out only the scenarios of which the plan itself warns that this launcher can't run them."""
    rng, found = random.Random(f"{framework} {seed}"), 0
    models = [name for name in (FLAVORS if framework == "torchtitan" else CATALOG.models) if name in CATALOG.models]
    while found < count:
        keys = _keys(framework, models, rng)
        try:
            resolved = job(**keys)
        except InputError:  # a precision that the GPU lacks
            continue
        if not resolved.limits.in_job(resolved) and (planned := plan_job(resolved)).prediction:
            found += 1
            yield keys, planned


OBJECTIVES_OF = {
    "trl": ("train", "train", "dpo", "grpo", "reward", "distill"),
    "llamafactory": ("train", "train", "dpo", "reward"),
    "axolotl": ("train", "train", "dpo", "grpo", "reward"),
    "ms-swift": ("train", "train", "dpo", "grpo", "ppo", "reward", "distill", "classify", "embed"),
    "unsloth": ("train", "train", "dpo", "grpo"),
    "verl": ("train", "grpo", "grpo", "ppo"),
}
FINE_TUNING_CHOICES = {
    "lora_rank": (8, 64),
    "lora_targets": ("q v", "q k v o"),
    "base_precision": ("bf16",),
    "train_embeddings": (True,),
    "optimizer": ("adamw-8bit", "paged-adamw-8bit"),
    "precision": ("pure-bf16", "fp16"),
    "fused_kernels": (True,),
    "attention_kernel": ("flash2", "sdpa"),
    "recompute": ("full", "none"),
    "micro_batch": (1, 2),
    "zero": (3,),
    "sharding": ("fsdp", "deepspeed"),
    "offload": ("all",),
    "offload_activations": (True,),
    "expandable_segments": (True,),
    "seq_len": (1024, 4096),
    "learning_rate": (3e-5,),
}
FOR_TEXT = {"packing": (False,), "tokens_per_example": (300, 900), "eval_examples": (0.1, 200), "global_batch": (64,)}
FOR_ROLLOUTS = {
    "samples_per_prompt": (4,),
    "prompts_per_step": (32, 256),
    "max_response_tokens": (512,),
    "reference": (True, False),
    "update_epochs": (2,),
    "rollout_engine": ("vllm", "vllm"),
    "rollout_sleeps": (True,),
}


def _fine_tune(trainer, rng):
    objective = rng.choice(OBJECTIVES_OF[trainer])
    generates = objective in ("grpo", "ppo")
    choices = FINE_TUNING_CHOICES | (FOR_ROLLOUTS if generates else FOR_TEXT)
    keys = {
        "framework": trainer,
        "model": rng.choice(("qwen3-4b", "llama-3.2-1b", "qwen2.5-7b", "qwen3.5-9b", "gemma-3-1b", "qwen3-30b-a3b")),
        "objective": objective,
        "method": rng.choice(("full", "lora", "qlora")),
        "gpu": rng.choice(("h100", "a100-40gb", "l40s", "b200", "t4")),
        "gpus": 1 if trainer == "unsloth" else rng.choice((1, 2, 4, 8, 16)),
        **rng.choice(({"examples": 20_000, "epochs": rng.choice((1, 3))}, {"steps": 200})),
        **{key: rng.choice(values) for key, values in choices.items() if rng.random() < 1 / 8},
    }
    if objective == "distill":
        keys |= {
            "teacher": keys["model"],
            **({"response_tokens": 200} if trainer == "trl" or rng.random() < 0.5 else {}),
        }
    if objective == "ppo" and trainer == "ms-swift":
        keys["reward_model"] = keys["model"]
    return keys


def seeded_fine_tunes(trainer, count):
    """The keys of those that have a layout, and that the plan itself says the trainer can run."""
    rng, found = random.Random(trainer), 0
    while found < count:
        keys = _fine_tune(trainer, rng)
        try:
            resolved = job(**keys)
        except InputError:
            continue
        if not resolved.limits.in_job(resolved) and plan_job(resolved).prediction:
            found += 1
            yield keys


def read_back(files):
    imported = read_texts(files, Path(), CATALOG)
    return plan_job(resolve(imported.settled(imported.scenario), CATALOG))

"""Seeded scenarios with no layout pinned, for the sweeps of the exports."""

import random

from llmplan.catalogs.trainers.torchtitan.flavors import FLAVORS
from llmplan.engine import InputError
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

"""DeepSpeed's JSON configuration."""

import json

from llmplan.engine.exports.common import Export, model_parallel_obstacles, refuse_any
from llmplan.engine.exports.trainer import script_notes
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_ON_HOST = {"device": "cpu", "pin_memory": True}


def deepspeed_config(job: Job, prediction: Prediction) -> dict[str, object]:
    layout, recipe = prediction.layout, job.recipe
    obstacles = (
        *model_parallel_obstacles(prediction),
        (recipe.precision == "fp8", "fp8"),
        (recipe.precision == "pure-bf16", "pure-bf16, as it keeps FP32 master weights"),
        (recipe.offload != "none" and not layout.zero, "offload with zero = 0"),
        (layout.is_hybrid, "hybrid sharding; unset shard_size, or set framework = deepspeed"),
    )
    refuse_any("DeepSpeed's configuration", obstacles)
    zero: dict[str, object] = {"stage": layout.zero}
    if layout.zero:
        zero |= {"overlap_comm": True, "contiguous_gradients": True}
    if layout.zero == 3:
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    if recipe.offload != "none":
        zero["offload_optimizer"] = _ON_HOST
    if recipe.offload == "all":
        zero["offload_param"] = _ON_HOST
    config: dict[str, object] = {
        "train_batch_size": job.data.global_batch,
        "train_micro_batch_size_per_gpu": layout.micro_batch,
        "gradient_accumulation_steps": layout.accumulation,
        "gradient_clipping": 1.0,
        **({recipe.precision: {"enabled": True}} if recipe.is_mixed else {}),
        "zero_optimization": zero,
    }
    # The script brings its own optimizer, which offload otherwise refuses.
    return config | ({"zero_force_ds_cpu_optimizer": False} if recipe.offload != "none" else {})


def export_deepspeed(job: Job, prediction: Prediction) -> Export:
    recompute = prediction.layout.recompute
    notes = (
        *script_notes(job),
        *[f"It must also turn on {recompute} activation checkpointing."] * (recompute != "none"),
    )
    return Export(json.dumps(deepspeed_config(job, prediction), indent=2) + "\n", "deepspeed.json", notes)

"""DeepSpeed's JSON configuration."""

import json

from llmplan.catalogs.trainers.options import nested
from llmplan.catalogs.trainers.transformers.arguments import package_notes, script_notes, trainer_flags
from llmplan.catalogs.trainers.transformers.sharding_options import DEEPSPEED
from llmplan.catalogs.trainers.values import plan_values
from llmplan.catalogs.trainers.writing import Export, quoted_flags, refuse_any
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_ZERO = "zero_optimization."


def deepspeed_config(job: Job, prediction: Prediction) -> dict[str, object]:
    layout, recipe = prediction.layout, job.recipe
    obstacles = (
        *(
            (getattr(layout, axis) > 1, f"{axis} = {getattr(layout, axis)}; set {axis} = 1")
            for axis in ("tp", "pp", "ep")
        ),
        (recipe.precision == "fp8", "fp8"),
        (recipe.precision == "pure-bf16", "pure-bf16, as it keeps FP32 master weights"),
        (recipe.offload != "none" and not layout.zero, "offload with zero = 0"),
        (layout.is_hybrid, "hybrid sharding; unset shard_size, or set framework = deepspeed"),
    )
    refuse_any("DeepSpeed's configuration", obstacles)
    values = plan_values(job, layout)
    values["precision"] = "fp32" if recipe.precision == "tf32" else recipe.precision
    settings = DEEPSPEED.write(values | {"offload": None if recipe.offload == "none" else recipe.offload})
    settings["gradient_clipping"] = 1.0
    if layout.zero:
        settings |= {f"{_ZERO}overlap_comm": True, f"{_ZERO}contiguous_gradients": True}
    if layout.zero == 3:
        settings[f"{_ZERO}stage3_gather_16bit_weights_on_model_save"] = True
    settings |= {name.replace(".device", ".pin_memory"): True for name in settings if name.endswith(".device")}
    if recipe.offload != "none":  # the script brings its own optimizer, which offload otherwise refuses
        settings["zero_force_ds_cpu_optimizer"] = False
    if recipe.optimizer != "adamw":
        settings["zero_allow_untested_optimizer"] = True
    return nested(settings)


def export_deepspeed(job: Job, prediction: Prediction) -> Export:
    generation = f"the generation of text for objective = {job.objective.kind.name}"
    refuse_any("DeepSpeed's configuration", [(job.scenario.generates, generation)])
    text = json.dumps(deepspeed_config(job, prediction), indent=2) + "\n"
    notes = [*script_notes(job), *package_notes(job, prediction.layout)]
    try:
        arguments = " ".join(quoted_flags(trainer_flags(job, prediction, "the Trainer")))
        notes.append(f"With the Trainer, give it: --deepspeed deepspeed.json {arguments}")
    except InputError as error:
        notes.append(f"It is for a script of your own, with {prediction.layout.recompute} recompute: {error}.")
    return Export(text, "deepspeed.json", tuple(notes))

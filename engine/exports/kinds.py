"""The kinds of export, and which frameworks' plans each is for."""

from collections.abc import Callable
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.exports.accelerate import export_accelerate
from llmplan.engine.exports.common import Export
from llmplan.engine.exports.deepspeed import export_deepspeed
from llmplan.engine.exports.devices import as_devices
from llmplan.engine.exports.megatron import export_megatron
from llmplan.engine.exports.placing import in_a_partition
from llmplan.engine.exports.sbatch import export_sbatch
from llmplan.engine.exports.torchtitan import export_torchtitan
from llmplan.engine.exports.torchtitan_recipe import export_torchtitan_recipe
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job
from llmplan.engine.prediction import Prediction


class Kind(NamedTuple):
    write: Callable[[Job, Prediction], Export]
    about: str
    frameworks: tuple[str, ...] = ()


_TRAINERS = ("hf-liger", "trl", "hf")
EXPORTS = {
    "sbatch": Kind(export_sbatch, "a Slurm job script"),
    "megatron": Kind(export_megatron, "flags for Megatron-LM", ("megatron",)),
    "torchtitan": Kind(export_torchtitan, "flags for torchtitan 0.2.2", ("torchtitan",)),
    "torchtitan-recipe": Kind(export_torchtitan_recipe, "a Python recipe for torchtitan 0.4", ("torchtitan",)),
    "deepspeed": Kind(export_deepspeed, "DeepSpeed's JSON", ("deepspeed", *_TRAINERS)),
    "accelerate": Kind(
        export_accelerate, "accelerate's YAML, and Trainer arguments", (*_TRAINERS, "fsdp", "deepspeed")
    ),
}


def export(job: Job, kind_name: str, title: str = "", *, stage: str = "") -> Export:
    """A scenario that names no framework is planned for the one it is exported to, and the notes say so.

    `title` is that of the scenario's file, and names the job unless the scenario does so itself.
    """
    kind, notes, about_partition = EXPORTS[kind_name], [], tuple[str, ...]()
    if kind_name == "sbatch":
        name = f"{title} {stage}".strip() if stage else job.scenario.name or title
        job, about_partition = in_a_partition(job.changed(name=name[:200] or None))
    job, about_devices = as_devices(job)
    framework = job.recipe.framework.name
    is_foreign = kind.frameworks and framework not in kind.frameworks
    if is_foreign and job.scenario.framework:
        notes.append(f"This plan is for {framework}; speed and memory differ under {kind.frameworks[0]}.")
    elif is_foreign:
        able = (name for name in kind.frameworks if job.catalog.frameworks[name].has_kernels_for(job.model.family))
        job = job.changed(framework=(framework := next(able)))
    planned = plan_job(job)
    if (prediction := planned.prediction) is None:
        raise InputError(planned.warnings[0])
    if is_foreign and not notes:
        notes.append(f"framework is not set, so this was planned for {framework}: {prediction.layout.label}.")
    if (memory := prediction.memory).verdict != "fits":
        risk = "This does not fit" if memory.verdict == "no" else "This is tight and may not fit"
        notes.append(f"{risk}: {memory.peak_gib:.0f} of {memory.capacity_gib:.0f} GiB.")
    result = kind.write(job, prediction)
    return result._replace(notes=(*about_partition, *about_devices, *notes, *result.notes, *planned.warnings))

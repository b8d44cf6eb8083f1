"""The kinds of export, and which frameworks' plans each is for."""

from llmplan.catalogs.exports.devices import as_devices
from llmplan.catalogs.exports.placing import in_a_partition
from llmplan.catalogs.exports.sbatch import export_sbatch
from llmplan.catalogs.folders import parts_of_all
from llmplan.catalogs.trainers.writing import Export, ExportKind
from llmplan.engine.advice import has_frozen_base
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job

_KINDS = (ExportKind("sbatch", "a Slurm job script", export_sbatch), *parts_of_all("writing", "EXPORTS"))
EXPORTS: dict[str, ExportKind] = {kind.name: kind for kind in _KINDS}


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
        able = (
            name for name in kind.frameworks if job.catalog.frameworks[name].models.has_kernels_for(job.model.family)
        )
        framework = next(able)
        base = {"base_precision": job.recipe.base_precision} if has_frozen_base(job) else {}  # as it was chosen
        job = job.changed(framework=framework, **base)
    planned = plan_job(job)
    prediction = planned.predicted()
    if is_foreign and not notes:
        notes.append(f"framework is not set, so this was planned for {framework}: {prediction.layout.label}.")
    if (memory := prediction.memory).verdict != "fits":
        risk = "This does not fit" if memory.verdict == "no" else "This is tight and may not fit"
        notes.append(f"{risk}: {memory.peak_gib:.0f} of {memory.capacity_gib:.0f} GiB.")
    result = kind.write(job, prediction)
    return result._replace(notes=(*about_partition, *about_devices, *notes, *result.notes, *planned.warnings))

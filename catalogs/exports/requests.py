"""An export as the shell and the app ask for it: of a scenario, or of a trainer's config."""

from pathlib import Path

from llmplan.catalogs.exports.kinds import OWN_CONFIG, SBATCH, THE_JOB, export
from llmplan.catalogs.exports.own_config import export_own_config
from llmplan.catalogs.exports.sources import Origin
from llmplan.catalogs.trainers.own_config import can_start_from
from llmplan.catalogs.trainers.writing import Export
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job


def exported(
    job: Job,
    kind: str,
    origin: Origin,
    *,
    title: str = "",
    stage: str = "",
    folder: Path | None = None,
    as_diff: bool = False,
) -> Export:
    imported = origin.imported
    starts_from_own = bool(imported and can_start_from(imported, job))
    if kind == OWN_CONFIG and not (folder and starts_from_own):
        result = export_own_config(imported, plan_job(job), as_diff=as_diff)
        if folder:
            raise InputError(f"--out is for a trainer's YAML. Save this copy with > {result.filename}")
        return result
    result = export(job, kind, title, stage=stage, origin=origin, folder=folder)
    if imported and not (starts_from_own and kind in (SBATCH, OWN_CONFIG, THE_JOB, imported.tool)):
        note = f"This export does not use {imported.path.name}. llmplan export config gives that file, changed."
        return result._replace(notes=(*result.notes, note))
    return result

"""The kinds of export, and the way from a job to each."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.exports import checking
from llmplan.catalogs.exports.devices import as_devices
from llmplan.catalogs.exports.folder import RUN_SCRIPT, folder_files
from llmplan.catalogs.exports.placing import in_a_partition, refuse_beyond_partition
from llmplan.catalogs.exports.sbatch import needs_chain, sbatch_script
from llmplan.catalogs.exports.script_parts import job_name
from llmplan.catalogs.exports.sources import Origin, sources_of
from llmplan.catalogs.folders import part_of, parts_of_all
from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.own_config import can_start_from
from llmplan.catalogs.trainers.reading import setting_text
from llmplan.catalogs.trainers.writing import Export, ExportKind
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.same_work import under_framework
from llmplan.engine.planning import Plan, plan_job

THE_JOB, SBATCH, OWN_CONFIG = "job", "sbatch", "config"
JOB_SCRIPT = "job.sbatch"
_OF_TRAINERS: tuple[ExportKind, ...] = parts_of_all("writing", "EXPORTS")
_KINDS = (
    ExportKind(THE_JOB, "a folder that trains, for the plan's own trainer"),
    ExportKind(SBATCH, "a Slurm job script"),
    *_OF_TRAINERS,
    ExportKind(OWN_CONFIG, "your own config, changed"),
)
EXPORTS: dict[str, ExportKind] = {kind.name: kind for kind in _KINDS}
# The frameworks whose whole job is written, down to the data.
WRITTEN = tuple(kind.name for kind in _OF_TRAINERS if kind.write is None)
_MOST_ALTERNATIVES = 2


class Launched(NamedTuple):
    planned: Plan
    launch: Launch
    planned_keys: dict[str, object]
    is_from_own_config: bool
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> dict[str, str]:
        return folder_files(self.planned.job, self.planned.predicted(), self.launch, self.planned_keys)

    def sbatch(self, folder: Path | None) -> str:
        return sbatch_script(self.planned.job, self.planned.predicted(), self.launch, self.planned_keys, folder)


def launched(planned: Plan, origin: Origin, setup: Setup) -> Launched:
    job, prediction = planned.job, planned.predicted()
    own = (
        origin.imported
        if origin.imported and can_start_from(origin.imported, job) and not job.scenario.dataset
        else None
    )
    setup = setup._replace(own_config=own)
    launch = part_of(job.recipe.framework.launcher or "generic", "launching", "launch")(job, prediction, setup)
    return Launched(planned, launch, checking.keys_beyond_options(job, setup.sources, origin), own is not None)


def _checked(planned: Plan, origin: Origin, setup: Setup, *, may_adapt: bool = True) -> Launched:
    """A default that the trainer can't express gives way, with a note. A key that was set is refused."""
    job, result = planned.job, launched(planned, origin, setup)
    if job.recipe.framework.name not in WRITTEN:
        return result
    differing = checking.differences(planned, checking.read_back(result.files, job, origin))
    if differing is None:
        return result
    was_set = {key: ours for key, (ours, _) in differing.items() if job.scenario.has(key)}
    if was_set or not may_adapt or not differing:
        named = was_set or {key: ours for key, (ours, _) in differing.items()}
        said = [setting_text(*pair) for pair in named.items() if pair[1] is not None]
        what = fmt.listed(said, "and") if said else "this plan"
        raise InputError(f"{job.limits.label} can't express {what}")
    adapted = {key: theirs for key, (_, theirs) in differing.items() if theirs is not None}
    result = _checked(plan_job(job.changed(**adapted)), origin, setup, may_adapt=False)
    changes = fmt.listed([setting_text(*pair) for pair in adapted.items()], "and")
    was, now = (fmt.duration(each.predicted().time.seconds) for each in (planned, result.planned))
    time = "" if was == now else f" It takes {now}, and not {was}."
    return result._replace(notes=(f"{job.limits.label} runs this with {changes}, so that is what was planned.{time}",))


def _able_trainers(job: Job, origin: Origin, setup: Setup) -> Iterator[str]:
    usual_first = sorted(WRITTEN, key=lambda name: -len(job.catalog.frameworks[name].default_for))
    for name in (name for name in usual_first if name != job.recipe.framework.name):
        with suppress(InputError):
            other = under_framework(job, name)
            if not other.limits.in_job(other):
                _checked(plan_job(other), origin._replace(imported=None), setup)
                yield name


def launched_or_refused(planned: Plan, origin: Origin, setup: Setup) -> Launched:
    try:
        return _checked(planned, origin, setup)
    except InputError as error:
        if planned.prediction is None or planned.job.recipe.framework.name not in WRITTEN:
            raise
        able = list(islice(_able_trainers(planned.job, origin, setup), _MOST_ALTERNATIVES))
        way_out = f"{fmt.listed(able, 'and')} can: set framework" if able else "No other trainer here can, as it is"
        raise InputError(f"{str(error).rstrip('.')}. {way_out}") from None


def _for_kind(job: Job, kind: ExportKind) -> tuple[Job, list[str]]:
    """A scenario that names no framework is planned for the one that it is exported to."""
    own = job.recipe.framework.name
    if not kind.frameworks or own in kind.frameworks:
        return job, []
    if job.scenario.framework and kind.write:
        return job, [f"This plan is for {own}; speed and memory differ under {kind.frameworks[0]}."]
    why = f"This scenario is for {own}" if job.scenario.framework else "framework is not set"
    return under_framework(job, kind.frameworks[0]), [f"{why}, so this was planned for {kind.frameworks[0]}."]


def _about_fit(planned: Plan) -> list[str]:
    memory = planned.predicted().memory
    risk = "This does not fit" if memory.verdict == "no" else "This is tight and may not fit"
    return [] if memory.verdict == "fits" else [f"{risk}: {memory.peak_gib:.0f} of {memory.capacity_gib:.0f} GiB."]


def _of_job(planned: Plan, kind: ExportKind, origin: Origin, folder: Path | None) -> tuple[Export, Plan]:
    job = planned.job
    has_script = kind.name == SBATCH or bool(folder and (job.partition or job.job_limit_s))
    is_chain = has_script and needs_chain(job, planned.predicted())
    result = launched_or_refused(planned, origin, Setup(sources_of(job, origin), is_chain, bool(folder)))
    notes = (*result.notes, *result.launch.notes)
    if folder:
        files = result.files | ({JOB_SCRIPT: result.sbatch(folder)} if has_script else {})
        return Export(files[RUN_SCRIPT], RUN_SCRIPT, notes, files), result.planned
    if has_script:
        return Export(result.sbatch(None), f"{job_name(job)}.sbatch", notes), result.planned
    name, text = next(iter(result.launch.files.items()))
    return Export(text, name, (*notes, "--out DIR writes the whole job, with its data and a run.sh.")), result.planned


def export(
    job: Job,
    kind_name: str,
    title: str = "",
    *,
    stage: str = "",
    origin: Origin | None = None,
    folder: Path | None = None,
) -> Export:
    """With `folder`, the export's `files` are a whole job, to be written there.

    `title` is that of the scenario's file, and names the job unless the scenario does so itself.
    """
    kind, about_partition = EXPORTS[kind_name], tuple[str, ...]()
    if kind_name == SBATCH or folder:
        name = f"{title} {stage}".strip() if stage else job.scenario.name or title
        job = job.changed(name=name[:200] or None)
    if kind_name in (SBATCH, THE_JOB):
        job, about_partition = in_a_partition(job)
    if kind_name == SBATCH or folder:
        refuse_beyond_partition(job)
    job, about_devices = as_devices(job)
    job, notes = _for_kind(job, kind._replace(write=None) if folder else kind)
    planned = plan_job(job)
    if kind.write and not folder:
        result = kind.write(job, planned.predicted())
    else:
        result, planned = _of_job(planned, kind, origin or Origin(), folder)
    notes = [*about_partition, *about_devices, *notes, *result.notes, *planned.warnings]
    return result._replace(notes=(*notes, *_about_fit(planned)))  # last, where it is seen

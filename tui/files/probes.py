"""A folder of trials: the list of them that goes with it, and reading their logs."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.data.loading import with_runs_read
from llmplan.catalogs.exports.probe import Probing, ending_in, mark_of, placed, probe_files
from llmplan.catalogs.file_kinds import is_log
from llmplan.catalogs.readers.logs.files import LogFiles
from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.catalogs.scenarios.programmes import Resolver
from llmplan.catalogs.text import naming_file, reason_of
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.stages import programme_of
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.site_defaults import NAMES_OF_THE_SITE
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.probing.findings import Tried, tried
from llmplan.engine.probing.probes import Probe
from llmplan.tui.files.logs import Measured
from llmplan.tui.files.remembered import remember
from llmplan.tui.files.writing import fresh_text

LIST = "trials.toml"
_TAIL_BYTES = 4096


class TrialsRead(NamedTuple):
    trials: list[Tried]
    before: Plan
    after: Plan
    table: Path | None  # of remembered runs, if any trial was added to it


def files_of(probing: Probing, folder: Path, model_folder: Path) -> dict[str, str]:
    """The list holds each trial as a stage, so that they are read as they were written, whatever is planned since."""
    scenarios = [(probe.name, probe.planned.job.scenario.without(*NAMES_OF_THE_SITE)) for probe in probing.probes]
    programme = Resolver(probing.whole.job.catalog, model_folder).moved(programme_of(scenarios), folder)
    return {**probe_files(probing, folder), LIST: fresh_text(programme)}


def _run_name(probe: Probe) -> str:
    return f"trial {mark_of(probe)} on {probe.planned.job.cluster.label}"


def _without(job: Job, names: set[str]) -> Job:
    """As it was before these runs were remembered."""
    site = job.catalog.site_runs
    others = replace(site, runs=[run for run in site.runs if run.name not in names], fits={})
    return resolve(job.scenario, replace(job.catalog, site_runs=others))


def _probes_in(folder: Path, job: Job) -> list[Probe]:
    if not (folder / LIST).is_file():
        raise InputError(f"{folder} has no {LIST}, so it holds no trials; llmplan probe --out writes them")
    programme = read_scenario(folder / LIST).programme
    with naming_file(folder / LIST):
        jobs = Resolver(job.catalog, folder, fetches=True).jobs(programme)
        probes = [Probe(name, plan_job(each)) for name, each in zip(programme.names, jobs, strict=True)]
        names = set(map(_run_name, probes))
    return [probe._replace(planned=plan_job(_without(probe.planned.job, names))) for probe in probes]


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace")


def _read(probe: Probe, folder: Path) -> Tried:
    try:
        paths = sorted(filter(is_log, folder.iterdir()))
        endings = [ending_in(_tail(path)) for path in paths]
    except OSError as error:
        return Tried(probe, "unread", f"Can't read {error.filename}: {reason_of(error)}.")
    if not paths:
        return Tried(probe, "unread", f"There is no log in {folder}. It has not run yet.")
    if any(ending and ending[0] != mark_of(probe) for ending in endings):
        return Tried(probe, "unread", f"The log in {folder} is of an earlier trial. Run this one.")
    statuses = [ending[1] for ending in endings if ending]
    job = probe.planned.job.changed(name=_run_name(probe))
    try:
        logs = LogFiles(paths).read(lambda *_: None)
        return tried(probe._replace(planned=plan_job(job)), logs, max(statuses, default=None))
    except InputError as error:
        return Tried(probe, "unread", f"{error}.")


def read_trials(job: Job, folder: Path) -> TrialsRead:
    """It remembers those that were measured. Reading a trial again updates its row."""
    job, probes, table = placed(job)[0], _probes_in(folder, job), None
    trials = [_read(probe, folder / probe.name) for probe in probes]
    for trial in trials:
        if trial.outcome == "measured" and trial.progress:
            logs = folder / trial.probe.name
            measured = Measured(trial.progress.measurement, str(logs), origin=os.path.realpath(logs))
            table = remember(trial.progress, measured, folder, is_trial=True)
    after = resolve(job.scenario, with_runs_read(job.catalog)) if table else job
    return TrialsRead(trials, plan_job(_without(job, set(map(_run_name, probes)))), plan_job(after), table)

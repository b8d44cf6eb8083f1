"""A job's trials as a folder: one for each, written as the job itself would be, and scripts that run them in turn."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.exports import script_parts as parts
from llmplan.catalogs.exports.devices import as_devices
from llmplan.catalogs.exports.folder import REQUIREMENTS, RUN_SCRIPT, requirements, run_script
from llmplan.catalogs.exports.kinds import JOB_SCRIPT, Launched, launched, launched_or_refused
from llmplan.catalogs.exports.placing import in_a_partition
from llmplan.catalogs.exports.sbatch import booking_lines, sbatch_script
from llmplan.catalogs.exports.sources import Origin, model_source, sources_of
from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.trial_files import RANDOM_WEIGHTS
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.probing.limits import MOST_TRIAL_S, USUAL_TIMED_S, why_no_trial
from llmplan.engine.probing.probes import Probe, probes_of

_KILL_AFTER_S = 30
_ENDED = re.compile(r"(?m)^Trial (\w+) ended with status (\d+)\s*$")
_NO_CHECKPOINTS = ("CHECKPOINTS", "", "so that none of the real run's is read")
_RUN_ONE = """\
run_trial() {{
  local log=$HERE/$1/trial${{NODE_RANK:+-$NODE_RANK}}.log
  echo "Starting $1. Its log is $log"
  timeout --kill-after={kill_s} {limit_s} bash "$HERE/$1/{script}" "${{@:3}}" </dev/null >"$log" 2>&1 &
  trap 'kill $!; exit 130' INT TERM
  wait $!
  printf '\\nTrial %s ended with status %s\\n' "$2" $? | tee -a "$log"
  rm -rf "${{HERE:?}}/$1/{weights}"
}}
"""


class Probing(NamedTuple):
    whole: Plan
    probes: list[Probe]
    launches: list[Launch]
    notes: tuple[str, ...]


def placed(job: Job) -> tuple[Job, tuple[str, ...]]:
    """As its own job script would have it."""
    job, about_partition = in_a_partition(job)
    job, about_devices = as_devices(job)
    return job, (*about_partition, *about_devices)


def _launched_trial(trial: Plan, whole: Job, origin: Origin) -> Launched:
    """Random weights stand in where the real ones are not needed, can't be found or have another shape."""
    real, is_cut = sources_of(whole, origin), trial.job.shape != whole.shape
    is_random = whole.scenario.is_pretraining or is_cut or real.model == FILL_IN
    sources = real._replace(model=RANDOM_WEIGHTS if is_random else real.model, columns={})
    setup = Setup(sources, is_in_folder=True, trial_steps=trial.job.data.steps, model_source=real.model)
    if real.model == FILL_IN and not whole.scenario.has("params", *SHAPE_KEYS):
        setup = setup._replace(model_source=model_source(whole.scenario.model, whole, origin.folder, ("tokenizer*",)))
    if whole.objective.responses:  # a config's own reward needs its own data
        origin = origin._replace(imported=None)
    return launched(trial, origin, setup._replace(uncut_model=whole.model if is_cut else None))


def probing_of(job: Job, origin: Origin, timed_s: float = USUAL_TIMED_S) -> Probing:
    job, notes = placed(job)
    whole = plan_job(job)
    if whole.fitting and not why_no_trial(job):
        real = launched_or_refused(whole, origin, Setup(sources_of(job, origin), is_in_folder=True))
        whole, notes = real.planned, (*notes, *real.notes)

    def can_start(trial: Plan) -> bool:
        with suppress(InputError):
            return bool(_launched_trial(trial, whole.job, origin))
        return False

    probes = probes_of(whole, can_start, timed_s)
    trials = [_launched_trial(probe.planned, whole.job, origin) for probe in probes]
    if origin.imported and not trials[0].is_from_own_config:
        notes += (f"The trials have the settings that llmplan read in {origin.imported.path.name}, and no others.",)
    return Probing(whole, probes, [trial.launch for trial in trials], notes)


def mark_of(probe: Probe) -> str:
    """It tells this trial's log from that of an earlier one in the same folder."""
    job, layout = probe.planned.job, probe.planned.predicted().layout
    what = job.shape.model_dump_json(), job.recipe[1:], job.cluster.gpu.id, job.data.seq_len, job.data.steps, layout
    return hashlib.sha256(repr(what).encode()).hexdigest()[:8]


def ending_in(text: str) -> tuple[str, int] | None:
    """The mark and the status, from the end of a trial's log."""
    found = _ENDED.search(text)
    return (found[1], int(found[2])) if found else None


def _shared_variables(launch: Launch) -> list[tuple[str, str, str]]:
    return [variable for variable in launch.variables if variable[1] == FILL_IN]


def _in_turn(probing: Probing, script: str, files: Mapping[str, str]) -> Iterator[str]:
    """What only the user can supply is asked for here, once for all the trials."""
    first = probing.launches[0]
    shared = first._replace(variables=tuple(_shared_variables(first)), files=files)
    yield from (f"export {line}" for line in parts.variable_lines(shared))
    yield from parts.guard_lines(shared, is_in_folder=True, folder="$HERE")
    yield "export WANDB_MODE=disabled PYTHONUNBUFFERED=1\n"
    limit_s = int(MOST_TRIAL_S) - _KILL_AFTER_S
    yield _RUN_ONE.format(kill_s=_KILL_AFTER_S, limit_s=limit_s, script=script, weights=RANDOM_WEIGHTS)
    yield from (f'run_trial {probe.name} {mark_of(probe)} "$@"' for probe in probing.probes)
    yield 'echo "Now give the scenario to llmplan probe, with --read $HERE"\n'


def _trial_files(probe: Probe, launch: Launch, folder: Path, *, has_slurm: bool) -> dict[str, str]:
    job, prediction = probe.planned.job, probe.planned.predicted()
    own = [variable for variable in launch.variables if variable not in _shared_variables(launch)]
    launch = launch._replace(variables=(*own, _NO_CHECKPOINTS), is_trial=True)
    files = {RUN_SCRIPT: run_script(job, prediction, launch, {}), **launch.files}
    if has_slurm:
        files[JOB_SCRIPT] = sbatch_script(job, prediction, launch, {}, folder / probe.name)
    return {f"{probe.name}/{name}": text for name, text in files.items()}


def _head(probes: Sequence[Probe]) -> list[str]:
    gpus = fmt.counted(probes[0].planned.job.cluster.gpus, "GPU")
    return [f"# Short trials on {gpus}. They save nothing. Arguments go on to the trainer.", "set -u"]


def probe_files(probing: Probing, folder: Path) -> dict[str, str]:
    job, first = probing.whole.job, probing.probes[0].planned
    has_slurm = bool(job.partition or job.job_limit_s or job.cluster.nodes > 1)
    files: dict[str, str] = {}
    for probe, launch in zip(probing.probes, probing.launches, strict=True):
        files |= _trial_files(probe, launch, folder, has_slurm=has_slurm)
    here = 'HERE=$(cd "$(dirname "$0")" && pwd)'
    if (nodes := first.job.cluster.nodes) > 1:
        here = f"# Start this on each of {nodes} nodes, with MASTER_ADDR and NODE_RANK set.\n{here}"
    scripts = {RUN_SCRIPT: ["#!/bin/bash", *_head(probing.probes), here, *_in_turn(probing, RUN_SCRIPT, files)]}
    if has_slurm:
        seconds = min(len(probing.probes) * MOST_TRIAL_S, job.job_limit_s or float("inf"))
        booking = booking_lines(first.job.changed(name="trials"), first.predicted(), seconds)
        here = f"HERE={shlex.quote(str(folder.absolute()))}\nunset NODE_RANK"
        running = _in_turn(probing, JOB_SCRIPT, files)
        scripts[JOB_SCRIPT] = ["#!/bin/bash", *booking, *_head(probing.probes), here, *running]
    texts = {name: "\n".join(lines) for name, lines in scripts.items()}
    return {**texts, REQUIREMENTS: requirements(probing.launches[0]), **files}

"""A Slurm job script. What the user typed reaches it only as a comment or a quoted word."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from llmplan.catalogs.exports import script_parts as parts
from llmplan.catalogs.exports.chain import LEAST_EXPECTED_FAILURES, TIME_MARGIN, chain_script, expected_failures
from llmplan.catalogs.trainers.launching import Launch
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import LOCAL_PARTITION, Gpu, Partition
from llmplan.engine.facts.site import Site
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.partitions import can_stand_for, smaller_lookalikes
from llmplan.engine.prediction import Prediction
from llmplan.engine.units import GB, MINUTE_S

USUAL_CPUS_PER_GPU = 8
USUAL_HOST_GIB_PER_GPU = 32
_MOST_SIGNAL_LEAD_S = 65_535  # Slurm's limit
_MOST_ARRAY_RUNS = 1000  # under Slurm's default MaxArraySize
# A judgement, with no source: one file server, on a 25 Gbit/s link. A checkpoint that is cut off loses hours of work.
_SLOW_FILE_SYSTEM_GB_PER_S = 2
# The next job of a chain inherits CHECKPOINTS, so the run's own part is added only once.
_ABOUT_ARRAY = "# Each task of the array is one run. Choose what differs between them by $SLURM_ARRAY_TASK_ID, below."
_OWN_FOLDER = 'CHECKPOINTS=${CHECKPOINTS%/run-"$SLURM_ARRAY_TASK_ID"}/run-$SLURM_ARRAY_TASK_ID'


def slurm_time(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return (f"{days}-" if days else "") + f"{hour:02}:{minute:02}:{second:02}"


def _word(text: str, key: str) -> str:
    """#SBATCH lines are not shell, and have no quoting to rely on."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.:+,-]*", text):
        raise InputError(f"{quoted(text)} is not a name that Slurm takes", key)
    return text


def _saving_s(job: Job, prediction: Prediction) -> float:
    """The time to leave for a checkpoint: twice the planned, or a slow file system's unless its speed was given."""
    slow_s = prediction.memory.checkpoint_bytes / GB / _SLOW_FILE_SYSTEM_GB_PER_S
    return max(2 * prediction.time.reliability.write_s, 0 if job.scenario.checkpoint_gb_per_s else slow_s)


def _array(job: Job) -> str:
    runs, most_gpus = job.scenario.repeat, job.scenario.max_gpus
    at_once = max(1, most_gpus // job.cluster.gpus) if most_gpus else runs
    return f"array=1-{runs}" + (f"%{at_once}" if at_once < runs else "")


def _node_resources(job: Job, prediction: Prediction, gpus: int) -> Iterator[str]:
    partition = job.partition if job.partition and job.partition.name != LOCAL_PARTITION else None
    if job.scenario.partition and job.scenario.partition != LOCAL_PARTITION:
        name = partition.name if partition else job.scenario.partition.removesuffix("*")
        yield f"partition={_word(name, 'partition')}"
    typed = f"{_word(partition.gres_type, 'partition')}:" if partition and partition.gres_type else ""
    yield f"gres=gpu:{typed}{gpus}"
    if partition and partition.constraint:
        yield "constraint=" + "&".join(_word(feature, "partition") for feature in partition.constraint.split("&"))
    share = min(1, gpus / (partition.gpus_per_node if partition else job.cluster.gpus_per_node))
    cpus = partition.cpus_per_node * share if partition and partition.cpus_per_node else USUAL_CPUS_PER_GPU * gpus
    yield f"cpus-per-task={max(1, int(cpus))}"
    needed_gib = USUAL_HOST_GIB_PER_GPU * gpus + prediction.memory.host_gib_per_node
    if partition and partition.memory_mb_per_node:
        needed_gib = min(needed_gib, 0.95 * partition.memory_mb_per_node / 1024)
    yield "mem=0" if share == 1 else f"mem={max(1, int(needed_gib))}G"


def booking_lines(job: Job, prediction: Prediction, seconds: float) -> list[str]:
    cluster, is_array, account = job.cluster, job.scenario.repeat > 1, job.catalog.site.account
    directives = [
        f"job-name={parts.job_name(job)}",
        *([f"account={_word(account, 'site.account')}"] if account else []),
        *([f"qos={_word(qos, 'qos')}"] if (qos := job.scenario.qos) else []),
        f"nodes={cluster.nodes}",
        "ntasks-per-node=1",
        *_node_resources(job, prediction, cluster.gpus // cluster.nodes),
        f"time={slurm_time(seconds)}",
        *([_array(job), "output=%x-%A_%a.out"] if is_array else ["output=%x-%j.out"]),
    ]
    return [f"#SBATCH --{directive}" for directive in directives]


def _directive_lines(job: Job, prediction: Prediction, is_chain: bool) -> Iterator[str]:
    limit_s = job.job_limit_s or math.inf
    # Time to end a step and save; Slurm may also send its signal a minute early.
    lead_s = 2 * prediction.speed.step_s + _saving_s(job, prediction) + 2 * MINUTE_S
    wanted_s = prediction.time.high * TIME_MARGIN + job.scenario.restart_time + _saving_s(job, prediction)
    yield from booking_lines(job, prediction, min(limit_s, MINUTE_S * math.ceil(wanted_s / MINUTE_S)))
    yield "#SBATCH --requeue"
    yield "#SBATCH --open-mode=append"  # a requeued job would empty its log
    if is_chain:
        yield f"#SBATCH --signal=B:USR1@{int(min(lead_s, limit_s / 2, _MOST_SIGNAL_LEAD_S))}"


def _run(job: Job, prediction: Prediction, launch: Launch, is_chain: bool) -> str:
    folder = parts.work_folder(launch)
    srun = "srun --kill-on-bad-exit=1" + (f" --chdir={folder}" if folder else "")
    srun += ' "${container[@]}"' * bool(job.catalog.site.container)
    command = f'{parts.starter_under_slurm(launch, job)} \\\n    {launch.entry} "${{arguments[@]}}"'
    if not is_chain:
        return f"{srun} {command}\n"
    lead_s = min(_saving_s(job, prediction), (job.job_limit_s or math.inf) / 2)
    return chain_script(prediction, launch, srun=srun, command=command, is_array=job.scenario.repeat > 1, lead_s=lead_s)


def _in_container(launch: Launch, site: Site) -> Launch:
    """The trainer's Python, which prepares the data, is in there."""
    if not site.container:
        return launch
    return launch._replace(
        set_up=re.sub("(?m)^python ", 'srun --nodes=1 --ntasks=1 "${container[@]}" python ', launch.set_up)
    )


def _site_lines(site: Site) -> Iterator[str]:
    """The only text from outside that runs: a site writes these as shell code."""
    if site.preamble:
        yield "\n# From the site's catalog. Module and conda scripts read variables that are not set."
        yield from ("set +u", site.preamble.strip(), "set -u")
    if site.container:
        yield f"container=(\n  {site.container.strip()}\n)"


def _check(job: Job, prediction: Prediction) -> None:
    cluster, node = job.cluster, job.cluster.gpus_per_node
    if cluster.nodes > 1 and cluster.gpus % node:
        whole = f"{(cluster.nodes - 1) * node:,} or {cluster.nodes * node:,}"
        raise InputError(f"a job on several nodes needs the same GPUs on each; use {whole}", "gpus")
    if job.scenario.repeat > _MOST_ARRAY_RUNS:
        raise InputError(f"a job array holds at most {_MOST_ARRAY_RUNS:,} runs; export them in parts", "repeat")
    limit_s, handover_s = job.job_limit_s or math.inf, prediction.time.reliability.handover_s
    if limit_s < min(prediction.time.high, 2 * handover_s):
        lost = fmt.duration(handover_s)
        raise InputError(f"is too short for a chain, as each job spends {lost} restarting and saving", "job_limit")


def _check_cards(partition: Partition, gpu: Gpu, catalog: Catalog) -> None:
    """A job must never be given a smaller card than was planned."""
    if not partition.candidates and not can_stand_for(gpu, partition, catalog):
        raise InputError(
            f"its type {quoted(partition.gres_type)} may have less memory than {gpu.id}; "
            "say which GPU each type is, under [gres] in your catalog",
            "partition",
        )
    if smaller := smaller_lookalikes(partition, gpu, catalog):
        raise InputError(
            f"Slurm can't tell its {gpu.id} from its {fmt.listed(smaller, 'and')}, so the job could get less memory "
            f"than was planned; plan for {smaller[0]}, or use another partition",
            "partition",
        )


def needs_chain(job: Job, prediction: Prediction) -> bool:
    outlasts_a_job = prediction.time.high > (job.job_limit_s or math.inf)
    return outlasts_a_job or expected_failures(prediction) >= LEAST_EXPECTED_FAILURES


def sbatch_script(
    job: Job, prediction: Prediction, launch: Launch, planned_keys: Mapping[str, object], folder: Path | None
) -> str:
    """`folder` holds the job's files. Without one, the script writes them beside the checkpoints."""
    if not launch.is_trial:
        _check(job, prediction)
    if job.partition and job.partition.name != LOCAL_PARTITION:
        _check_cards(job.partition, job.cluster.gpu, job.catalog)
    is_chain, is_array = needs_chain(job, prediction) and not launch.is_trial, job.scenario.repeat > 1
    launch, home = _in_container(launch, job.catalog.site), "$JOB" if folder else "$PWD"
    environment = {
        "GPUS_PER_NODE": job.cluster.gpus // job.cluster.nodes,
        "CHECKPOINTS": f'"${{CHECKPOINTS:-{home}/checkpoints/{parts.checkpoint_folder(job)}}}"',
        "MASTER_PORT": "$((20000 + SLURM_JOB_ID % 10000))",
        "SRUN_CPUS_PER_TASK": '"${SLURM_CPUS_PER_TASK:-1}"  # srun stopped inheriting it in Slurm 22.05',
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": 1,
        **launch.environment,
    }
    seed = f'{launch.seed_option}"$SLURM_ARRAY_TASK_ID"' if is_array and launch.seed_option else ""
    lines = [
        "#!/bin/bash",
        *(() if launch.is_trial else _directive_lines(job, prediction, is_chain)),
        "# shellcheck disable=SC2016  # single-quoted commands are expanded on each node",
        "set -euo pipefail\n",
        *(f"# {fmt.printable(comment)}" for comment in parts.about_plan(job, prediction, launch)),
        *([_ABOUT_ARRAY] if is_array else []),
        *parts.planned_keys_lines(planned_keys),
        "",
        *([f"JOB={shlex.quote(str(folder.absolute()))}"] if folder else []),
        *parts.variable_lines(launch),
        *parts.guard_lines(launch, is_in_folder=bool(folder)),
        *(f"export {name}={value}" for name, value in environment.items()),
        'CHECKPOINTS=$(realpath -m "$CHECKPOINTS")',
        *([_OWN_FOLDER] if is_array else []),
        'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        "export MASTER_ADDR",
        *_site_lines(job.catalog.site),
        'mkdir -p "$CHECKPOINTS"',
        *(["JOB=$CHECKPOINTS", *parts.file_lines(launch)] if launch.files and not folder else []),
        "",
        *parts.argument_lines(launch, more=seed, needs_last_checkpoint=is_chain),
        _run(job, prediction, launch, is_chain),
    ]
    return "\n".join(lines)

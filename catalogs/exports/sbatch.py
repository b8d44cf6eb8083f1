"""A Slurm job script. What the user typed reaches it only as a comment or a quoted word."""

import hashlib
import math
import re
from collections.abc import Iterator

from llmplan.catalogs.exports.chain import LEAST_EXPECTED_FAILURES, TIME_MARGIN, chain_script, expected_failures
from llmplan.catalogs.folders import part_of
from llmplan.catalogs.trainers.launching import Launch
from llmplan.catalogs.trainers.writing import Export, quoted_flags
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


def _job_name(job: Job) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", job.scenario.name or job.model.id).strip("-.")[:60] or "llmplan"


def _checkpoint_folder(job: Job) -> str:
    """A job resumes from what it finds there, so the name holds a digest of what is trained, and on what."""
    data, objective = job.data, job.objective
    recipe = job.recipe._asdict() | {"framework": job.recipe.framework.name}
    shapes = job.shape.model_dump_json(), objective.teacher and objective.teacher.name, job.media
    lengths = data.tokens, data.seq_len, data.global_batch, data.sequences_per_step, data.filling
    aim = objective.kind.name, objective.reference, objective.responses
    extras = job.scenario.model, job.scenario.name, job.scenario.mtp_layers, job.scenario.train_vision
    what = repr((shapes, recipe, lengths, aim, extras, job.cluster.gpu.id, job.cluster.gpus, job.pins))
    return f"{_job_name(job)}-{hashlib.sha256(what.encode()).hexdigest()[:6]}"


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


def _directives(job: Job, prediction: Prediction, is_chain: bool) -> Iterator[str]:
    cluster, limit_s, is_array = job.cluster, job.job_limit_s or math.inf, job.scenario.repeat > 1
    # Time to end a step and save; Slurm may also send its signal a minute early.
    lead_s = 2 * prediction.speed.step_s + _saving_s(job, prediction) + 2 * MINUTE_S
    wanted_s = prediction.time.high * TIME_MARGIN + job.scenario.restart_time + _saving_s(job, prediction)
    yield f"job-name={_job_name(job)}"
    if account := job.catalog.site.account:
        yield f"account={_word(account, 'site.account')}"
    yield f"nodes={cluster.nodes}"
    yield "ntasks-per-node=1"
    yield from _node_resources(job, prediction, cluster.gpus // cluster.nodes)
    yield f"time={slurm_time(min(limit_s, MINUTE_S * math.ceil(wanted_s / MINUTE_S)))}"
    if is_array:
        yield _array(job)
    yield "output=%x-%A_%a.out" if is_array else "output=%x-%j.out"
    yield "requeue"
    yield "open-mode=append"  # a requeued job would empty its log
    if is_chain:
        yield f"signal=B:USR1@{int(min(lead_s, limit_s / 2, _MOST_SIGNAL_LEAD_S))}"


def _comments(job: Job, prediction: Prediction, launch: Launch) -> Iterator[str]:
    time, layout = prediction.time, prediction.layout
    for label, text in (
        ("Name", job.scenario.name),
        ("Notes", job.scenario.notes),
        ("Model", job.model.name),
    ):
        yield from (f"{label}: {line}" for line in (text or "").splitlines())
    yield f"Plan: {job.cluster.label}, {layout.label}, accumulation {layout.accumulation}"
    yield f"Predicted: {fmt.duration_range(time.seconds, time.low, time.high)}"
    yield from (f"Note: {note}" for note in launch.notes)
    if job.scenario.repeat > 1:
        yield "Each task of the array is one run. Choose what differs between them by $SLURM_ARRAY_TASK_ID, below."
    yield "To go on from the checkpoints of another plan, set CHECKPOINTS to its folder."
    yield "Arguments given to this script go on to the training program."


def _run(job: Job, prediction: Prediction, launch: Launch, is_chain: bool) -> str:
    srun = "srun --kill-on-bad-exit=1" + ' "${container[@]}"' * bool(job.catalog.site.container)
    command = f'{launch.launcher} \\\n    {launch.entry} "${{arguments[@]}}"'
    if not is_chain:
        return f"{srun} {command}\n"
    lead_s = min(_saving_s(job, prediction), (job.job_limit_s or math.inf) / 2)
    return chain_script(prediction, launch, srun=srun, command=command, is_array=job.scenario.repeat > 1, lead_s=lead_s)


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


def export_sbatch(job: Job, prediction: Prediction) -> Export:
    _check(job, prediction)
    if job.partition and job.partition.name != LOCAL_PARTITION:
        _check_cards(job.partition, job.cluster.gpu, job.catalog)
    outlasts_a_job = prediction.time.high > (job.job_limit_s or math.inf)
    is_chain = outlasts_a_job or expected_failures(prediction) >= LEAST_EXPECTED_FAILURES
    launch: Launch = part_of(job.recipe.framework.launcher or "generic", "launching", "launch")(
        job, prediction, is_chain
    )
    is_seeded = job.scenario.repeat > 1 and launch.takes_seed
    environment = {
        "GPUS_PER_NODE": job.cluster.gpus // job.cluster.nodes,
        "CHECKPOINTS": f'"${{CHECKPOINTS:-$PWD/checkpoints/{_checkpoint_folder(job)}}}"',
        "MASTER_PORT": "$((20000 + SLURM_JOB_ID % 10000))",
        "SRUN_CPUS_PER_TASK": '"${SLURM_CPUS_PER_TASK:-1}"  # srun stopped inheriting it in Slurm 22.05',
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": 1,
        **launch.environment,
    }
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{directive}" for directive in _directives(job, prediction, is_chain)),
        "# shellcheck disable=SC2016  # single-quoted commands are expanded on each node",
        "set -euo pipefail\n",
        *(f"# {fmt.printable(comment)}" for comment in _comments(job, prediction, launch)),
        "",
        *(f"export {name}={value}" for name, value in environment.items()),
        *([_OWN_FOLDER] if job.scenario.repeat > 1 else []),
        'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        "export MASTER_ADDR",
        *_site_lines(job.catalog.site),
        'mkdir -p "$CHECKPOINTS"\n',
        "arguments=(",
        *(f"  {words}" for words in (*quoted_flags(launch.flags), launch.extra_arguments) if words),
        *(['  --seed "$SLURM_ARRAY_TASK_ID"'] if is_seeded else []),
        '  "$@"',
        ")",
        *([f"last_checkpoint() {{\n{launch.last_checkpoint}\n}}"] if is_chain or launch.resume else []),
        launch.set_up + launch.resume,
        _run(job, prediction, launch, is_chain),
    ]
    return Export("\n".join(lines), f"{_job_name(job)}.sbatch", launch.notes)

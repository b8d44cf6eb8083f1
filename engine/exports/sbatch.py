"""A Slurm job script. What the user typed reaches it only as a comment or a quoted word."""

import math
import re
from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.exports.common import Export, quoted_flags
from llmplan.engine.exports.launch import Launch, launch_for
from llmplan.engine.facts.hardware import LOCAL_PARTITION
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction
from llmplan.engine.units import MINUTE_S

TIME_MARGIN = 1.1  # on the slow end of the range
USUAL_CPUS_PER_GPU = 8
USUAL_HOST_GIB_PER_GPU = 32
_MOST_SIGNAL_LEAD_S = 65_535  # Slurm's limit

_SIGNAL_WORKERS = """\
# The launcher would kill its workers too soon to save, so they are signalled directly.
  srun --overlap bash -c 'pkill -TERM -P "$(cat "$0")"' "$pid_file" || true"""
_CHAIN = """\
job_number=${{LLMPLAN_JOB_NUMBER:-1}}
max_jobs={max_jobs}
out_of_time=0
pid_file=/tmp/llmplan-$SLURM_JOB_ID.pid
on_time_warning() {{
  out_of_time=1
  {stop}
}}
trap on_time_warning USR1

srun --kill-on-bad-exit=1 bash -c 'echo $$ >"$0" && exec "$@"' "$pid_file" \\
  {command} &
step=$!
status=0
wait "$step" || status=$?
if ((out_of_time && status > 128)); then  # the signal cut the wait short
  status=0
  wait "$step" || status=$?
fi
{forgive}
if ((status != 0)); then
  echo "Training failed with status $status, so no further job is submitted." >&2
  exit "$status"
elif ((out_of_time && job_number >= max_jobs)); then
  echo "Not finished after $max_jobs jobs; submit this script again to go on." >&2
  exit 1
elif ((out_of_time)); then
  LLMPLAN_JOB_NUMBER=$((job_number + 1)) sbatch --export=ALL --dependency="afterok:$SLURM_JOB_ID" "$0" "$@"
fi
"""
_FORGIVE_STOP = "if ((out_of_time && (status == 137 || status == 143))); then status=0; fi  # we stopped it"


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


def _node_resources(job: Job, prediction: Prediction, gpus: int) -> Iterator[str]:
    partition = job.partition if job.partition and job.partition.name != LOCAL_PARTITION else None
    if job.scenario.partition and job.scenario.partition != LOCAL_PARTITION:
        name = partition.name if partition else job.scenario.partition.removesuffix("*")
        yield f"partition={_word(name, 'partition')}"
    typed = f"{_word(partition.gres_type, 'partition')}:" if partition and partition.gres_type else ""
    yield f"gres=gpu:{typed}{gpus}"
    if partition and partition.constraint:
        yield f"constraint={_word(partition.constraint, 'partition')}"
    share = min(1, gpus / (partition.gpus_per_node if partition else job.cluster.gpus_per_node))
    cpus = partition.cpus_per_node * share if partition and partition.cpus_per_node else USUAL_CPUS_PER_GPU * gpus
    yield f"cpus-per-task={max(1, int(cpus))}"
    needed_gib = USUAL_HOST_GIB_PER_GPU * gpus + prediction.memory.host_gib_per_node
    if partition and partition.memory_mb_per_node:
        needed_gib = min(needed_gib, 0.95 * partition.memory_mb_per_node / 1024)
    yield "mem=0" if share == 1 else f"mem={max(1, int(needed_gib))}G"


def _directives(job: Job, prediction: Prediction, is_chain: bool) -> Iterator[str]:
    cluster, reliability, limit_s = job.cluster, prediction.time.reliability, job.job_limit_s or math.inf
    wanted_s = prediction.time.high * TIME_MARGIN + reliability.handover_s
    yield f"job-name={_job_name(job)}"
    if account := job.catalog.site.account:
        yield f"account={_word(account, 'site.account')}"
    yield f"nodes={cluster.nodes}"
    yield "ntasks-per-node=1"
    yield from _node_resources(job, prediction, cluster.gpus // cluster.nodes)
    yield f"time={slurm_time(min(limit_s, MINUTE_S * math.ceil(wanted_s / MINUTE_S)))}"
    yield "output=%x-%j.out"
    if is_chain:  # time to end a step and write twice over; Slurm may also send it a minute early
        lead_s = 2 * (prediction.speed.step_s + reliability.write_s) + 2 * MINUTE_S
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
    yield "Arguments given to this script go on to the training program."


def _run(job: Job, prediction: Prediction, launch: Launch, is_chain: bool) -> str:
    command = f'{launch.launcher} \\\n    {launch.entry} "${{arguments[@]}}"'
    if not is_chain:
        return f"srun --kill-on-bad-exit=1 {command}\n"
    time = prediction.time
    return _CHAIN.format(
        max_jobs=time.reliability.jobs(time.training_s * time.high / time.seconds * TIME_MARGIN) + 1,
        stop=_SIGNAL_WORKERS if launch.saves_on_signal else 'kill -TERM "$step" || true',
        forgive="" if launch.saves_on_signal else _FORGIVE_STOP,
        command=command,
    )


def export_sbatch(job: Job, prediction: Prediction) -> Export:
    cluster, node = job.cluster, job.cluster.gpus_per_node
    if cluster.nodes > 1 and cluster.gpus % node:
        whole = f"{(cluster.nodes - 1) * node:,} or {cluster.nodes * node:,}"
        raise InputError(f"a job on several nodes needs the same GPUs on each; use {whole}", "gpus")
    is_chain = prediction.time.high > (job.job_limit_s or math.inf)
    if is_chain and 2 * prediction.time.reliability.handover_s > (job.job_limit_s or 0):
        lost = fmt.duration(prediction.time.reliability.handover_s)
        raise InputError(f"is too short for a chain, as each job spends {lost} restarting and saving", "job_limit")
    launch = launch_for(job, prediction, is_chain=is_chain)
    environment = {
        "GPUS_PER_NODE": cluster.gpus // cluster.nodes,
        "CHECKPOINTS": f'"${{CHECKPOINTS:-checkpoints/{_job_name(job)}}}"',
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
        'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)',
        "export MASTER_ADDR",
        'mkdir -p "$CHECKPOINTS"\n',
        "arguments=(",
        *(f"  {words}" for words in (*quoted_flags(launch.flags), launch.extra_arguments, '"$@"') if words),
        ")",
        launch.set_up,
        _run(job, prediction, launch, is_chain),
    ]
    return Export("\n".join(lines), f"{_job_name(job)}.sbatch", launch.notes)

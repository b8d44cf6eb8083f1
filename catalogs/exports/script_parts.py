"""What run.sh and a Slurm script share. What the user typed reaches them only as a comment or a quoted word."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import tomli_w

from llmplan.catalogs.trainers.launching import ACCELERATE_FILE, Launch
from llmplan.catalogs.trainers.values import FILL_IN, PLANNED_KEYS_MARK
from llmplan.catalogs.trainers.writing import quoted_flags
from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_ACCELERATE = f'accelerate launch --config_file "$JOB/{ACCELERATE_FILE}"'
_MAIN_PROCESS = '--main_process_ip "$MASTER_ADDR" --main_process_port "$MASTER_PORT"'
_MARKED = FILL_IN.replace("_", "[_]")  # so that the search doesn't find itself


def job_name(job: Job) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", job.scenario.name or job.model.id).strip("-.")[:60] or "llmplan"


def checkpoint_folder(job: Job) -> str:
    """A job resumes from what it finds there, so the name holds a digest of what is trained, and on what."""
    scenario, data, objective = job.scenario, job.data, job.objective
    recipe = job.recipe._asdict() | {"framework": job.recipe.framework.name}
    shapes = job.shape.model_dump_json(), objective.teacher and objective.teacher.name, job.media
    lengths = data.tokens, data.seq_len, data.global_batch, data.sequences_per_step, data.filling
    aim = objective.kind.name, objective.reference, objective.responses
    extras = scenario.model, scenario.name, scenario.mtp_layers, scenario.train_vision
    launching = scenario.dataset, scenario.learning_rate
    what = repr((shapes, recipe, lengths, aim, extras, launching, job.cluster.gpu.id, job.cluster.gpus, job.pins))
    return f"{job_name(job)}-{hashlib.sha256(what.encode()).hexdigest()[:6]}"


def about_plan(job: Job, prediction: Prediction, launch: Launch) -> Iterator[str]:
    time, layout = prediction.time, prediction.layout
    for label, text in (("Name", job.scenario.name), ("Notes", job.scenario.notes), ("Model", job.model.name)):
        yield from (f"{label}: {line}" for line in (text or "").splitlines())
    yield f"Plan: {job.cluster.label}, {layout.label}, accumulation {layout.accumulation}"
    if launch.is_trial:
        yield "One trial. The script in the folder above starts it, and keeps its log."
        return
    yield f"Predicted: {fmt.duration_range(time.seconds, time.low, time.high)}"
    yield from (f"Note: {note}" for note in launch.notes)
    yield "To go on from the checkpoints of another plan, set CHECKPOINTS to its folder."
    yield "Arguments given to this script go on to the training program."


def planned_keys_lines(keys: Mapping[str, object]) -> list[str]:
    lines = [tomli_w.dumps({key: KEYS[key].kind.write(value)}).strip() for key, value in keys.items()]
    title = ["# What llmplan plan needs to know, beside the options:"] if keys else []
    return [*title, *(PLANNED_KEYS_MARK + each for each in lines)]


def variable_lines(launch: Launch) -> list[str]:
    return [f"{name}={shlex.quote(value)}  # {about}" for name, value, about in launch.variables]


def file_lines(launch: Launch) -> Iterator[str]:
    """For a script that stands alone, and so writes the job's files itself."""
    for folder in dict.fromkeys(str(Path(name).parent) for name in launch.files if "/" in name):
        yield f'mkdir -p "$JOB/{folder}"'
    for name, text in launch.files.items():
        marker = "END_OF_FILE"
        while marker in text:
            marker += "_"
        yield f"cat >\"$JOB/{name}\" <<'{marker}'\n{text}{marker}"


def guard_lines(launch: Launch, *, is_in_folder: bool, folder: str = "$JOB") -> list[str]:
    marked = [f'"{folder}/{name}"' for name, text in launch.files.items() if FILL_IN in text] if is_in_folder else []
    if not any(FILL_IN in text for text in (*launch.files.values(), *variable_lines(launch))):
        return []
    searched = " ".join(['"$0"', *marked])
    return [
        f"if grep -Hn '{_MARKED}' {searched} >&2; then",
        '  echo "Only you can supply what is marked above. Then start this again." >&2',
        "  exit 2",
        "fi",
    ]


def argument_lines(launch: Launch, *, more: str = "", needs_last_checkpoint: bool = False) -> list[str]:
    words = (*quoted_flags(launch.flags), launch.extra_arguments, more, '"$@"')
    function = [f"last_checkpoint() {{\n{launch.last_checkpoint}\n}}"] if needs_last_checkpoint or launch.resume else []
    return ["arguments=(", *(f"  {each}" for each in words if each), ")", *function, launch.set_up + launch.resume]


def work_folder(launch: Launch) -> str | None:
    """As a word of the shell."""
    if isinstance(launch.work_folder, Path):
        return shlex.quote(str(launch.work_folder))
    return launch.work_folder and '"$JOB"'


def starter_under_slurm(launch: Launch, job: Job) -> str:
    """Only srun's own task knows its node's rank."""
    address = "$MASTER_ADDR:$MASTER_PORT"
    if launch.starter == "python" or (launch.starter == "ray" and job.cluster.nodes == 1):
        return "python"
    if launch.starter == "variables":
        processes = 'NPROC_PER_NODE="$GPUS_PER_NODE" NNODES="$SLURM_NNODES"'
        return (
            f"""env {processes} bash -c 'NODE_RANK=$SLURM_NODEID exec "$@"' launcher"""
            if _has_workers(launch, job)
            else "env"
        )
    return {
        "torchrun": 'torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="$GPUS_PER_NODE" --rdzv-id="$SLURM_JOB_ID" \\\n'
        f'    --rdzv-backend=c10d --rdzv-endpoint="{address}"',
        "accelerate": """bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' accelerate \\\n"""
        f'    --config_file "$JOB/{ACCELERATE_FILE}" {_MAIN_PROCESS}',
        "ray": f'ray symmetric-run --address "{address}" --min-nodes "$SLURM_NNODES" --num-gpus "$GPUS_PER_NODE" \\\n'
        '    --num-cpus "$SRUN_CPUS_PER_TASK" -- python',
    }[launch.starter]


def _has_workers(launch: Launch, job: Job) -> bool:
    """DeepSpeed and FSDP need a launcher even on one GPU."""
    return job.cluster.gpus > 1 or job.recipe.offload != "none" or any(name.endswith(".json") for name in launch.files)


def starter_by_hand(launch: Launch, job: Job) -> str:
    nodes, per_node = job.cluster.nodes, job.cluster.gpus // job.cluster.nodes
    if launch.starter == "variables":
        several = f" NNODES={nodes}" * (nodes > 1)
        return f"env NPROC_PER_NODE={per_node}{several}" if _has_workers(launch, job) else "env"
    if nodes == 1:
        on_one = {"torchrun": f"torchrun --standalone --nproc-per-node {per_node}", "accelerate": _ACCELERATE}
        return on_one.get(launch.starter, "python")
    return {
        "torchrun": f'torchrun --nnodes {nodes} --nproc-per-node {per_node} --node-rank "$NODE_RANK" \\\n'
        '  --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT"',
        "accelerate": f'{_ACCELERATE} --machine_rank "$NODE_RANK" \\\n  {_MAIN_PROCESS}',
        "ray": f'ray symmetric-run --address "$MASTER_ADDR:$MASTER_PORT" --min-nodes {nodes} -- python',
    }[launch.starter]

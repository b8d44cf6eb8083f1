"""A job as a folder: the trainer's files, the packages that it needs, and a run.sh that starts it."""

import re
from collections.abc import Iterator, Mapping

from llmplan.catalogs.exports import script_parts as parts
from llmplan.catalogs.trainers.launching import Launch
from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

RUN_SCRIPT, REQUIREMENTS = "run.sh", "requirements.txt"
_BUILT_AGAINST_TORCH = ("flash-attn", "transformer-engine[pytorch]", "mamba-ssm", "causal-conv1d")


def _devices(job: Job) -> Iterator[str]:
    if job.cluster.nodes > 1:
        yield f"# Start this on each of the {job.cluster.nodes} nodes, from a folder that they share."
        yield "export MASTER_ADDR=${MASTER_ADDR:?set it to the first node} MASTER_PORT=${MASTER_PORT:-29500}"
        yield "export NODE_RANK=${NODE_RANK:?set it to 0 on the first node, 1 on the next and so on}"
    elif job.cluster.gpus == 1:
        yield "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}  # or a trainer would take all that it sees"


def run_script(job: Job, prediction: Prediction, launch: Launch, planned_keys: Mapping[str, object]) -> str:
    folder = parts.work_folder(launch)
    if job.cluster.nodes > 1:  # the others wait for it, at the rendezvous
        launch = launch._replace(set_up=re.sub("(?m)^python ", "[[ $NODE_RANK != 0 ]] || python ", launch.set_up))
    lines = [
        "#!/bin/bash",
        *(f"# {fmt.printable(comment)}" for comment in parts.about_plan(job, prediction, launch)),
        *parts.planned_keys_lines(planned_keys),
        "set -euo pipefail\n",
        'JOB=$(cd "$(dirname "$0")" && pwd)',
        *parts.variable_lines(launch),
        *parts.guard_lines(launch, is_in_folder=True),
        f'CHECKPOINTS=$(realpath -m "${{CHECKPOINTS:-$JOB/checkpoints/{parts.checkpoint_folder(job)}}}")',
        'mkdir -p "$CHECKPOINTS"',
        *(f"export {name}={value}" for name, value in launch.environment.items()),
        *_devices(job),
        *([f"cd {folder}"] if folder else []),
        "",
        *parts.argument_lines(launch),
        f'exec {parts.starter_by_hand(launch, job)} {launch.entry} "${{arguments[@]}}"\n',
    ]
    return "\n".join(lines)


def requirements(launch: Launch) -> str:
    packages = list(dict.fromkeys(launch.packages))
    lines = ["# What the prediction counts on. Without one of its kernels, a run is slower or needs more memory."]
    if built := [package for package in packages if package in _BUILT_AGAINST_TORCH]:
        lines.append(f"# Install PyTorch first, and give pip --no-build-isolation, for {fmt.listed(built, 'and')}.")
    return "\n".join([*lines, *packages]) + "\n"


def folder_files(
    job: Job, prediction: Prediction, launch: Launch, planned_keys: Mapping[str, object]
) -> dict[str, str]:
    return {
        RUN_SCRIPT: run_script(job, prediction, launch, planned_keys),
        **launch.files,
        REQUIREMENTS: requirements(launch),
    }

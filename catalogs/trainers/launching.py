"""How a trainer is started on a node, and stopped for a checkpoint: what its launching.py's `launch` gives."""

from typing import NamedTuple

from llmplan.catalogs.trainers.writing import Flag


class Launch(NamedTuple):
    """`flags` are quoted for the shell. The other fields are shell code, and hold nothing that a user typed."""

    entry: str
    flags: list[Flag]
    extra_arguments: str
    environment: dict[str, str]
    notes: tuple[str, ...]
    last_checkpoint: str  # prints something that changes with each whole checkpoint
    set_up: str = ""
    resume: str = ""  # where the program doesn't find its last whole checkpoint itself
    launcher: str = (
        'torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="$GPUS_PER_NODE" --rdzv-id="$SLURM_JOB_ID" \\\n'
        '    --rdzv-backend=c10d --rdzv-endpoint="$MASTER_ADDR:$MASTER_PORT"'
    )
    saves_on_signal: bool = True
    takes_seed: bool = False  # as --seed

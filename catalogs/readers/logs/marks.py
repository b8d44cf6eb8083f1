"""The lines of a log that are not steps: failures, and the settings that a job prints as it starts."""

import re

from llmplan.catalogs.readers.logs.formats import found_in
from llmplan.catalogs.readers.logs.quantities import Values

# By plain text that is quick to search for. Slurm's wording is that of src/slurmd/slurmstepd/req.c.
EVALUATION_FRAME = ", in evaluation_loop"  # of a traceback. It is no failure itself, but says where one happened
FAILURES = {
    " out of memory": "oom",
    "Watchdog caught collective operation timeout": "nccl",
    "found NaN in local": "nan",
    "nan loss encountered": "nan",
    "loss scale already at minimum": "nan",
    " CANCELLED AT ": "cancelled",
    "error: Node failure on": "node_failure",
    "kill event": "host_oom",
    ": Out Of Memory": "host_oom",
    "Traceback (most recent call last)": "crash",
    EVALUATION_FRAME: "",
}
_SLURM_REASONS = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preemption",
    "JOB REQUEUE": "preemption",
    "NODE FAILURE": "node_failure",
}
# What the line must also hold, where one search stands for several spellings.
_SPELLINGS = {" out of memory": r"(?:CUDA|HIP|XPU)(?: error:)? out of memory", "kill event": r"oom[-_]kill event"}
_SLURM_ENDING = re.compile(r"\*\*\* (?:JOB|STEP) .*? CANCELLED AT \S+(?: DUE TO ([A-Z ]+[A-Z]))?")

HEADERS = {
    "world size: ": r"(?:using|Distributed) world size: <gpus>",
    "tensor-model-parallel size: ": r"tensor-model-parallel size: <tp>,.*pipeline-model-parallel size: <pp>",
    "_size .....": r" (?:global_batch_size \.+ <batch>|micro_batch_size \.+ <micro_batch>)",
    " seq_length .....": r" seq_length \.+ <seq_len>",
    "Total train batch size": r"Total train batch size .*= <batch>",
    "batch size per device = ": r"batch size per device = <micro_batch>",
    "Gradient Accumulation steps = ": r"steps = <accumulation>",
    "Total optimization steps = ": r"steps = <total_steps>",
    "Num Epochs = ": r"Num Epochs = <epochs>",
    "Total batch size ": r"Total batch size <step_tokens> =>",
    "Tokens / micro-batch / rank": r"rank: <micro_batch> x <seq_len>",
    "tokens per iteration will be": r"will be: <step_tokens>",
    "Trainer is initialized with": r"global batch size <batch>,.*sequence length <seq_len>, total steps <total_steps>",
    "Total training steps: ": r"Total training steps: <total_steps>",
    "'n_gpus_per_node': ": r"'n_gpus_per_node': <gpus_per_node>",
    "'nnodes': ": r"'nnodes': <nodes>",
}


def failure_in(marker: str, line: str) -> str | None:
    kind = FAILURES[marker]
    if not re.search(_SPELLINGS.get(marker, ""), line):
        return None
    if kind != "cancelled":
        return kind
    match = _SLURM_ENDING.search(line)
    return _SLURM_REASONS.get(match[1], kind) if match else None


def settings_in(marker: str, line: str) -> Values:
    return {name: value for name, value in (found_in(line, HEADERS[marker]) or {}).items() if 1 <= value < 1e12}

"""The lines of a log that are not steps: failures, and the settings that a job prints as it starts."""

import re

from llmplan.catalogs.readers.logs.formats import found_in
from llmplan.catalogs.readers.logs.quantities import Values, number
from llmplan.engine.tracking.readings import IN_EVALUATION, Fallback

# By plain text that is quick to search for. Slurm's wording is that of src/slurmd/slurmstepd/req.c.
OUT_OF_MEMORY = " out of memory"
FAILURES = {
    OUT_OF_MEMORY: "oom",
    "Watchdog caught collective operation timeout": "nccl",
    "found NaN in local": "nan",
    "nan loss encountered": "nan",
    "loss scale already at minimum": "nan",
    " CANCELLED AT ": "cancelled",
    "error: Node failure on": "node_failure",
    "kill event": "host_oom",
    ": Out Of Memory": "host_oom",
    "Traceback (most recent call last)": "crash",
}
_SLURM_REASONS = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preemption",
    "JOB REQUEUE": "preemption",
    "NODE FAILURE": "node_failure",
}
# What the line must also hold, where one search stands for several spellings.
_SPELLINGS = {
    # Advice names the error too, but not as an exception does.
    OUT_OF_MEMORY: r"(?:CUDA|HIP|XPU)(?: error: out of memory| out of memory\. Tried)"
    r"""|(?:(?:[Ee]rror|Exception|evalue)\W+|^\W*(?:\w+\W+)?)(?:CUDA|HIP|XPU) out of memory(?! error)""",
    "kill event": r"oom[-_]kill event",
}
SAVES = ("aving checkpoint", "aving model checkpoint", "aving the checkpoint", "aving a full checkpoint")
# By the functions in a traceback, as Python or IPython prints it. The first that is there says most.
_PHASES = {
    IN_EVALUATION: "evaluation_loop|prediction_step",
    "while saving": "save_pretrained\\w*|_save_checkpoint|save_model",
    "while loading the model": "from_pretrained|_move_model_to_device|prepare_model_for_kbit\\w+",
    "while generating": "generate|_generate_and_score_completions",
    "in the loss, which holds the logits": "\\w*cross_entropy\\w*|ForCausalLMLoss|\\w*log_softmax|entropy_from_logits",
    "in the optimizer's step": "_init_group|init_state|\\w+_tensor_adamw?|_fused_adamw?",
    "in the backward pass": "backward",
    "in attention": "(?:eager|sdpa)_attention_forward",
    "in the forward pass": "forward",
}
_SIZE = r"([0-9.]{1,9}) ([MG])iB"
_SIZES = {"wanted_gib": f"Tried to allocate {_SIZE}", "capacity_gib": f"capaci?ty of {_SIZE}|{_SIZE} total capacity"}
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
    # Megatron's, from each stage. After one step, the peak lacks the optimizer's state.
    " iterations) memory (MB)": r"after (?!1 )\d+ iterations.*max allocated: <allocated_mib>",
    "'n_gpus_per_node': ": r"'n_gpus_per_node': <gpus_per_node>",
    "'nnodes': ": r"'nnodes': <nodes>",
}

# As Megatron core 0.21, transformers 4 and 5, and NCCL word them.
_NO_SCAN_KERNELS = Fallback(
    "linear attention or Mamba runs in plain PyTorch", "install flash-linear-attention or mamba-ssm, and causal-conv1d"
)
FALLBACKS = {
    "Transformer Engine and Apex are not installed": Fallback(
        "Transformer Engine is not installed", "pip install 'transformer-engine[pytorch]'"
    ),
    "The fast path is not available because": _NO_SCAN_KERNELS,
    "falling back to its reference PyTorch implementation": _NO_SCAN_KERNELS,
    "NCCL INFO Using network Socket": Fallback("NCCL runs over TCP", "ask for the cluster's NCCL plugin and settings"),
}
GPU_BANNER = ". Num GPUs = "  # Unsloth's
_GPU_IN_BANNER = re.compile(r"\|\s+([\w -]{2,60})\. Num GPUs = \d+\. Max memory: ([0-9.]{1,9}) GB")


def gpu_in(line: str) -> tuple[str, Values]:
    found = _GPU_IN_BANNER.search(line)
    return (found[1], {"capacity_gib": number(found[2]) or 0}) if found else ("", {})


def failure_in(marker: str, line: str) -> str | None:
    kind = FAILURES[marker]
    if not re.search(_SPELLINGS.get(marker, ""), line):
        return None
    if kind != "cancelled":
        return kind
    match = _SLURM_ENDING.search(line)
    return _SLURM_REASONS.get(match[1], kind) if match else None


def settings_in(marker: str, line: str, before: Values) -> Values:
    found = {name: value for name, value in (found_in(line, HEADERS[marker]) or {}).items() if 1 <= value < 1e12}
    if "allocated_mib" in found:
        return {"allocated_gib": max(found["allocated_mib"] / 1024, before.get("allocated_gib", 0))}
    return found


def phase_of(traceback: str) -> str:
    """Where memory ran out. Empty if the text doesn't say."""
    last = traceback[max(0, traceback.rfind("Traceback (most recent")) :]
    return next((phase for phase, names in _PHASES.items() if re.search(rf"\bin (?:\w+\.)?(?:{names})\b", last)), "")


def memory_in(line: str) -> Values:
    """The sizes in PyTorch's message."""
    sizes = {}
    for name, pattern in _SIZES.items():
        if match := re.search(pattern, line):
            digits, unit = filter(None, match.groups())
            sizes[name] = (number(digits) or 0) / (1024 if unit == "M" else 1)
    return sizes

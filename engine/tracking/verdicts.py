"""Whether a speed is normal, and what would explain one that is not."""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import PLAIN_GENERATION
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.model_advice import optional_packages
from llmplan.engine.planning import pinned_to, plan_changed
from llmplan.engine.prediction import Prediction
from llmplan.engine.speed.throughput import CAUSES, most_mfu
from llmplan.engine.tracking.measurement import History
from llmplan.engine.tracking.readings import IN_EVALUATION, Event
from llmplan.engine.tracking.stretches import Stretch, save_stall_s, stall_share


class Suspect(NamedTuple):
    cause: str
    changes: dict[str, object]  # to the job, that would have it so
    fix: str


_COSTLY_STALL_SHARE = 0.05
EVENT_NAMES = {
    "slowdown": "slowed down",
    "speedup": "sped up",
    "nan": "loss or gradient not finite",
    "divergence": "diverged",
    "oom": "out of GPU memory",
    "host_oom": "out of host memory",
    "nccl": "NCCL time-out",
    "time_limit": "time limit",
    "preemption": "preempted",
    "node_failure": "node failure",
    "cancelled": "cancelled",
    "crash": "an exception",
    "restart": "restarted",
    "spike": "loss spike",
}
_NEXT_STEPS = {
    "nan": "Go back to a checkpoint before that, with a lower learning rate, or BF16 in place of FP16.",
    "divergence": "Go back to a checkpoint before that, with a lower learning rate or other data.",
    "host_oom": "Ask Slurm for more with --mem, or use fewer data-loader workers and less offload.",
    "nccl": "One rank hung or died; look for its own error earlier in the log.",
    "time_limit": "Submit it again, to resume from its last checkpoint.",
    "preemption": "It resumes from its last checkpoint if it is requeued.",
    "node_failure": "Submit it again, to resume from its last checkpoint.",
    "crash": "Read the traceback at the end of the log.",
}
_AFTER_EVALUATION_OOM = (
    "Evaluate one example at a time. If a metric needs the logits, they pile up on the GPU: reduce them batch by batch."
)


def of_ending(ending: Event) -> tuple[str, str]:
    advice = _NEXT_STEPS.get(ending.kind, "")
    if ending.kind == "nan":
        return (
            "diverged",
            f"Diverged: the loss or its gradient has not been finite since step {ending.step:,}. {advice}",
        )
    if ending.kind == "divergence":
        return "diverged", f"Diverged at step {ending.step:,}: {ending.detail}. {advice}"
    when = f"after step {ending.step:,}" if ending.step else "before its first logged step"
    if ending.detail == IN_EVALUATION:
        return "died", f"Stopped {when}: {EVENT_NAMES[ending.kind]} {IN_EVALUATION}. {_AFTER_EVALUATION_OOM}"
    what = f"{EVENT_NAMES[ending.kind]} {ending.detail}".strip()
    return "died", f"Stopped {when}: {what}. {advice}".strip()


def of_stalls(stretches: Sequence[Stretch]) -> Iterator[str]:
    if stall_share(stretches) <= _COSTLY_STALL_SHARE:
        return
    if save_s := save_stall_s(stretches):
        yield f"Stalls come from the saves, of {fmt.duration(save_s)} each. Save less often, or asynchronously."
    else:
        yield "Stalls are costly: look at checkpoint writes, evaluation and the data loader."


def _missing_kernels(job: Job) -> Iterator[Suspect]:
    """Those that the plan counts on, and that a trainer does without in silence."""
    recipe, responses = job.recipe, job.objective.responses
    if recipe.linear_attention_kernels and (packages := optional_packages(job)):
        names = fmt.listed(packages, "and")
        cause = f"{names} not being installed (linear_attention_kernels = false)"
        yield Suspect(cause, {"linear_attention_kernels": False}, f"pip install {' '.join(packages)}")
    if recipe.flash_attention and recipe.framework.kernels.attention == "vendor":
        cause = "FlashAttention-2 running in place of cuDNN or FlashAttention-3"
        yield Suspect(cause, {"attention_kernel": "flash2"}, "use a PyTorch or Transformer Engine with cuDNN attention")
    if recipe.fused_kernels:
        package = "liger-kernel" if recipe.framework.models.fused_model_types else "the trainer's fused kernels"
        yield Suspect("the fused kernels being off", {"fused_kernels": False}, f"install and turn on {package}")
    if responses and responses.has_engine:
        cause = f"model.generate running in place of vLLM (rollout_engine = {PLAIN_GENERATION})"
        yield Suspect(cause, {"rollout_engine": PLAIN_GENERATION, "rollout_tp": None}, "install and turn on vllm")


def _suspects(job: Job) -> Iterator[Suspect]:
    yield from _missing_kernels(job)
    yield Suspect("flash attention being off", {"flash_attention": False}, "install flash-attn, or use sdpa")
    yield Suspect("full recomputation being on", {"recompute": "full"}, "turn activation checkpointing off")
    yield Suspect("compilation being off", {"compiled": False}, "turn torch.compile on")
    yield Suspect("a micro-batch of 1", {"micro_batch": 1}, "raise the micro-batch")
    if not job.scenario.has("precision"):
        yield Suspect("training in FP32", {"precision": "fp32"}, "turn BF16 on")
    if job.data.is_ragged:
        yield Suspect("padding every example to seq_len", {"padding": "max"}, "pad only to the longest, or pack")
    for times in (4, 8, 16, 32, 64):
        gbit = job.cluster.network_gbit_per_gpu / times
        fix = "run with NCCL_DEBUG=INFO; if it says NET/Socket, ask for the cluster's NCCL plugin and settings"
        yield Suspect(f"a network of {gbit:g} Gbit/s a GPU (is NCCL on TCP?)", {"network_gbit_per_gpu": gbit}, fix)


def _likely_cause(job: Job, prediction: Prediction, ratio: float) -> str:
    """The change of one assumption that best explains the shortfall, if any does."""
    pins = pinned_to(job, prediction.layout) | {"global_batch": job.data.global_batch}
    matches = []
    for cause, changes, fix in _suspects(job):
        if (other := plan_changed(job, **pins | changes)) and other.prediction:
            miss = abs(log(prediction.speed.step_s / other.prediction.speed.step_s / ratio))
            # Releases differ twofold in how slow the fallback of linear attention is.
            if miss < abs(log(ratio)) / (1.5 if "linear_attention_kernels" in changes else 3):
                matches.append((miss, cause, fix))
    if matches:
        causes: dict[str, str] = {}  # by their fix, which the networks share
        for _, cause, fix in sorted(matches)[:2]:
            causes.setdefault(fix, cause)
        return f"It would be explained by {fmt.listed(causes.values())}. To fix it: {'; or '.join(causes)}."
    return f"Check the data loader, one slow GPU or node, and {CAUSES[prediction.speed.bottleneck]}."


def impossibility(job: Job, prediction: Prediction, speed: float, *, is_typed: bool) -> str | None:
    expected, gpu, gpus = prediction.speed, job.cluster.gpu, job.cluster.gpus
    mfu = expected.mfu * speed / expected.tokens_per_s_per_gpu
    if mfu <= most_mfu(job):
        return None
    if is_typed and gpus > 1 and expected.low / 2 <= speed / gpus <= 1.5 * expected.high:
        cause = "It looks like the whole job's speed, not one GPU's."
    elif (job.data.filling == "packed" and job.recipe.is_lora) or job.scenario.examples:
        cause = "If the examples are shorter than seq_len, set tokens_per_example and packing; or else gpus and model."
    else:
        cause = "Set gpus, model, gpu and seq_len to what the run uses."
    return f"Impossible: that is {fmt.percent(mfu)} of the {gpu.label}'s peak. {cause}"


def of_speed(job: Job, prediction: Prediction, speed: float, history: History | None) -> tuple[str, str]:
    expected = prediction.speed
    ratio = speed / expected.tokens_per_s_per_gpu
    against = f"at {ratio:.2f}× the prediction"
    if slowdown := history and history.slowdown:
        _, step, detail = slowdown.event
        suspects = "Look for a slow or throttled GPU, a bad link, or a change in the data."
        return "slow", f"Slow since step {step:,}: {detail}, and now {against}. {suspects}"
    if speed > expected.high:
        return "fast", f"Faster than expected, {against}. Check seq_len, gpus and precision."
    if speed < expected.low and history and history.fallbacks:
        causes, fixes = zip(*history.fallbacks, strict=True)
        return "slow", f"Slow, {against}. Its log says that {fmt.listed(causes, 'and')}. To fix it: {'; '.join(fixes)}."
    if speed < expected.low:
        return "slow", f"Slow, {against}. {_likely_cause(job, prediction, ratio)}"
    return "normal", f"Normal for this setup, {against}."

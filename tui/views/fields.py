"""What each key stands at in a job, whether it was set or not, and what was understood by it."""

from collections.abc import Mapping

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import KEYS, SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.layout.layout import Layout
from llmplan.engine.money.calendar import checkpoint_gb_per_s


def _resolved(job: Job, key: str) -> object:
    gpu, data = job.cluster.gpu, job.data
    derived = {
        "model": job.model.id or None,
        "params": job.params,
        "tokens": data.tokens,
        "tokens_per_param": float(f"{data.tokens / job.active_params:.3g}"),
        "gpu": gpu.id,
        "framework": job.recipe.framework.name,
        "job_limit": job.job_limit_s,
        "tflops": job.cluster.rule_tflops,
        "usd_per_gpu_hour": gpu.usd_per_hour,
        "purchase_usd_per_gpu": gpu.purchase_usd,
        "checkpoint_gb_per_s": checkpoint_gb_per_s(job),
        "cores": gpu.fp32_cores,
        "clock_mhz": gpu.boost_mhz,
        "ops_per_cycle": gpu.ops_per_cycle,
    }
    if key in derived:
        return derived[key]
    if key in SHAPE_KEYS:
        return getattr(job.shape, key) if key in ("gated_mlp", "tied_embeddings") or getattr(job.shape, key) else None
    return next(
        (getattr(part, key) for part in (job.recipe, data, job.cluster) if key in part._fields),
        getattr(job.scenario, key),
    )


def value_in_use(job: Job, key: str, layout: Layout | None = None) -> str:
    """As it would be typed. Empty where the key has no value."""
    if job.scenario.has(key) and key != "gpu" and not (key == "model" and job.model.id):
        return KEYS[key].kind.text(getattr(job.scenario, key))
    if key in Layout._fields:
        return KEYS[key].kind.text(getattr(layout, key)) if layout else ""
    value = _resolved(job, key)
    if key in ("params", "tokens") and isinstance(value, int):
        return fmt.compact(value)
    return "" if value is None else KEYS[key].kind.text(value)


def understood(job: Job, key: str) -> str:
    gpu, data = job.cluster.gpu, job.data
    if key in ("model", "params"):
        active = f", {fmt.compact(job.active_params)} active" if job.shape.experts else ""
        return f"{job.model.name}, {job.params:,} parameters{active}"
    if key in ("tokens", "tokens_per_param", "examples", "tokens_per_example", "epochs"):
        return (
            f"{data.tokens:,} tokens ({fmt.figure(data.tokens / job.active_params)} per "
            f"{'active ' * bool(job.shape.experts)}parameter), {data.steps:,} steps"
        )
    if key == "gpu":
        return f"{gpu.name}, {gpu.rule_tflops:g} TFLOPS"
    if key in ("gpus", "gpus_per_node"):
        return f"{fmt.counted(job.cluster.gpus, 'GPU')} on {fmt.counted(job.cluster.nodes, 'node')}"
    if key == "global_batch":
        return f"{data.global_batch:,} sequences, {data.positions_per_step:,} tokens"
    return KEYS[key].kind.echo(getattr(job.scenario, key)) if job.scenario.has(key) else ""


def changes_text(changes: Mapping[str, object]) -> str:
    return ", ".join(
        f"unpin {key}" if value is None else f"{key} = {KEYS[key].kind.text(value)}" for key, value in changes.items()
    )

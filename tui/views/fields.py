"""What each key stands at in a job, whether it was set or not, and what was understood by it."""

import math
from collections.abc import Mapping

from llmplan.engine import formatting as fmt
from llmplan.engine.calendar import checkpoint_gb_per_s
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.generation.engines import OWN_CARD_SHARE
from llmplan.engine.inputs.keys import KEYS, SHAPE_KEYS
from llmplan.engine.jobs.data import VISION
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.model.counts import count_params


def _resolved(job: Job, key: str) -> object:
    gpu, data = job.cluster.gpu, job.data
    derived = {
        "model": job.model.id or None,
        "params": job.params,
        "active_params": job.active_params,
        "image_tokens": job.shape.towers.get(VISION, {}).get("image_tokens"),
        "tokens": data.tokens,
        "steps": data.steps,
        "examples": job.scenario.example_count,
        "tokens_per_example": round(data.mean_example),
        "longest_example": round(data.longest_example),
        "tokens_per_param": float(f"{data.tokens / job.active_params:.3g}"),
        "gpu": gpu.id,
        "framework": job.recipe.framework.name,
        "teacher": job.objective.teacher and job.objective.teacher.name,
        "reference": job.objective.reference,
        "job_limit": job.job_limit_s,
        "tflops": job.cluster.rule_tflops,
        "usd_per_gpu_hour": gpu.usd_per_hour,
        "purchase_usd_per_gpu": gpu.purchase_usd,
        "checkpoint_gb_per_s": checkpoint_gb_per_s(job),
        "cores": gpu.fp32_cores,
        "clock_mhz": gpu.boost_mhz,
        "ops_per_cycle": gpu.ops_per_cycle,
    }
    if responses := job.objective.responses:
        derived |= responses._asdict()
        derived["rollout_memory"] = (
            job.recipe.framework.post_training.engine_share if job.objective.trains else OWN_CARD_SHARE
        )
        derived["prompts_per_step"] = math.ceil(data.sequences_per_step / responses.samples_per_prompt)
    if key in derived:
        return derived[key]
    if key in SHAPE_KEYS:
        return getattr(job.shape, key) if key in ("gated_mlp", "tied_embeddings") or getattr(job.shape, key) else None
    return next(
        (getattr(part, key) for part in (job.recipe, data, job.cluster) if hasattr(part, key)),
        getattr(job.scenario, key),
    )


def applies(job: Job, key: str) -> bool:
    """Whether a key is worth a row of the form when it is not set."""
    scenario, recipe = job.scenario, job.recipe
    conditions = (
        (("active_params",), scenario.params is not None),
        (("mtp_layers",), job.shape.published_mtp_layers > 0),
        (("images_per_example",), VISION in job.shape.towers),
        (("image_tokens", "train_vision"), scenario.images_per_example > 0),
        (("lora_rank", "lora_targets"), recipe.is_lora),
        (("lora_experts",), recipe.is_lora and job.counts.is_moe),
        (("routing", "expert_dispatch"), job.counts.is_moe),
        (("padding",), job.data.filling != "packed"),
        (("fp32_embeddings",), recipe.method == "qlora"),
        (("fp32_logits",), not recipe.fused_loss),
    )
    return key not in idle_keys(job) and all(holds for keys, holds in conditions if key in keys)


def value_in_use(job: Job, key: str, layout: Layout | None = None) -> str:
    """As it would be typed. Empty where the key has no value."""
    if job.scenario.has(key) and key != "gpu" and not (key == "model" and job.model.id):
        return KEYS[key].kind.text(getattr(job.scenario, key))
    if key in Layout._fields:
        return KEYS[key].kind.text(getattr(layout, key)) if layout else ""
    value = _resolved(job, key)
    if key in ("params", "active_params", "tokens") and isinstance(value, int):
        return fmt.compact(value)
    return "" if value is None else KEYS[key].kind.text(value)


def understood(job: Job, key: str) -> str:
    gpu, data = job.cluster.gpu, job.data
    if key in ("model", "params", "active_params"):
        active = f", {fmt.compact(job.active_params)} active" if job.shape.experts else ""
        towers = f", and {fmt.compact(job.counts.towers)} in towers" if job.counts.towers else ""
        return f"{job.model.name}, {job.params:,} parameters{active}{towers}"
    if key in ("tokens", "tokens_per_param", "steps", "examples", "tokens_per_example", "epochs"):
        parameter = "active parameter" if job.shape.experts else "parameter"
        ratio = f"{fmt.figure(data.tokens / job.active_params)} per {parameter}"
        return f"{data.tokens:,} tokens ({ratio}), {fmt.counted(data.steps, 'step')}"
    if key == "teacher" and (teacher := job.objective.teacher):
        return f"{teacher.name}, {count_params(teacher.shape).total:,} parameters"
    if key == "gpu":
        return f"{gpu.name}, {gpu.rule_tflops:g} TFLOPS"
    if key in ("gpus", "gpus_per_node"):
        return f"{fmt.counted(job.cluster.gpus, 'GPU')} on {fmt.counted(job.cluster.nodes, 'node')}"
    if key in ("global_batch", "accumulation"):
        return f"{data.global_batch:,} {job.objective.kind.example_name}, {data.positions_per_step:,} tokens"
    return KEYS[key].kind.echo(getattr(job.scenario, key)) if job.scenario.has(key) else ""


def changes_text(changes: Mapping[str, object]) -> str:
    unset = [key for key, value in changes.items() if value is None]
    settings = [f"{key} = {KEYS[key].kind.text(value)}" for key, value in changes.items() if value is not None]
    return ", ".join([f"unset {fmt.listed(unset, 'and')}", *settings] if unset else settings)


def choices_of(key: str, catalog: Catalog) -> tuple[str, ...]:
    """Empty for a key that takes a number or free text."""
    named = {"model": catalog.models, "gpu": catalog.gpus, "framework": catalog.frameworks}
    return tuple(named.get(key, KEYS[key].kind.choices))

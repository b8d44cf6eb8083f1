"""What each key stands at in a job, whether it was set or not, and what was understood by it."""

import math
from collections.abc import Mapping

from llmplan.engine import formatting as fmt
from llmplan.engine.advice import has_frozen_base
from llmplan.engine.calendar import checkpoint_gb_per_s
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.generation.engines import OWN_CARD_SHARE
from llmplan.engine.inputs.keys import KEYS, SHAPE_KEYS
from llmplan.engine.jobs.evaluation import eval_examples_of, eval_micro_batch_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.learning_rate import learning_rate_of
from llmplan.engine.jobs.media import USUAL_FRAME_SIZE, USUAL_IMAGE_SIZE, VISION
from llmplan.engine.jobs.model_advice import optional_packages
from llmplan.engine.jobs.objective import NO_REWARD_MODEL
from llmplan.engine.jobs.objective_advice import idle_keys
from llmplan.engine.model.counts import count_params


def _attention_kernel(job: Job) -> str:
    if not job.recipe.flash_attention:
        return "eager"
    return "sdpa" if job.recipe.framework.kernels.attention == "vendor" else "flash2"


def _resolved(job: Job, key: str) -> object:
    gpu, data = job.cluster.gpu, job.data
    derived = {
        "model": job.model.id or None,
        "params": job.params,
        "active_params": job.active_params,
        "image_tokens": job.media.images.tokens or None,
        "image_size": None if job.scenario.image_tokens else USUAL_IMAGE_SIZE,
        "video_size": USUAL_FRAME_SIZE,
        "image_max_pixels": job.recipe.framework.vision.image_max_pixels or None,
        "video_max_pixels": job.recipe.framework.vision.video_max_pixels or None,
        "eval_examples": eval_examples_of(job.scenario, data) or None,
        "eval_every": data.eval_every or None,
        "eval_micro_batch": eval_micro_batch_of(job.scenario, job.recipe),
        "reward_model": job.objective.reward_model.name if job.objective.reward_model else NO_REWARD_MODEL,
        "update_epochs": job.objective.update_epochs,
        "attention_kernel": _attention_kernel(job),
        "gpu_memory_gb": gpu.memory_gb,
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
        "learning_rate": learning_rate_of(job),
        "job_limit": job.job_limit_s,
        "queue_wait": round(job.queue_wait_s),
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
        derived["max_prompt_tokens"] = math.ceil(responses.max_prompt_tokens)
        derived["packing"] = data.filling == "unpadded"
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
        (("images_per_example", "video_frames"), VISION in job.shape.towers),
        (("image_size", "image_tokens", "image_max_pixels"), scenario.images_per_example > 0),
        (("video_size", "video_max_pixels"), scenario.video_frames > 0),
        (("train_vision",), job.media.tokens > 0),
        (("lora_rank", "lora_targets", "train_embeddings"), recipe.is_lora),
        (("base_precision",), has_frozen_base(job)),
        (("sharding",), bool(recipe.framework.shardings) and job.cluster.gpus > 1),
        (("flash_attention",), False),  # attention_kernel says it, and more
        (("linear_attention_kernels",), bool(optional_packages(job))),
        (("eval_micro_batch", "eval_every"), job.data.eval_every > 0),
        (("tool_tokens", "tool_time"), scenario.turns > 1),
        (("micro_batch_tokens",), job.data.filling == "unpadded"),
        (("lora_experts",), recipe.is_lora and job.counts.is_moe),
        (("routing", "expert_dispatch"), job.counts.is_moe),
        (("padding",), job.data.filling not in ("packed", "unpadded")),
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


def media_text(job: Job) -> str:
    images, video = job.media
    parts = [f"{fmt.counted(images.number, 'image')} of {images.tokens:,} tokens"] if images.number else []
    if video.number:
        parts.append(f"{fmt.counted(job.scenario.video_frames, 'frame')} in {video.number * video.tokens:,.0f} tokens")
    return f"{fmt.listed(parts, 'and')} in each example"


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
    if key in ("teacher", "reward_model") and (other := getattr(job.objective, key)):
        return f"{other.name}, {count_params(other.shape).total:,} parameters"
    if key.startswith(("image", "video")) and job.media.tokens:
        return media_text(job)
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

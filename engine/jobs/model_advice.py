"""Warnings about the model: what its name and size were taken to mean, and what the framework lacks for it."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.blocks.base import block_class
from llmplan.engine.jobs.framework_choice import fastest_first
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.media import VISION
from llmplan.engine.model.architecture import architecture_of


def _titles(kinds: list[str]) -> str:
    return fmt.listed(list(dict.fromkeys(block_class(kind).title for kind in kinds)), "and")


def _why_not_the_fastest(job: Job) -> Iterator[str]:
    framework, fastest = job.recipe.framework, fastest_first(job.scenario, job.catalog, job.model)[0]
    if not framework.launcher:
        yield "No trainer that llmplan writes for can run this pretraining well, so it is for a stack of your own."
    elif job.cluster.nodes > 1 and (why := job.catalog.limits_of(fastest).in_model(fastest, job.model, job.scenario)):
        yield f"{why}, so this is planned under {framework.name}."


def _with_optional_kernels(job: Job) -> list[str]:
    """The kinds of block whose fast kernel the framework uses only if it is installed."""
    models = job.recipe.framework.models
    kinds = (kind for kind in architecture_of(job.shape).kinds if block_class(kind).kernel_packages)
    return [kind for kind in kinds if models.has_optional_kernels and kind not in models.slow_blocks]


def optional_packages(job: Job) -> list[str]:
    kinds = _with_optional_kernels(job)
    return list(dict.fromkeys(package for kind in kinds for package in block_class(kind).kernel_packages))


def _about_blocks(job: Job) -> Iterator[str]:
    framework, kinds = job.recipe.framework, architecture_of(job.shape).kinds
    if lacking := [kind for kind in kinds if not framework.models.can_run(kind)]:
        yield (
            f"{framework.name} can't run this model: it lacks {_titles(lacking)}. It is estimated as if it could; "
            "unset framework for one that can."
        )
    if job.scenario.fused_kernels and not framework.models.can_fuse(job.model.family):
        yield f"{framework.name} has no fused kernels for {job.model.family} models, though this plan counts on them."
    if job.scenario.is_pretraining and not job.scenario.framework:
        yield from _why_not_the_fastest(job)
    if slow := [kind for kind in kinds if kind in framework.models.slow_blocks]:
        yield f"{framework.name} has no fast kernel for {_titles(slow)}, so time and memory are the slow path's."
    if packages := optional_packages(job):
        titles, names = _titles(_with_optional_kernels(job)), fmt.listed(packages, "and")
        if job.recipe.linear_attention_kernels:
            yield (
                f"Install {names}: without them, {titles} runs in plain PyTorch, much slower and in more memory. "
                "linear_attention_kernels = false plans for that."
            )
        else:
            yield f"{titles[0].upper() + titles[1:]} runs in plain PyTorch here. Install {names} for its fast kernels."


def _about_extras(job: Job) -> Iterator[str]:
    scenario, shape = job.scenario, job.shape
    if (published := shape.published_mtp_layers) and not scenario.has("mtp_layers") and not job.recipe.is_lora:
        yield (
            f"The published model also had multi-token prediction, which is left out; mtp_layers = {published} adds it."
        )
    if VISION in shape.towers and scenario.train_vision and not job.media.tokens:
        yield "The vision tower is trained on no images; set images_per_example."
    if not shape.causal and job.update.has_language_head:
        yield "An encoder is planned as masked-language modelling. objective = classify or embed needs less."


def _about_size(job: Job) -> Iterator[str]:
    scenario, shape = job.scenario, job.shape
    if not scenario.params:
        if scenario.active_params:
            yield "active_params has no effect without params."
        return
    sizes = f"{shape.layers} layers, hidden {shape.hidden:,}, {shape.heads} heads, vocabulary {shape.vocab:,}"
    if shape.experts:
        experts = f"{shape.experts_per_token} of {shape.experts:,} experts of width {shape.expert_ffn:,}"
        yield f"A typical shape is assumed: {sizes}, {experts}{' and a shared one' * bool(shape.shared_experts)}."
    else:
        yield f"A typical dense shape is assumed: {sizes}."


def about_model(job: Job) -> Iterator[str]:
    yield from job.model.caveats
    yield from _about_size(job)
    yield from _about_blocks(job)
    yield from job.limits.notes(job)
    yield from _about_extras(job)

"""Warnings about the model: what its name and size were taken to mean, and what the framework lacks for it."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.blocks.base import block_class
from llmplan.engine.jobs.data import VISION
from llmplan.engine.jobs.framework_choice import fastest_first
from llmplan.engine.jobs.job import Job
from llmplan.engine.model.architecture import architecture_of


def _titles(kinds: list[str]) -> str:
    return fmt.listed(list(dict.fromkeys(block_class(kind).title for kind in kinds)), "and")


def _why_not_the_fastest(job: Job) -> Iterator[str]:
    framework, fastest = job.recipe.framework, fastest_first(job.scenario, job.catalog, job.model)[0]
    if not framework.launcher:
        yield "No trainer that llmplan writes for can run this pretraining well, so it is for a stack of your own."
    elif job.cluster.nodes > 1 and (why := job.catalog.limits_of(fastest).in_model(fastest, job.model, job.scenario)):
        yield f"{why}, so this is planned under {framework.name}."


def _about_blocks(job: Job) -> Iterator[str]:
    framework, kinds = job.recipe.framework, architecture_of(job.shape).kinds
    if lacking := [kind for kind in kinds if not framework.models.can_run(kind)]:
        yield (
            f"{framework.name} can't run this model: it lacks {_titles(lacking)}. It is estimated as if it could; "
            "unset framework for one that can."
        )
    if not framework.models.has_kernels_for(job.model.family):
        yield f"{framework.name} has no kernels for {job.model.family} models, though this plan counts on them."
    if job.scenario.is_pretraining and not job.scenario.framework:
        yield from _why_not_the_fastest(job)
    if slow := [kind for kind in kinds if kind in framework.models.slow_blocks]:
        yield f"{framework.name} has no fast kernel for {_titles(slow)}, so time and memory are the slow path's."
    optional = [kind for kind in kinds if block_class(kind).kernel_packages and kind not in lacking + slow]
    if optional and framework.models.has_optional_kernels:
        packages = dict.fromkeys(package for kind in optional for package in block_class(kind).kernel_packages)
        yield (
            f"Install {fmt.listed(list(packages), 'and')}: without them, {_titles(optional)} runs in plain PyTorch, "
            "much slower and in more memory than planned here."
        )


def _about_extras(job: Job) -> Iterator[str]:
    scenario, shape = job.scenario, job.shape
    if (published := shape.published_mtp_layers) and not scenario.has("mtp_layers") and not job.recipe.is_lora:
        yield (
            f"The published model also had multi-token prediction, which is left out; mtp_layers = {published} adds it."
        )
    if VISION in shape.towers and scenario.train_vision and not scenario.images_per_example:
        yield "The vision tower is trained on no images; set images_per_example."
    if not shape.causal:
        yield "An encoder is planned as masked-language modelling; a classifier has no logits, so it needs less."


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

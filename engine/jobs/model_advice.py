"""Warnings about the model: what its name and size were taken to mean, and what the framework lacks for it."""

from collections.abc import Iterator

from llmplan.engine import formatting as fmt
from llmplan.engine.blocks.base import block_class
from llmplan.engine.jobs.data import VISION
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.megatron_models import megatron_lacks
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.operations.attention import Attention

_WIDEST_FLASH_HEAD = 256


def _titles(kinds: list[str]) -> str:
    return fmt.listed(list(dict.fromkeys(block_class(kind).title for kind in kinds)), "and")


def _why_not_megatron(job: Job) -> Iterator[str]:
    lacks = megatron_lacks(job.model, job.data.seq_len, has_images=bool(job.scenario.images_per_example))
    if job.recipe.framework.launcher == "script":
        yield "No trainer that llmplan writes for can run this pretraining well, so it is for a stack of your own."
    elif lacks and job.cluster.nodes > 1:
        yield f"Megatron-LM's flags can't build {lacks}, so this is planned under {job.recipe.framework.name}."


def _about_blocks(job: Job) -> Iterator[str]:
    framework, kinds = job.recipe.framework, architecture_of(job.shape).kinds
    if lacking := [kind for kind in kinds if not framework.can_run(kind)]:
        yield (
            f"{framework.name} can't run this model: it lacks {_titles(lacking)}. It is estimated as if it could; "
            "try framework = hf."
        )
    if not framework.has_kernels_for(job.model.family):
        yield f"{framework.name} has no kernels for {job.model.family} models, though this plan counts on them."
    if job.scenario.is_pretraining and not job.scenario.framework and framework.name != "megatron":
        yield from _why_not_megatron(job)
    if slow := [kind for kind in kinds if kind in framework.slow_blocks]:
        yield f"{framework.name} has no fast kernel for {_titles(slow)}, so time and memory are the slow path's."
    optional = [kind for kind in kinds if block_class(kind).kernel_packages and kind not in lacking + slow]
    if optional and framework.has_optional_kernels:
        packages = dict.fromkeys(package for kind in optional for package in block_class(kind).kernel_packages)
        yield (
            f"Install {fmt.listed(list(packages), 'and')}: without them, {_titles(optional)} runs in plain PyTorch, "
            "much slower and in more memory than planned here."
        )


def _about_transformers(job: Job) -> Iterator[str]:
    recipe, architecture = job.recipe, architecture_of(job.shape)
    if recipe.framework.launcher != "trainer":
        return
    blocks = {block for layer in architecture.body for block in layer.blocks if block.kind == "attention"}
    head_dims = [each.key_dim for block in blocks for each in block.operations if isinstance(each, Attention)]
    if recipe.flash_attention and (widest := max(head_dims, default=0)) > _WIDEST_FLASH_HEAD:
        yield f"FlashAttention can't take heads of {widest}; PyTorch's SDPA can, but is slower than planned here."
    if recipe.is_lora and recipe.lora_targets == "all" and {"mamba1", "mamba2"} & set(architecture.kinds):
        yield "peft refuses all-linear on most Mamba models, for their out_proj; name the matrices in the trainer."
    if job.scenario.mtp_layers:
        yield "transformers builds no multi-token prediction layers; they are estimated all the same."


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
    yield from _about_transformers(job)
    yield from _about_extras(job)

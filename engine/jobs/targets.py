"""What each launcher can't run. The search keeps clear of it, the plan warns of it, and the exports refuse it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from llmplan.engine.facts.flavors import FAMILIES, FLAGS_RELEASE, FLAVORS, RECIPE_RELEASE, Family, Flavor
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.megatron_models import has_rotary, is_hybrid, megatron_lacks, rope_kind

if TYPE_CHECKING:
    from llmplan.engine.jobs.job import Job


class Degrees(NamedTuple):
    tp: int
    pp: int
    cp: int
    ep: int
    dp: int
    expert_tp: int


class Obstacle(NamedTuple):
    """The search keeps clear of it, unless it comes of pinning some of its `keys`."""

    what: str
    keys: tuple[str, ...] = ()


class Target(NamedTuple):
    """Its obstacles: in the job itself, a division of the GPUs, a sharding or a recompute."""

    label: str
    in_job: Callable[[Job], Obstacle | None] = lambda job: None
    in_division: Callable[[Job, Degrees], Iterable[Obstacle]] = lambda job, degrees: ()
    in_sharding: Callable[[Job, Degrees, int, int], Obstacle | None] = lambda job, degrees, zero, shard_size: None
    in_recompute: Callable[[Job, str], Obstacle | None] = lambda job, recompute: None


_IDLE_DEEPEP = Obstacle("expert_dispatch = deepep without ep", ("pp",))
SPLIT_EXPERTS = Obstacle("tp without an ep that is a multiple of it, which only 0.2.2 has", ("tp", "ep"))


def _first(obstacles: Iterable[tuple[object, str]]) -> Obstacle | None:
    return next((Obstacle(what) for applies, what in obstacles if applies), None)


def _only_pretrains(job: Job) -> tuple[tuple[object, str], ...]:
    return (
        (job.objective.name != "train", f"objective = {job.objective.name}"),
        (job.recipe.is_lora, f"method = {job.recipe.method}; set framework = hf"),
        (not job.scenario.packing, "padded examples; set packing = true"),
        (job.recipe.offload_activations, "offload_activations"),
    )


def _megatron_job(job: Job) -> Obstacle | None:
    recipe = job.recipe
    lacks = megatron_lacks(job.model, job.data.seq_len, has_images=bool(job.scenario.images_per_example))
    return _first((
        *_only_pretrains(job),
        (lacks, f"{lacks} with its flags; set framework = hf"),
        (job.scenario.mtp_layers and not (has_rotary(job.shape) or is_hybrid(job.shape)),
         "mtp_layers with learned positions"),
        (job.scenario.mtp_layers and rope_kind(job.model) == "yarn" and not job.shape.kv_lora_rank,
         "mtp_layers with YaRN"),
        (recipe.precision == "pure-bf16", "pure-bf16, as it keeps FP32 master weights"),
        (recipe.optimizer not in ("adamw", "sgd", "muon"), f"the {recipe.optimizer} optimizer"),
        (recipe.offload == "all", "offload = all; it offloads only the optimizer"),
        (recipe.offload == "optimizer" and recipe.optimizer != "adamw", f"offload with {recipe.optimizer}"),
        (recipe.optimizer == "muon" and recipe.precision == "fp16", "muon in fp16"),
        (job.counts.is_sparse and not job.cluster.gpu.has_bf16, "experts on a GPU from before Ampere"),
    ))  # fmt: skip


def _idles_deepep(job: Job, degrees: Degrees) -> bool:
    """Without ep there is no DeepEP, nor the fused routing that comes with it."""
    is_idle = job.recipe.expert_dispatch == "deepep" and degrees.ep == 1 and not job.scenario.ep
    return is_idle and job.counts.is_sparse and math.gcd(job.shape.experts, job.cluster.gpus) > 1


def _megatron_division(job: Job, degrees: Degrees) -> Iterator[Obstacle]:
    if _idles_deepep(job, degrees) and not job.recipe.fused_kernels:
        yield _IDLE_DEEPEP
    if degrees.cp > 1 and not (job.recipe.flash_attention and job.recipe.is_mixed):
        yield Obstacle("cp without flash attention, which needs 16 bits", ("cp",))


def _megatron_sharding(job: Job, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    recipe, groups = job.recipe, degrees.dp * degrees.cp // shard_size if zero else 1
    if zero and recipe.optimizer == "sgd":
        return Obstacle("sgd with a sharded optimizer; set zero = 0", ("zero",))
    if not zero and recipe.offload == "optimizer":
        return Obstacle("offload with zero = 0", ("zero",))
    if groups > 1 and (zero > 1 or degrees.tp * degrees.cp * degrees.dp % (degrees.ep * degrees.expert_tp * groups)):
        return Obstacle("this hybrid sharding; unset shard_size", ("shard_size",))
    if zero >= 2 and (degrees.pp > 1 or recipe.optimizer == "muon"):
        return Obstacle(f"ZeRO-{zero} in a pipeline or with muon; set zero = 1", ("zero",))
    if zero >= 2 and degrees.tp * degrees.cp > 1 and job.cluster.gpu.architecture != "blackwell":
        what = f"ZeRO-{zero} with tp or cp on this GPU: they need different CUDA_DEVICE_MAX_CONNECTIONS"
        return Obstacle(what, ("zero",))
    return None


def _megatron_recompute(job: Job, recompute: str) -> Obstacle | None:
    if recompute == "full" and job.recipe.cuda_graphs:
        return Obstacle("full recompute with cuda_graphs", ("recompute",))
    return None


def flavor_of(job: Job) -> Flavor | None:
    """torchtitan's own model of this shape, if it has one."""
    if job.model.id in FLAVORS or not job.model.id:
        return FLAVORS.get(job.model.id)
    return FLAVORS.get(job.catalog.flavor_ids.get(job.shape, ""))


def release_lacks(job: Job, release: str) -> Obstacle | None:
    """Each release of torchtitan has a few options that the other lacks."""
    recipe, flavor = job.recipe, flavor_of(job)
    if release == FLAGS_RELEASE:
        return _first(((job.scenario.mtp_layers, "mtp_layers"), (recipe.cuda_graphs, "cuda_graphs")))
    return _first((
        (recipe.precision == "fp8" and job.cluster.gpu.architecture != "blackwell",
         "fp8 before Blackwell, as it has only MXFP8"),
        (recipe.routing == "balanced" and job.counts.is_sparse, "routing = balanced"),
        (job.scenario.mtp_layers and flavor and flavor.family != "deepseek_v3", "mtp_layers for this model"),
    ))  # fmt: skip


def _torchtitan_job(job: Job) -> Obstacle | None:
    recipe = job.recipe
    older, newer = (release_lacks(job, release) for release in (FLAGS_RELEASE, RECIPE_RELEASE))
    return _first((
        *_only_pretrains(job),
        (recipe.precision == "fp16", "fp16"),
        (recipe.optimizer != "adamw", f"the {recipe.optimizer} optimizer"),
        (not recipe.flash_attention, "flash_attention = false"),
        (recipe.offload == "optimizer", "offload = optimizer; it offloads all or nothing"),
        (recipe.expert_dispatch == "allgather" and job.counts.is_sparse, "expert_dispatch = allgather"),
        (job.scenario.images_per_example, "images"),
        (job.data.seq_len % 2, "an odd seq_len"),
        (older and newer, f"{older and older.what} in {FLAGS_RELEASE}, nor in {RECIPE_RELEASE} {newer and newer.what}"),
    ))  # fmt: skip


def _torchtitan_division(job: Job, degrees: Degrees) -> Iterator[Obstacle]:
    """What either release refuses, so that one plan serves both."""
    tp, pp, cp, ep, dp, _ = degrees
    if job.data.seq_len % (2 * tp * cp):
        yield Obstacle("a seq_len that 2 × tp × cp doesn't divide", ("tp", "cp"))
    if tp * pp > 1 and dp * cp == 1 and job.recipe.is_mixed:
        yield Obstacle("mixed precision with tp or pp and nothing left to shard over", ("tp", "pp"))
    if ep > 1 and ep % (cp * tp // degrees.expert_tp):
        yield Obstacle("an ep that is not a multiple of cp × tp", ("ep",))
    if _idles_deepep(job, degrees) and not job.recipe.cuda_graphs:
        yield _IDLE_DEEPEP
    if ep > 1 and job.recipe.cuda_graphs:
        yield Obstacle("cuda_graphs with ep", ("ep",))
    if pp > 1 and (job.shape.tied_embeddings or job.scenario.mtp_layers):
        yield Obstacle("a pipeline with tied embeddings or mtp_layers", ("pp", "vpp"))
    if pp * cp > 1 and (flavor := flavor_of(job)):
        lacks = FAMILIES.get(flavor.family, Family()).lacks_axes
        if axis := next((axis for axis in lacks if getattr(degrees, axis) > 1), None):
            yield Obstacle(f"{axis} for this model; set {axis} = 1", (axis, "vpp") if axis == "pp" else (axis,))
    if ep % tp and job.counts.is_sparse:
        yield SPLIT_EXPERTS


def _torchtitan_sharding(job: Job, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    """cp and ep are carved out of the GPUs that share the states."""
    tp, pp, cp, ep, dp, expert_tp = degrees
    mesh = shard_size if zero else 1
    if zero == 1:
        return Obstacle("ZeRO-1; set zero to 0, 2 or 3, or framework = torchtitan", ("zero",))
    if mesh % cp:
        return Obstacle("cp without sharding over it; set zero = 3", ("zero", "shard_size"))
    if mesh * tp % (ep * expert_tp):
        return Obstacle(f"ep = {ep} beyond the GPUs that it shards over; set zero = 3", ("zero", "shard_size"))
    if mesh == 1 and dp > 1 and tp * pp > 1:
        return Obstacle("tp or pp with unsharded replicas; set zero = 3", ("zero", "shard_size"))
    return None


def _trainer_job(job: Job) -> Obstacle | None:
    recipe = job.recipe
    return _first((
        (job.scenario.generates, f"the generation of text for objective = {job.objective.name}"),
        (recipe.precision == "fp8", "fp8; set framework to megatron or torchtitan"),
        (recipe.optimizer == "muon", "the muon optimizer"),
        (recipe.cuda_graphs and not recipe.compiled, "cuda_graphs without compiled"),
        (recipe.state_style(3) == "deepspeed" and recipe.precision == "pure-bf16",
         "pure-bf16 with DeepSpeed, which keeps FP32 master weights"),
        (recipe.state_style(3) != "deepspeed" and recipe.offload == "optimizer",
         "offload = optimizer with FSDP, which offloads all or nothing"),
    ))  # fmt: skip


def _trainer_division(job: Job, degrees: Degrees) -> Iterator[Obstacle]:
    split = (axis for axis in ("tp", "pp", "ep") if getattr(degrees, axis) > 1)
    if axis := next(split, None):
        yield Obstacle(f"{axis} = {getattr(degrees, axis)} here; set {axis} = 1", (axis, "vpp"))


def _trainer_sharding(job: Job, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    recipe, replicas = job.recipe, degrees.dp * degrees.cp
    if recipe.state_style(zero) == "deepspeed":
        if recipe.precision == "pure-bf16":
            return Obstacle("pure-bf16 with DeepSpeed, which keeps FP32 master weights", ("zero",))
        if not zero and recipe.offload != "none":
            return Obstacle("offload with zero = 0", ("zero",))
        if zero and shard_size < replicas:
            return Obstacle("hybrid sharding with DeepSpeed; unset shard_size", ("shard_size",))
    elif zero == 1:
        return Obstacle("ZeRO-1 with FSDP; set zero to 2 or 3, or framework = hf", ("zero",))
    elif zero and recipe.optimizer in ("paged-adamw-8bit", "adafactor"):
        return Obstacle(f"{recipe.optimizer} with FSDP, where it crashes; set framework = deepspeed", ("zero",))
    elif (shard_size if zero else 1) % degrees.cp or (zero and shard_size == degrees.cp < replicas):
        return Obstacle("cp, or replicas, without sharding; set zero = 3 and unset shard_size", ("zero", "shard_size"))
    return None


TARGETS = {
    "megatron": Target("Megatron-LM", _megatron_job, _megatron_division, _megatron_sharding, _megatron_recompute),
    "torchtitan": Target("torchtitan", _torchtitan_job, _torchtitan_division, _torchtitan_sharding),
    "trainer": Target("the Trainer", _trainer_job, _trainer_division, _trainer_sharding),
}
_OWN_SCRIPT = Target("A script")


def target_of(job: Job) -> Target:
    return TARGETS.get(job.recipe.framework.launcher, _OWN_SCRIPT)


def obstacles_to(target: Target, job: Job, layout: Layout) -> list[Obstacle]:
    degrees = Degrees(*(getattr(layout, axis) for axis in Degrees._fields))
    obstacles = (
        target.in_job(job),
        *target.in_division(job, degrees),
        target.in_sharding(job, degrees, layout.zero, layout.shard_size),
        target.in_recompute(job, layout.recompute),
    )
    return [obstacle for obstacle in obstacles if obstacle]

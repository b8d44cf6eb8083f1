"""What Megatron-LM's flags can't run (core 0.20 and 0.21)."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.limits import IDLE_DEEPEP, beyond_pretraining, idles_deepep
from llmplan.catalogs.trainers.megatron.models import has_rotary, is_hybrid, megatron_lacks, rope_kind
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.limits import Degrees, Limits, Obstacle
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.model.shape import Model


def _in_job(job: Workload) -> Iterator[Obstacle]:
    recipe, shape = job.recipe, job.shape
    yield from beyond_pretraining(job)
    if lacks := megatron_lacks(
        job.model, job.data.seq_len, has_images=bool(recipe.images_per_example or recipe.video_frames)
    ):
        yield Obstacle(f"{lacks} with its flags", fix="set framework = hf")
    if recipe.mtp_layers and not (has_rotary(shape) or is_hybrid(shape)):
        yield Obstacle("mtp_layers with learned positions")
    if recipe.mtp_layers and rope_kind(job.model) == "yarn" and not shape.kv_lora_rank:
        yield Obstacle("mtp_layers with YaRN")
    if recipe.precision == "pure-bf16":
        yield Obstacle("pure-bf16, as it keeps FP32 master weights")
    if recipe.optimizer not in ("adamw", "sgd", "muon"):
        yield Obstacle(f"the {recipe.optimizer} optimizer")
    if recipe.offload == "all":
        yield Obstacle("offload = all", fix="it offloads only the optimizer")
    if recipe.offload == "optimizer" and recipe.optimizer != "adamw":
        yield Obstacle(f"offload with {recipe.optimizer}")
    if recipe.optimizer == "muon" and recipe.precision == "fp16":
        yield Obstacle("muon in fp16")
    if job.counts.is_moe and not job.cluster.gpu.has_bf16:
        yield Obstacle("experts on a GPU from before Ampere")


def _in_division(job: Workload, degrees: Degrees) -> Iterator[Obstacle]:
    if idles_deepep(job, degrees) and not job.recipe.fused_kernels:
        yield IDLE_DEEPEP
    if degrees.cp > 1 and not (job.recipe.flash_attention and job.recipe.is_mixed):
        yield Obstacle("cp without flash attention, which needs 16 bits", ("cp",))


def _in_sharding(job: Workload, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    recipe, groups = job.recipe, degrees.dp * degrees.cp // shard_size if zero else 1
    if zero and recipe.optimizer == "sgd":
        return Obstacle("sgd with a sharded optimizer", ("zero",), "set zero = 0")
    if not zero and recipe.offload == "optimizer":
        return Obstacle("offload with zero = 0", ("zero",))
    if groups > 1 and (zero > 1 or degrees.tp * degrees.cp * degrees.dp % (degrees.ep * degrees.expert_tp * groups)):
        return Obstacle("this hybrid sharding", ("shard_size",), "unset shard_size")
    if zero >= 2 and (degrees.pp > 1 or recipe.optimizer == "muon"):
        return Obstacle(f"ZeRO-{zero} in a pipeline or with muon", ("zero",), "set zero = 1")
    if zero >= 2 and degrees.tp * degrees.cp > 1 and job.cluster.gpu.architecture != "blackwell":
        what = f"ZeRO-{zero} with tp or cp on this GPU: they need different CUDA_DEVICE_MAX_CONNECTIONS"
        return Obstacle(what, ("zero",))
    return None


def _in_recompute(job: Workload, recompute: str) -> Obstacle | None:
    if recompute == "full" and job.recipe.cuda_graphs:
        return Obstacle("full recompute with cuda_graphs", ("recompute",))
    return None


def _in_model(framework: Framework, model: Model, scenario: Scenario) -> str | None:
    lacks = megatron_lacks(
        model, scenario.seq_len or 0, has_images=bool(scenario.images_per_example or scenario.video_frames)
    )
    return lacks and f"Megatron-LM's flags can't build {lacks}"


LIMITS = Limits("Megatron-LM", _in_job, _in_division, _in_sharding, _in_recompute, _in_model)

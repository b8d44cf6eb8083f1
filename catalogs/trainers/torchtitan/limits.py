"""What torchtitan 0.4 can't run (config/validation.py and distributed/parallelism_context.py)."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.limits import IDLE_DEEPEP, beyond_pretraining, idles_deepep
from llmplan.catalogs.trainers.torchtitan.flavors import OWN_FAMILY, flavor_of
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.limits import Degrees, Limits, Obstacle
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.model.shape import Model


def _in_job(job: Workload) -> Iterator[Obstacle]:
    recipe, is_moe = job.recipe, job.counts.is_moe
    yield from beyond_pretraining(job)
    if recipe.precision == "fp16":
        yield Obstacle("fp16")
    if recipe.precision == "fp8" and job.cluster.gpu.architecture != "blackwell":
        yield Obstacle("fp8 before Blackwell, as it has only MXFP8")
    if recipe.optimizer != "adamw":
        yield Obstacle(f"the {recipe.optimizer} optimizer")
    if not recipe.flash_attention:
        yield Obstacle("flash_attention = false")
    if recipe.offload == "optimizer":
        yield Obstacle("offload = optimizer", fix="it offloads all or nothing")
    if recipe.expert_dispatch == "allgather" and is_moe:
        yield Obstacle("expert_dispatch = allgather")
    if recipe.routing == "balanced" and is_moe:
        yield Obstacle("routing = balanced")
    if recipe.mtp_layers and flavor_of(job.model).family not in ("deepseek_v3", OWN_FAMILY):
        yield Obstacle("mtp_layers for this model")
    if recipe.images_per_example or recipe.video_frames:
        yield Obstacle("images")
    if job.data.seq_len % 2:
        yield Obstacle("an odd seq_len")


def _in_division(job: Workload, degrees: Degrees) -> Iterator[Obstacle]:
    tp, pp, cp, ep, _, _ = degrees
    if job.data.seq_len % (2 * tp * cp):
        yield Obstacle("a seq_len that 2 × tp × cp doesn't divide", ("tp", "cp"))
    if idles_deepep(job, degrees) and not job.recipe.cuda_graphs:
        yield IDLE_DEEPEP
    if ep > 1 and job.recipe.cuda_graphs:
        yield Obstacle("cuda_graphs with ep", ("ep",))
    if pp > 1 and (job.shape.tied_embeddings or job.recipe.mtp_layers):
        yield Obstacle("a pipeline with tied embeddings or mtp_layers", ("pp", "vpp"))
    if ep % tp and job.counts.is_moe:
        yield Obstacle("tp without an ep that is a multiple of it", ("tp", "ep"))


def _in_sharding(job: Workload, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    """cp and ep are carved out of the GPUs that share the states."""
    mesh = shard_size if zero else 1
    if zero == 1:
        return Obstacle("ZeRO-1", ("zero",), "set zero to 0, 2 or 3, or framework = torchtitan")
    if mesh % degrees.cp:
        return Obstacle("cp without sharding over it", ("zero", "shard_size"), "set zero = 3")
    if mesh * degrees.tp % (degrees.ep * degrees.expert_tp):
        return Obstacle(
            f"ep = {degrees.ep} beyond the GPUs that it shards over", ("zero", "shard_size"), "set zero = 3"
        )
    return None


def _in_model(framework: Framework, model: Model, scenario: Scenario) -> str | None:
    return f"torchtitan has no built-in {model.name}" if flavor_of(model).family == OWN_FAMILY else None


LIMITS = Limits("torchtitan", _in_job, _in_division, _in_sharding, in_model=_in_model)

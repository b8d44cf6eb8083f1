"""What the Trainer can't run, under DDP, FSDP or DeepSpeed, and what a plan for it must say."""

from collections.abc import Callable, Collection, Iterable, Iterator

from llmplan.catalogs.trainers.limits import beyond_colocated_vllm, beyond_objectives
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.limits import Degrees, Limits, Obstacle
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model
from llmplan.engine.operations.attention import Attention

_MOST_PARAMS_UNSPLIT = 100e9  # to pretrain by sharding alone; a judgement
_WIDEST_FLASH_HEAD = 256


def _notes(job: Job) -> Iterator[str]:
    recipe, architecture = job.recipe, architecture_of(job.shape)
    blocks = {block for layer in architecture.body for block in layer.blocks if block.kind == "attention"}
    head_dims = [each.key_dim for block in blocks for each in block.operations if isinstance(each, Attention)]
    if recipe.flash_attention and (widest := max(head_dims, default=0)) > _WIDEST_FLASH_HEAD:
        yield f"FlashAttention can't take heads of {widest}; PyTorch's SDPA can, but is slower than planned here."
    if recipe.is_lora and recipe.lora_targets == "all" and {"mamba1", "mamba2"} & set(architecture.kinds):
        yield "peft refuses all-linear on most Mamba models, for their out_proj; name the matrices in the trainer."
    if job.scenario.mtp_layers:
        yield "transformers builds no multi-token prediction layers; they are estimated all the same."
    if recipe.method == "qlora" and job.counts.is_moe and not recipe.framework.states.quantises_experts:
        yield (
            "transformers 5 fuses the experts, and bitsandbytes leaves those in 16 bits, so QLoRA saves little here. "
            "Unsloth quantises them. So does transformers 4, which software_year = 2025 plans for."
        )


def _in_own_script(job: Workload) -> Iterator[Obstacle]:
    if job.objective.responses:
        yield Obstacle(f"the generation of text for objective = {job.objective.kind.name}")
    yield from _in_recipe(job)


def _in_recipe(job: Workload) -> Iterator[Obstacle]:
    recipe, has_deepspeed = job.recipe, job.recipe.backend_name(3) == "deepspeed"
    if recipe.precision == "fp8":
        yield Obstacle("fp8", fix="set framework to megatron or torchtitan")
    if recipe.optimizer == "muon":
        yield Obstacle("the muon optimizer")
    if recipe.cuda_graphs and not recipe.compiled:
        yield Obstacle("cuda_graphs without compiled")
    if has_deepspeed and recipe.precision == "pure-bf16":
        yield Obstacle("pure-bf16 with DeepSpeed, which keeps FP32 master weights")
    if not has_deepspeed and recipe.offload == "optimizer":
        yield Obstacle("offload = optimizer with FSDP, which offloads all or nothing")


def _in_division(job: Workload, degrees: Degrees) -> Iterator[Obstacle]:
    split = (axis for axis in ("tp", "pp", "ep") if getattr(degrees, axis) > 1)
    if axis := next(split, None):
        yield Obstacle(f"{axis} = {getattr(degrees, axis)} here", (axis, "vpp"), f"set {axis} = 1")


def _in_sharding(job: Workload, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    recipe, replicas = job.recipe, degrees.dp * degrees.cp
    if recipe.backend_name(zero) == "deepspeed":
        if recipe.precision == "pure-bf16":
            return Obstacle("pure-bf16 with DeepSpeed, which keeps FP32 master weights", ("zero",))
        if not zero and recipe.offload != "none":
            return Obstacle("offload with zero = 0", ("zero",))
        if zero and shard_size < replicas:
            return Obstacle("hybrid sharding with DeepSpeed", ("shard_size",), "unset shard_size")
    elif zero == 1:
        return Obstacle("ZeRO-1 with FSDP", ("zero",), "set zero to 2 or 3, or framework = hf")
    elif zero and recipe.optimizer in ("paged-adamw-8bit", "adafactor"):
        return Obstacle(f"{recipe.optimizer} with FSDP, where it crashes", ("zero",), "set framework = deepspeed")
    elif (shard_size if zero else 1) % degrees.cp or (zero and shard_size == degrees.cp < replicas):
        return Obstacle(
            "cp, or replicas, without sharding", ("zero", "shard_size"), "set zero = 3 and unset shard_size"
        )
    return None


def _in_model(framework: Framework, model: Model, scenario: Scenario) -> str | None:
    """A fine-tune starts from transformers' weights, so it stays with the Trainer however slow that is."""
    is_slow = not set(architecture_of(model.shape).kinds).isdisjoint(framework.models.slow_blocks)
    is_too_large = count_params(model.shape).total > _MOST_PARAMS_UNSPLIT
    if scenario.is_pretraining and (is_slow or is_too_large or scenario.mtp_layers):
        return f"The Trainer can't pretrain {model.name} well"
    return None


LIMITS = Limits("the Trainer", _in_own_script, _in_division, _in_sharding, in_model=_in_model, notes=_notes)


def limits_of_tool(
    label: str, objectives: Collection[str], own: Callable[[Workload], Iterable[Obstacle]] = lambda job: ()
) -> Limits:
    """For a tool that is built on the Trainer."""

    def in_job(job: Workload) -> Iterator[Obstacle]:
        yield from beyond_objectives(job, objectives)
        yield from beyond_colocated_vllm(job)
        yield from _in_recipe(job)
        yield from own(job)

    return LIMITS._replace(label=label, job_obstacles=in_job)

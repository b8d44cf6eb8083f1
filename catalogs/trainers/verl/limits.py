"""What verl can't run."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.limits import beyond_objectives
from llmplan.engine.jobs.limits import Degrees, Limits, Obstacle
from llmplan.engine.jobs.workload import Workload


def _in_job(job: Workload) -> Iterator[Obstacle]:
    yield from beyond_objectives(job, ("train", "grpo", "ppo"))
    if job.recipe.method == "qlora":
        yield Obstacle("method = qlora")
    if job.objective.responses and not job.objective.responses.has_engine:
        yield Obstacle("rollouts without an engine", fix="set rollout_engine = vllm")


def _in_sharding(job: Workload, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    """Its Megatron engine takes long to install, so it is only for what FSDP can't do."""
    is_model_parallel = max(degrees.tp, degrees.pp, degrees.ep) > 1
    if is_model_parallel and zero != 1:
        return Obstacle("tp, pp or ep under FSDP", ("zero", "tp", "pp", "ep"), "set zero = 1")
    if zero == 1 and job.recipe.is_lora:  # that engine has other options for them, which are not written
        return Obstacle("adapters under its Megatron engine", ("zero",), "set zero = 3")
    if zero == 1 and not is_model_parallel and not job.pins.zero:
        return Obstacle("zero = 1 under FSDP", ("zero",))
    return None


LIMITS = Limits("verl", _in_job, in_sharding=_in_sharding)

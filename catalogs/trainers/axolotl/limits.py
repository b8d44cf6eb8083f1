"""What axolotl can't run."""

from llmplan.catalogs.trainers.transformers.limits import LIMITS as OF_THE_TRAINER
from llmplan.catalogs.trainers.transformers.limits import limits_of_tool
from llmplan.engine.jobs.limits import Degrees, Obstacle
from llmplan.engine.jobs.workload import Workload


def _in_sharding(job: Workload, degrees: Degrees, zero: int, shard_size: int) -> Obstacle | None:
    is_quantised = job.recipe.base in ("nf4", "int8")
    if is_quantised and job.objective.kind.name == "dpo" and job.recipe.backend_name(zero) == "fsdp":
        return Obstacle("DPO on a quantised base under FSDP", ("zero",), "set sharding = deepspeed")
    return OF_THE_TRAINER.in_sharding(job, degrees, zero, shard_size)


LIMITS = limits_of_tool("axolotl", ("train", "dpo", "grpo", "reward"))._replace(in_sharding=_in_sharding)

"""What TRL's own scripts can't run (1.21: trl/scripts)."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool
from llmplan.engine.jobs.limits import Obstacle
from llmplan.engine.jobs.workload import Workload

SCRIPTS = {"train": "sft", "dpo": "dpo", "grpo": "grpo", "reward": "reward", "distill": "distillation"}


def _in_job(job: Workload) -> Iterator[Obstacle]:
    if job.objective.responses and job.recipe.offload_activations:
        yield Obstacle("offload_activations where it generates")


LIMITS = limits_of_tool("TRL", ("train", "dpo", "grpo", "reward", "on-policy distill"), _in_job)

"""What Unsloth can't run."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool
from llmplan.engine.jobs.limits import Obstacle
from llmplan.engine.jobs.workload import Workload


def _in_job(job: Workload) -> Iterator[Obstacle]:
    if job.recipe.offload != "none":
        yield Obstacle(f"offload = {job.recipe.offload}")


LIMITS = limits_of_tool("Unsloth", ("train", "dpo", "grpo"), _in_job)._replace(notes=lambda job: ())

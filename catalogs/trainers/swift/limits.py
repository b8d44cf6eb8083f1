"""What ms-swift can't run."""

from collections.abc import Iterator

from llmplan.catalogs.trainers.transformers.limits import limits_of_tool
from llmplan.engine.jobs.limits import Obstacle
from llmplan.engine.jobs.workload import Workload

_OBJECTIVES = ("train", "dpo", "grpo", "ppo", "reward", "distill", "on-policy distill", "classify", "embed")


def _in_job(job: Workload) -> Iterator[Obstacle]:
    has_flash_attention = job.recipe.flash_attention and job.cluster.gpu.has_bf16  # which both came with Ampere
    if job.data.filling in ("packed", "unpadded") and not has_flash_attention:
        yield Obstacle("rows without padding where there is no FlashAttention", fix="set packing = false")


LIMITS = limits_of_tool("ms-swift", _OBJECTIVES, _in_job)

"""Limits that the trainers for pretraining have in common."""

import math
from collections.abc import Iterator

from llmplan.engine.jobs.limits import Degrees, Obstacle
from llmplan.engine.jobs.workload import Workload

IDLE_DEEPEP = Obstacle("expert_dispatch = deepep without ep", ("pp",))


def beyond_pretraining(job: Workload) -> Iterator[Obstacle]:
    if not job.objective.kind.is_plain:
        yield Obstacle(f"objective = {job.objective.kind.name}")
    if job.recipe.is_lora:
        yield Obstacle(f"method = {job.recipe.method}", fix="set framework = hf")
    if job.data.filling != "packed":
        yield Obstacle("padded examples", fix="set packing = true")
    if job.recipe.offload_activations:
        yield Obstacle("offload_activations")


def idles_deepep(job: Workload, degrees: Degrees) -> bool:
    """Without ep there is no DeepEP, nor the fused routing that comes with it."""
    is_idle = job.recipe.expert_dispatch == "deepep" and degrees.ep == 1 and not job.pins.ep
    return is_idle and job.counts.is_moe and math.gcd(job.shape.experts, job.cluster.gpus) > 1

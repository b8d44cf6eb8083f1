"""Limits that several trainers have in common."""

import math
from collections.abc import Collection, Iterator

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


def beyond_objectives(job: Workload, names: Collection[str]) -> Iterator[Obstacle]:
    """Distillation is `distill` on fixed text, and `on-policy distill` on the student's own."""
    name = job.objective.kind.name
    name = f"on-policy {name}" if job.objective.teacher and job.objective.responses else name
    if name not in names:
        yield Obstacle(f"objective = {job.objective.kind.name}" + " on fixed text" * (name == "distill"))


def beyond_colocated_vllm(job: Workload) -> Iterator[Obstacle]:
    if (responses := job.objective.responses) and responses.rollout_engine == "sglang":
        yield Obstacle("rollout_engine = sglang")

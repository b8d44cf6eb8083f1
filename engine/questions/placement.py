"""Whether GPUs that only generate would pay, and how many."""

from typing import NamedTuple

from llmplan.engine.planning import Plan, plan_changed
from llmplan.engine.prediction import Prediction
from llmplan.engine.search.placements import rollout_gpu_counts


class Placement(NamedTuple):
    changes: dict[str, object]
    prediction: Prediction
    other_batch: int | None  # where the training GPUs can't share the job's own


def _placement(planned: Plan, rollout_gpus: int, *, asynchronous: bool) -> Placement | None:
    """Every one has the job's own round, and so its work."""
    job, changes = planned.job, dict[str, object](rollout_gpus=rollout_gpus, asynchronous=asynchronous)
    if job.scenario.accumulation and job.objective.responses:  # the round would follow the GPUs that train
        prompts = round(job.data.sequences_per_step / job.objective.responses.samples_per_prompt)
        changes |= {"prompts_per_step": max(1, prompts), "global_batch": job.data.global_batch}
    other = plan_changed(job, **changes)
    if other is None or other.fitting is None or other.job.data.tokens != job.data.tokens:
        return None
    batch = other.job.data.global_batch
    return Placement(changes, other.fitting, None if batch == job.data.global_batch else batch)


def _seconds(placement: Placement) -> float:
    return placement.prediction.time.seconds


def placements_side_by_side(planned: Plan) -> list[Placement]:
    """Shared GPUs, the best split that takes turns, and every split that overlaps."""
    job = planned.job
    if not job.objective.responses or not job.objective.trains:
        return []
    overlapping = job.changed(rollout_gpus=None, asynchronous=job.objective.responses.has_engine)
    counts = [count for count in rollout_gpu_counts(overlapping) if count]
    in_turn = filter(None, (_placement(planned, count, asynchronous=False) for count in counts))
    overlapped = (_placement(planned, count, asynchronous=True) for count in counts)
    found = (_placement(planned, 0, asynchronous=False), min(in_turn, key=_seconds, default=None), *overlapped)
    return list(filter(None, found)) if counts else []

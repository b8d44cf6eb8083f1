"""A run with the same work on each GPU says far more of a job than any other, so its error is carried over whole."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.facts.site_runs import GpuWork, Point, TwinFit
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload

SAME_WORK_KEYS = ("micro_batch", "tp", "cp", "recompute", "zero")
FAR_TIMES = 8
_OF_A_LAYER = ("hidden", "heads", "kv_heads", "head_dim", "ffn", "vocab", "expert_ffn", "experts_per_token", "pattern")
_SAME_LENGTH, _SAME_ROLLOUTS = 0.1, 0.5  # as shares
_MOST_AVERAGED = 3  # the latest


class Timed(NamedTuple):
    name: str
    point: Point
    log_step_ratio: float


class FromTwins(NamedTuple):
    names: tuple[str, ...]
    log_step_ratio: float
    reach: str  # a field of TwinFit
    doublings: float  # from their GPUs to the job's

    def slowed(self, per_doubling: float) -> float:
        return self.log_step_ratio + per_doubling * self.doublings


def job_work(job: Workload) -> tuple[object, ...]:
    recipe, objective, data, responses = job.recipe, job.objective, job.data, job.objective.responses
    software = recipe.framework.name, recipe.framework.kernels.attention, *recipe[1:]
    aim = objective.kind.name, objective.reference, objective.teacher and objective.teacher.shape
    rows = (responses.rollout_engine, responses.asynchronous, responses.turns) if responses else data.seq_len
    layer = tuple(getattr(job.shape, name) for name in _OF_A_LAYER)
    return job.cluster.gpu.id, job.cluster.network_gbit_per_gpu, software, aim, layer, rows, data.filling


def same_work_pins(layout: Layout) -> tuple[tuple[str, object], ...]:
    return tuple((key, getattr(layout, key)) for key in SAME_WORK_KEYS)


def work_of(job: Workload, layout: Layout, step_s: float) -> GpuWork:
    return GpuWork(
        job_work(job),
        same_work_pins(layout),
        example_tokens=job.data.mean_example,
        response_cap=job.objective.responses.max_response_tokens if job.objective.responses else 0,
        gpus=job.cluster.gpus,
        layers=job.shape.layers,
        stage_layers=job.shape.layers / layout.pp,
        experts=job.shape.experts,
        rollouts=job.data.sequences_per_step / job.cluster.gpus if job.objective.responses else 0,
        step_s=step_s,
    )


def are_twins(ours: GpuWork, theirs: GpuWork) -> bool:
    has_same_lengths = math.isclose(ours.example_tokens, theirs.example_tokens, rel_tol=_SAME_LENGTH)
    return has_same_lengths and (ours.job, ours.pins) == (theirs.job, theirs.pins)


def reach_of(ours: GpuWork, theirs: GpuWork) -> str:
    has_same_round = math.isclose(ours.rollouts, theirs.rollouts, rel_tol=_SAME_ROLLOUTS)
    has_same_tail = math.isclose(ours.response_cap, theirs.response_cap, rel_tol=_SAME_LENGTH)
    if (ours.layers, ours.experts) != (theirs.layers, theirs.experts) or not (has_same_round and has_same_tail):
        return "cut"
    return "far" if max(ours.gpus / theirs.gpus, theirs.gpus / ours.gpus) >= FAR_TIMES else "near"


def _remoteness(point: Point, other: Point) -> tuple[float, ...]:
    ours, theirs = point.work, other.work
    doublings = abs(math.log2(ours.gpus / theirs.gpus))
    is_cut = reach_of(ours, theirs) == "cut"
    return point.is_multi_node != other.is_multi_node, is_cut, doublings, abs(ours.layers - theirs.layers)


def _over_depth(ratio: float, point: Point, deep: Point, twins: Sequence[Timed]) -> float:
    """Two depths part a layer's cost from the fixed cost, and the layers that were cut are charged only the first."""
    ours, theirs = point.work, deep.work
    shallower = (each for each in reversed(twins) if each.point.work.gpus == theirs.gpus)
    shallow = next((each for each in shallower if each.point.work.stage_layers < theirs.stage_layers), None)
    if shallow is None or ours.stage_layers <= theirs.stage_layers or shallow.point.work.step_s >= theirs.step_s:
        return ratio
    less = shallow.point.work
    added_s = ratio * theirs.step_s - math.exp(shallow.log_step_ratio) * less.step_s
    layer_ratio = min(2 * ratio, max(ratio / 2, added_s / (theirs.step_s - less.step_s)))
    timed_share = theirs.stage_layers / ours.stage_layers
    return timed_share * ratio + (1 - timed_share) * layer_ratio


def from_twins(point: Point, timed: Sequence[Timed]) -> FromTwins | None:
    """`timed` has the latest last."""
    twins = [each for each in timed if are_twins(point.work, each.point.work)]
    if not twins:
        return None
    least = min(_remoteness(point, each.point) for each in twins)
    nearest = [each for each in twins if _remoteness(point, each.point) == least][-_MOST_AVERAGED:]
    twin = nearest[-1].point
    ratio = _over_depth(math.exp(sum(each.log_step_ratio for each in nearest) / len(nearest)), point, twin, twins)
    unseen = max(0.0, point.network_share - twin.network_share)  # traffic that the twin lacked stays as predicted
    names = tuple(each.name for each in reversed(nearest))
    doublings = math.log2(point.work.gpus / twin.work.gpus)
    return FromTwins(names, math.log((1 - unseen) * ratio + unseen), reach_of(point.work, twin.work), doublings)


def half_width(fit: TwinFit, reach: str) -> float:
    return float(getattr(fit, reach))

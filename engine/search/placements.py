"""Where a job's engines may run: on every GPU in turn, or on some of their own."""

from collections.abc import Iterator
from dataclasses import replace

from llmplan.engine.generation.engines import Engines, Rollout
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.legality import broken_rule
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.memory.peak import FITS_BELOW

_SHARES = 8  # the GPUs are split in eighths
_MOST_ENGINE_TP = 64
NEAR_TIE = 0.02  # closer than this, the simpler choice is taken


def trainer_of(job: Workload, rollout_gpus: int | None) -> Workload:
    """The job as its training GPUs see it."""
    if not rollout_gpus or not job.objective.responses:
        return job
    return replace(job, cluster=job.cluster._replace(gpus=job.cluster.gpus - rollout_gpus))


def _has_engine(job: Workload) -> bool:
    return bool(job.objective.responses and job.objective.responses.has_engine)


def rollout_gpu_counts(job: Workload) -> list[int]:
    """On more than two nodes, each side gets whole ones."""
    gpus, node, pinned = job.cluster.gpus, job.cluster.gpus_per_node, job.pins.rollout_gpus
    if pinned is not None:
        return [pinned] if pinned < gpus else []
    if not job.recipe.framework.post_training.offers_rollout_gpus or not _has_engine(job):
        return [0]
    if job.recipe.framework.launcher and not (job.objective.responses and job.objective.responses.asynchronous):
        return [0]  # engines on GPUs of their own are started only where they overlap with training
    unit = node if gpus > 2 * node else 1
    counts = {unit * round(gpus * eighths / _SHARES / unit) for eighths in range(_SHARES)}
    return sorted(count for count in counts if count < gpus)


def _engine_tps(job: Workload, gpus: int) -> list[int]:
    if pinned := job.pins.rollout_tp:
        return [pinned] if gpus % pinned == 0 else []
    if not _has_engine(job):
        return [1]
    rules = job.phases[0].rules
    return [tp for tp in divisors(gpus) if tp <= _MOST_ENGINE_TP and not broken_rule(rules, {"tp": tp})]


def placements(job: Workload, engines: Engines) -> Iterator[Rollout]:
    """For each count of generating GPUs, the least tp that is about the fastest, of those that have room."""
    for count in rollout_gpu_counts(job):
        rollouts = [Rollout(count, tp) for tp in _engine_tps(job, count or job.cluster.gpus)]
        shares = {rollout: engines.footprint(rollout).share for rollout in rollouts}
        starting = [rollout for rollout in rollouts if not engines.footprint(rollout).is_share_too_small]
        roomy = [rollout for rollout in starting if not engines.footprint(rollout).is_share_raised]
        if usable := roomy or [rollout for rollout in starting if shares[rollout] <= FITS_BELOW] or rollouts[-1:]:
            seconds = {rollout: engines.generation(rollout, job).seconds for rollout in usable}
            yield next(rollout for rollout in usable if seconds[rollout] <= (1 + NEAR_TIE) * min(seconds.values()))


def engine_layouts(job: Workload) -> Iterator[Layout]:
    """For generation alone, a layout is its tp."""
    gpus = job.cluster.gpus
    for tp in _engine_tps(job, gpus):
        yield Layout(tp, 1, 1, 1, 1, gpus // tp, 0, gpus // tp, 1, 1, "none", False, tp, gpus, tp, trains=False)

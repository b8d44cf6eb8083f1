"""The fewest GPUs that finish a job in time."""

import math
from collections.abc import Iterator

from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.search.counts import fewest_gpus, round_counts
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.speed.site import most_speed_factor

_MOST_OVER_IDEAL = 16  # with more GPUs than this many times the ideal, over nine tenths of them would idle
_MOST_GPUS = 2**17


def _meets(job: Job, searcher: Searcher, limit_s: float) -> Plan | None:
    """Most counts are refused by the search's bounds alone, once it knows how short a step must be."""
    scenario = job.scenario
    step_s = limit_s / job.data.steps * most_speed_factor(job)
    if not scenario.measured_tokens_per_s_per_gpu and not searcher.has_faster(job, step_s):
        return None
    planned = plan_job(job, searcher)
    return planned if planned.fitting and planned.fitting.time.seconds <= limit_s else None


def _ideal_gpus(searcher: Searcher, limit_s: float) -> float:
    """At the best speed that a layer reaches in any layout, with nothing lost between layers."""
    job, scenario = searcher.job, searcher.job.scenario
    if measured := scenario.measured_tokens_per_s_per_gpu:
        return job.data.steps * job.data.processed_per_step(scenario.micro_batch or 1) / measured / limit_s
    return job.data.tokens / (searcher.top_speed(job) * most_speed_factor(job)) / limit_s


def _counts(start: float, node: int) -> Iterator[int]:
    yield from round_counts(start, min(2 * start, _MOST_GPUS), node, per_doubling=16)
    yield from round_counts(2 * start + 1e-9, min(_MOST_OVER_IDEAL * start, _MOST_GPUS), node, per_doubling=2)


def fewest_in_time(job: Job, limit_s: float) -> Plan | None:
    """The fewest GPUs that meet the limit; failing that, the fastest plan found. None if nothing fits."""
    searcher, node = Searcher(job), job.cluster.gpus_per_node
    if (least := fewest_gpus(searcher)) is None:
        return None
    start = max(least, _ideal_gpus(searcher, limit_s))
    missed = math.ceil(start) - 1
    for gpus in _counts(start, node):
        if _meets(job.resized(gpus), searcher, limit_s):
            # The scan takes strides among large counts, so go back over the last one node by node.
            between = round_counts(max(missed + 1, gpus - 64 * node), gpus - 1, node, per_doubling=gpus)
            gpus = next((n for n in between if _meets(job.resized(n), searcher, limit_s)), gpus)
            return plan_job(job.changed(gpus=gpus), searcher)
        missed = gpus
    fastest = None
    for gpus in dict.fromkeys((least, *round_counts(least, _MOST_GPUS, node, per_doubling=1))):
        planned = plan_job(job.resized(gpus), searcher)
        if planned.fitting and (fastest is None or planned.fitting.time.seconds < fastest[0]):
            fastest = planned.fitting.time.seconds, gpus
            if fastest[0] <= limit_s:
                break
    return plan_job(job.changed(gpus=fastest[1])) if fastest else None

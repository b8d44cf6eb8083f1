"""GPU counts: the fewest that fit, and the nearest that work."""

import math
from collections.abc import Iterator

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import MAX_GPUS
from llmplan.engine.jobs.job import Job
from llmplan.engine.search.placements import engine_layouts, rollout_gpu_counts, trainer_of
from llmplan.engine.search.searcher import Searcher
from llmplan.engine.search.space import Space

MOST_GPUS_TRIED = 2**15
_NEAREST_TRIES = 64
_EVERY_NODE_UP_TO = 128  # beyond so many nodes to try, only round counts are tried


def whole_nodes(gpus: float, gpus_per_node: int) -> int:
    """The least count of at least `gpus` that can be booked: part of one node, or whole nodes."""
    count = max(1, math.ceil(gpus))
    return count if count <= gpus_per_node else gpus_per_node * math.ceil(count / gpus_per_node)


def round_counts(start: float, stop: float, gpus_per_node: int, *, per_doubling: int) -> Iterator[int]:
    """Bookable counts: every one at first, then `per_doubling` round ones for each doubling."""
    gpus = whole_nodes(start, gpus_per_node)
    while gpus <= min(stop, MAX_GPUS):
        step = gpus_per_node * 2 ** max(0, (gpus // gpus_per_node // per_doubling).bit_length() - 1)
        if gpus <= gpus_per_node or gpus % step == 0:
            yield gpus
        gpus = gpus + 1 if gpus < gpus_per_node else (gpus // step + 1) * step


def fewest_for_states(searcher: Searcher) -> float:
    """No layout fits on fewer GPUs than hold the states, sharded perfectly."""
    return searcher.least_state_bytes() / searcher.memory.capacity_bytes


def fewest_gpus(job: Job, searcher: Searcher) -> int | None:
    """With the pins kept. None if no count up to 32,768 fits, as when one GPU's activations are too large."""
    if job.workload not in searcher.fewest_gpus:
        searcher.fewest_gpus[job.workload] = _fewest_gpus(job, searcher)
    return searcher.fewest_gpus[job.workload]


def _fewest_gpus(job: Job, searcher: Searcher) -> int | None:
    pins = job.pins
    node, least = job.cluster.gpus_per_node, fewest_for_states(searcher)
    unit = math.lcm(node, (pins.tp or 1) * (pins.pp or 1) * (pins.cp or 1))
    doublings = {unit * 2**power for power in range(16)} | {whole_nodes(job.cluster.gpus, node)}
    most = max(MOST_GPUS_TRIED, job.cluster.gpus)
    probes = [
        *round_counts(least, node - 1, node, per_doubling=1),
        *sorted(n for n in doublings if least <= n <= most),
    ]
    enough = next((gpus for gpus in probes if searcher.can_fit(job.resized(gpus))), None)
    if enough is None:
        return None
    per_doubling = enough if enough - least <= _EVERY_NODE_UP_TO * node else 8
    fewer = round_counts(least, enough - 1, node, per_doubling=per_doubling)
    return next((gpus for gpus in fewer if searcher.can_fit(job.resized(gpus))), enough)


def fewest_on(job: Job, gpu_id: str) -> int | None:
    """None also where that GPU lacks the precision."""
    try:
        moved = job.on_gpu(gpu_id)
        return fewest_gpus(moved, Searcher(moved))
    except InputError:
        return None


def is_legal(job: Job) -> bool:
    if not job.objective.trains:
        return next(engine_layouts(job), None) is not None
    counts = rollout_gpu_counts(job) if job.objective.responses else [0]
    return any(next(Space(trainer_of(job, count)).layouts(), None) for count in counts)


def nearest_legal_counts(job: Job) -> list[int]:
    """The next bookable count below and the next above, on which some layout is legal."""
    gpus, node = job.cluster.gpus, job.cluster.gpus_per_node
    near = range(max(node, (gpus // node - _NEAREST_TRIES) * node), gpus + _NEAREST_TRIES * node, node)
    counts = sorted({*near, *round_counts(1, 4 * gpus + node, node, per_doubling=8)})
    below, above = (n for n in reversed(counts) if n < gpus), (n for n in counts if gpus < n <= MAX_GPUS)
    found = (next((n for n in side if is_legal(job.resized(n))), None) for side in (below, above))
    return [count for count in found if count]

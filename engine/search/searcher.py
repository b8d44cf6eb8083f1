"""The exact search: bounds skip only layouts that can't fit, or can't beat those already found."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from llmplan.engine.inputs.keys import RECOMPUTE_MODES
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.memory.buffers import CONTEXT_BYTES
from llmplan.engine.memory.peak import FITS_BELOW, MemoryModel
from llmplan.engine.operations.setting import Shard
from llmplan.engine.progress import heartbeat
from llmplan.engine.search.least_memory import LeastMemory
from llmplan.engine.search.space import MOST_MICRO_BATCH, Space, Split
from llmplan.engine.speed.phase import Slice, straggler_share
from llmplan.engine.speed.step import StepModel
from llmplan.engine.step.phase import PlacedPhase

NEAR_TIE = 0.02
_ROUNDING = 1 - 1e-9  # keeps a bound below the value that it equals on paper


class Candidate(NamedTuple):
    step_s: float
    layout: Layout
    share_of_capacity: float


class Family(NamedTuple):
    """Layouts that differ only in interleaving and sharding."""

    least_share: float  # of the card's memory
    split: Split
    micro_batch: int
    recompute: str


class Ranking(NamedTuple):
    fastest: list[Candidate]  # with the near-ties of the first, however many
    rejected: Counter[str]
    considered: int


def complexity(layout: Layout) -> tuple[int, ...]:
    """Fewer kinds of parallelism first, then less of them."""
    degrees = (layout.tp, layout.pp, layout.cp, layout.ep, layout.vpp)
    kinds = sum(degree > 1 for degree in degrees) + layout.is_hybrid
    return kinds, RECOMPUTE_MODES.index(layout.recompute), math.prod(degrees), max(1, layout.zero)


def simplest_near_tie(fastest: list[Candidate]) -> Candidate:
    ties = (candidate for candidate in fastest if candidate.step_s <= fastest[0].step_s * (1 + NEAR_TIE))
    return min(ties, key=lambda candidate: (complexity(candidate.layout), candidate))


class Searcher:
    """Searches one job's layouts, on its own GPU count or others, reusing its partial results."""

    def __init__(self, job: Job) -> None:
        self.job, self._placed = job, [PlacedPhase(job, phase) for phase in job.phases]
        self.memory = MemoryModel(job, self._placed)
        self.least_memory = LeastMemory(self.memory.phases[-1])
        self._step_models: dict[bool, StepModel] = {}

    def steps(self, job: Job) -> StepModel:
        is_multi_node = job.cluster.nodes > 1
        if is_multi_node not in self._step_models:
            self._step_models[is_multi_node] = StepModel(job, self._placed)
        return self._step_models[is_multi_node]

    def families(self, space: Space, most_share: float = math.inf) -> Iterator[Family]:
        capacity_bytes = self.memory.capacity_bytes
        for split in space.splits():
            heartbeat()
            at_loss_bytes, at_step_bytes = self.least_memory.state_bytes(split)
            if at_step_bytes * _ROUNDING > most_share * capacity_bytes:
                continue
            for recompute in space.recomputes:
                sequence_bytes = self.least_memory.sequence_bytes(split, recompute)
                for micro_batch in split.micro_batches:
                    saved_bytes = sequence_bytes * min(split.pp * micro_batch, split.sequences)
                    least_bytes = max(at_loss_bytes + saved_bytes, at_step_bytes) + CONTEXT_BYTES
                    yield Family(least_bytes / capacity_bytes * _ROUNDING, split, micro_batch, recompute)

    def _least_step_s(self, steps: StepModel, family: Family, vpp: int, recompute: str) -> float:
        """Equal stages, the most interleaving, and no traffic between stages or replicas."""
        _, split, micro_batch, _ = family
        rounds = split.sequences // micro_batch + (split.pp - 1) / vpp
        return steps.micro_batch_s(Slice(split.shard, split.cp, micro_batch, recompute)) / split.pp * rounds * _ROUNDING

    def rank(self, job: Job, *, most_share: float, top: int = 1, slowest_s: float = math.inf) -> Ranking:
        """The `top` fastest layouts that need at most this share of the card."""
        space, steps = Space(job), self.steps(job)
        stretch = 1 + straggler_share(job, job.cluster.gpus)
        too_big = considered = 0
        queue = []
        for family in self.families(space):
            split = family.split
            vpps = space.vpps(split.pp, split.sequences // family.micro_batch)
            considered += len(vpps) * len(split.shardings)
            if family.least_share > most_share:
                too_big += len(vpps) * len(split.shardings)
            elif vpps:  # recomputing only adds time, so most families are ruled out without timing it
                queue.append((self._least_step_s(steps, family, vpps[-1], "none"), vpps[-1], family))
        found: list[Candidate] = []
        for least_s, most_vpp, family in sorted(queue, key=itemgetter(0)):
            if least_s * stretch > slowest_s:
                break
            heartbeat()
            if self._least_step_s(steps, family, most_vpp, family.recompute) * stretch > slowest_s:
                continue
            for layout in space.variants(*family[1:]):
                if (step_s := steps.step_s(layout)) > slowest_s:
                    continue
                if (share := self.memory.share_of_capacity(layout)) > most_share:
                    too_big += 1
                    continue
                insort(found, Candidate(step_s, layout, share))
                if len(found) >= top:
                    slowest_s = min(slowest_s, max(found[top - 1].step_s, found[0].step_s * (1 + NEAR_TIE)))
        found = [candidate for candidate in found if candidate.step_s <= slowest_s]
        rejected = Counter({"too little memory": too_big, "slower": considered - too_big - len(found)})
        return Ranking(found, +rejected + space.illegal, considered)

    def smallest(self, job: Job, *, most_share: float = math.inf, good_enough: float = 0) -> Candidate | None:
        """The layout that needs least memory, or the first found that needs a `good_enough` share."""
        space, best = Space(job), None
        for least_share, split, micro_batch, recompute in sorted(self.families(space, most_share), key=itemgetter(0)):
            if least_share > most_share or (best and most_share <= good_enough):
                break
            heartbeat()
            for layout in space.variants(split, micro_batch, recompute):
                if (share := self.memory.share_of_capacity(layout)) < most_share:
                    best, most_share = layout, share
        return Candidate(self.steps(job).step_s(best), best, most_share) if best else None

    def can_fit(self, job: Job) -> bool:
        return self.smallest(job, most_share=1, good_enough=1) is not None

    def has_faster(self, job: Job, step_s: float) -> bool:
        """Whether any layout within the card takes no longer than this for a step."""
        return bool(self.rank(job, most_share=1, slowest_s=step_s).fastest)

    def top_speed(self, job: Job) -> float:
        """Real tokens a second on one GPU that no GPU count can beat: whole layers, the best micro-batch."""
        pins, steps = job.scenario, self.steps(job)
        tp, cp = pins.tp or 1, pins.cp or 1
        sizes = [pins.micro_batch] if pins.micro_batch else [2**n for n in range(MOST_MICRO_BATCH.bit_length())]
        slices = (Slice(Shard(tp, tp > 1), cp, size, pins.recompute or "none") for size in sizes)
        sequences_per_s = max(part.micro_batch / steps.micro_batch_s(part) for part in slices)
        return sequences_per_s * job.data.tokens_per_sequence / (tp * cp)

    def best_ranking(self, job: Job, *, top: int = 1) -> Ranking:
        """Layouts that plainly fit; failing those, the tight ones; failing those, the smallest."""
        for most_share in (FITS_BELOW, 1):
            ranking = self.rank(job, most_share=most_share, top=top)
            if ranking.fastest:
                return ranking
        smallest = self.smallest(job)
        return ranking._replace(fastest=[smallest] if smallest else [])

    def choose(self, job: Job) -> Candidate | None:
        fastest = self.best_ranking(job).fastest
        return simplest_near_tie(fastest) if fastest else None

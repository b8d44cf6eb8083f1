"""The exact search: bounds skip only layouts that can't fit, or can't beat those already found."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from heapq import heapify, heappop, heappush
from itertools import count
from operator import itemgetter
from typing import NamedTuple

from llmplan.engine.frameworks import Framework
from llmplan.engine.generation.engines import Rollout, rollout_of
from llmplan.engine.generation.plain import engines_of
from llmplan.engine.inputs.keys import RECOMPUTE_MODES
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.memory.peak import FITS_BELOW, MemoryModel
from llmplan.engine.operations.setting import Shard
from llmplan.engine.progress import heartbeat
from llmplan.engine.search.least_memory import BOUND_ROUNDING, LeastMemory
from llmplan.engine.search.nodes import Branch, LayoutGroup, Node, Place
from llmplan.engine.search.placements import NEAR_TIE, engine_layouts, placements, trainer_of
from llmplan.engine.search.space import MOST_MICRO_BATCH, Space, Split
from llmplan.engine.sharding.placed import PlacedPhase
from llmplan.engine.speed.phase import Slice, straggler_share
from llmplan.engine.speed.site import memory_factor
from llmplan.engine.speed.step import StepModel
from llmplan.engine.units import TERA


class Candidate(NamedTuple):
    step_s: float
    layout: Layout
    share_of_capacity: float


class Ranking(NamedTuple):
    fastest: list[Candidate]  # with the near-ties of the first, however many
    rejected: Counter[str]
    considered: int


def complexity(layout: Layout, framework: Framework) -> tuple[int, ...]:
    """Fewer kinds of parallelism first, then less of them. ZeRO-1 is no trouble, unless it takes another library."""
    degrees = (layout.tp, layout.pp, layout.cp, layout.ep, layout.vpp)
    kinds = sum(degree > 1 for degree in degrees) + layout.is_hybrid + (layout.rollout_gpus > 0)
    zero = layout.zero if framework.states.offload_backend else max(1, layout.zero)
    return kinds, RECOMPUTE_MODES.index(layout.recompute), math.prod(degrees), zero


def simplest_near_tie(fastest: list[Candidate], framework: Framework) -> Candidate:
    ties = (candidate for candidate in fastest if candidate.step_s <= fastest[0].step_s * (1 + NEAR_TIE))
    return min(ties, key=lambda candidate: (complexity(candidate.layout, framework), candidate))


def one_of_each_kind(fastest: list[Candidate]) -> list[Candidate]:
    firsts: dict[tuple[object, ...], Candidate] = {}
    for candidate in fastest:
        firsts.setdefault(candidate.layout.kind, candidate)
    return list(firsts.values())


class Searcher:
    """Searches one job's layouts, on its own GPU count or others, reusing its partial results."""

    def __init__(self, job: Workload) -> None:
        self.job = job = job.workload
        self._placed = [PlacedPhase(job, phase) for phase in job.passes]
        self.engines = engines_of(job)
        site_factor = 1 if self.engines else memory_factor(job)[0]  # an engine takes a set share of the card
        self.memory = MemoryModel(job, self._placed, self.engines, site_factor=site_factor)
        self._step_models: dict[tuple[int, float], StepModel] = {}
        self.fewest_gpus: dict[Workload, int | None] = {}  # kept by counts.py

    @cached_property
    def _least_memory(self) -> LeastMemory:
        return LeastMemory(self.memory.phases, self.memory.capacity_bytes)

    def least_state_bytes(self) -> float:
        """Over all the GPUs, when nothing is held twice."""
        if self.engines and not self._placed:
            return self.engines.replica(1).weight_bytes
        return self._least_memory.all_state_bytes()

    def steps(self, job: Workload) -> StepModel:
        """Generation depends on the count of GPUs, and a layer's time only on whether they fill several nodes."""
        key = (job.cluster.gpus if self.engines else job.cluster.nodes > 1, job.data.evaluated_per_step)
        if key not in self._step_models:
            self._step_models[key] = StepModel(job, self._placed, self.engines)
        return self._step_models[key]

    def _spaces(self, job: Workload) -> list[tuple[Space, Rollout]]:
        rollouts = placements(job, self.engines) if self.engines else [Rollout()]
        return [(Space(trainer_of(job, rollout.gpus)), rollout) for rollout in rollouts]

    def _places(self, spaces: list[tuple[Space, Rollout]], most_share: float = math.inf) -> Iterator[Place]:
        for space, rollout in spaces:
            may_fit = partial(self._least_memory.has_room_for_states, space, most_share=most_share)
            for split in space.splits(may_fit if most_share < math.inf else None):
                heartbeat()
                if split.micro_batches and split.shardings:
                    yield Place(space, split, rollout)

    def _least_share(self, place: Place) -> float:
        engine_share = self.engines.footprint(place.rollout).share if self.engines else 0
        return max(engine_share, self._least_memory.state_share(place.space, place.split))

    def _branches(self, place: Place, most_share: float) -> list[Branch]:
        space, split, _ = place
        floors = (self._least_memory.floor(space, split, sharding) for sharding in split.shardings)
        within = [floor for floor in floors if floor.least_share <= most_share]
        sizes = tuple([size for size in split.micro_batches if space.vpps(split.pp, split.sequences // size)])
        return [Branch(place, recompute, sizes, within) for recompute in space.recomputes] if within and sizes else []

    def _advance(self, branch: Branch, most_share: float) -> tuple[LayoutGroup | None, Branch | None]:
        """The family of its smallest micro-batch, and the rest of the branch. Each is None if it can't fit."""
        (space, split, rollout), least = branch.place, self._least_memory
        micro_batch, larger = branch.micro_batches[0], branch.micro_batches[1:]
        working = least.working(space, split, micro_batch, branch.recompute)
        shares = [least.least_share(floor, working) for floor in branch.floors]
        within = [floor for floor, share in zip(branch.floors, shares, strict=True) if share <= most_share]
        family = None
        if within:
            vpps = space.vpps(split.pp, split.sequences // micro_batch)
            shardings = [floor.sharding for floor in within]
            family = LayoutGroup(min(shares), split, micro_batch, branch.recompute, vpps, shardings, rollout)
        # Each unpadded micro-batch in flight may hold the longest example, so fewer and larger ones can hold less.
        only_grows = split.pp == 1 or self.job.data.filling != "unpadded"
        left = within if only_grows else branch.floors
        return family, Branch(branch.place, branch.recompute, larger, left) if larger and left else None

    def _families(self, place: Place, most_share: float) -> Iterator[LayoutGroup]:
        rest: Branch | None
        for rest in self._branches(place, most_share):
            while rest:
                family, rest = self._advance(rest, most_share)
                if family:
                    yield family

    def _least_step_s(
        self, steps: StepModel, split: Split, rollout: Rollout, pipeline_s: float, handovers_s: float = 0
    ) -> float:
        """With no traffic between replicas."""
        stretch = 1 + straggler_share(self.job, split.tp * split.pp * split.cp * split.dp)
        return steps.step_with_s(rollout, (pipeline_s * stretch + handovers_s) * BOUND_ROUNDING)

    def _least_s_from(self, steps: StepModel, place: Place, micro_batch: int, recompute: str) -> float:
        space, split, rollout = place
        in_bubble = micro_batch * (split.pp - 1) / max(space.every_vpp(split.pp), default=1)
        example_s = steps.least_example_s(split.shard, split.cp, recompute)
        return self._least_step_s(steps, split, rollout, (split.sequences + in_bubble) * example_s / split.pp)

    def _least_s(self, steps: StepModel, node: Node) -> float:
        if isinstance(node, Place):
            return self._least_s_from(steps, node, node.split.micro_batches[0], "none")
        if isinstance(node, Branch):
            return self._least_s_from(steps, node.place, node.micro_batches[0], node.recompute)
        return self._least_s_of_family(steps, node)

    def _opened(self, node: Place | Branch, most_share: float) -> Sequence[Branch | LayoutGroup]:
        if isinstance(node, Place):
            return self._branches(node, most_share)
        return [each for each in self._advance(node, most_share) if each]

    def _least_s_of_family(self, steps: StepModel, family: LayoutGroup) -> float:
        split = family.split
        rounds = split.sequences // family.micro_batch + (split.pp - 1) / family.vpps[-1]
        micro_batch_s = steps.micro_batch_s(family.slice)
        return self._least_step_s(steps, split, family.rollout, rounds * micro_batch_s / split.pp)

    def _promising(self, steps: StepModel, family: LayoutGroup, slowest_s: float) -> Iterator[Layout]:
        """The bounds above take the stages as equal. This one takes them as they are, for each interleaving."""
        split = family.split
        for vpp in reversed(family.vpps):
            pipeline_s = steps.pipeline_s(family.slice, split.pp, vpp, split.sequences // family.micro_batch)
            if self._least_step_s(steps, split, family.rollout, pipeline_s) > slowest_s:
                continue
            layouts = family.layouts(vpp)
            if self._least_step_s(steps, split, family.rollout, pipeline_s, steps.handovers_s(layouts[0])) <= slowest_s:
                yield from layouts

    def _near_tie_s(self, steps: StepModel, best: Candidate) -> float:
        """Ties are in the time that the layout decides. Beside long generation, nearly all would tie otherwise."""
        if not self.engines:
            return best.step_s * (1 + NEAR_TIE)
        return steps.step_with_s(rollout_of(best.layout), steps.timeline(best.layout).training_s * (1 + NEAR_TIE))

    def _engine_candidates(self, job: Workload) -> list[Candidate]:
        steps, memory = self.steps(job), self.memory
        return sorted(
            Candidate(steps.step_s(each), each, memory.share_of_capacity(each)) for each in engine_layouts(job)
        )

    def _rank_engines(self, job: Workload, most_share: float, slowest_s: float) -> Ranking:
        """Generation alone has so few layouts that all are tried."""
        tried = self._engine_candidates(job)
        fitting = [candidate for candidate in tried if candidate.share_of_capacity <= most_share]
        found = [candidate for candidate in fitting if candidate.step_s <= slowest_s]
        rejected = Counter({"too little memory": len(tried) - len(fitting), "slower": len(fitting) - len(found)})
        return Ranking(found, +rejected, len(tried))

    def rank(
        self, job: Workload, *, most_share: float, top: int = 1, slowest_s: float = math.inf, distinct: bool = False
    ) -> Ranking:
        """The `top` fastest layouts that need at most this share of the card. With `distinct`, of so many kinds."""
        if not self._placed:
            return self._rank_engines(job, most_share, slowest_s)
        spaces, steps = self._spaces(job), self.steps(job)
        considered = may_fit = 0
        # Best first: a place, a branch or a family is opened only when its bound comes up.
        queue: list[tuple[float, int, Node]] = []
        order = count()
        for place in self._places(spaces):
            considered += place.size()
            if self._least_share(place) <= most_share:
                queue.append((self._least_s(steps, place), next(order), place))
        heapify(queue)
        found: list[Candidate] = []
        while queue and queue[0][0] <= slowest_s:
            heartbeat()
            if not isinstance(opened := heappop(queue)[2], LayoutGroup):
                for node in self._opened(opened, most_share):
                    heappush(queue, (self._least_s(steps, node), next(order), node))
                continue
            may_fit += opened.size()
            for layout in self._promising(steps, opened, slowest_s):
                if (step_s := steps.step_s(layout)) > slowest_s:
                    continue
                if (share := self.memory.share_of_capacity(layout)) > most_share:
                    may_fit -= 1
                    continue
                insort(found, Candidate(step_s, layout, share))
                if len(counted := one_of_each_kind(found) if distinct else found) >= top:
                    slowest_s = min(slowest_s, max(counted[top - 1].step_s, self._near_tie_s(steps, found[0])))
        found = [candidate for candidate in found if candidate.step_s <= slowest_s]
        may_fit += sum([node.size() for _, _, node in queue])
        rejected = Counter({"too little memory": considered - may_fit, "slower": may_fit - len(found)})
        return Ranking(found, sum((space.illegal for space, _ in spaces), +rejected), considered)

    def smallest(self, job: Workload, *, most_share: float = math.inf, good_enough: float = 0) -> Candidate | None:
        """The layout that needs least memory, or the first found that needs a `good_enough` share."""
        if not self._placed:
            fitting = self._rank_engines(job, most_share, math.inf).fastest
            return min(fitting, key=itemgetter(2), default=None)
        best = None
        shares = ((self._least_share(place), place) for place in self._places(self._spaces(job), most_share))
        for least_share, place in sorted(shares, key=itemgetter(0)):
            if least_share >= most_share or (best and most_share <= good_enough):
                break
            heartbeat()
            for family in sorted(self._families(place, most_share), key=itemgetter(0)):
                if max(least_share, family.least_share) >= most_share or (best and most_share <= good_enough):
                    break
                for layout in (layout for vpp in family.vpps for layout in family.layouts(vpp)):
                    if (share := self.memory.share_of_capacity(layout)) < most_share:
                        best, most_share = layout, share
        return Candidate(self.steps(job).step_s(best), best, most_share) if best else None

    def can_fit(self, job: Workload) -> bool:
        return self.smallest(job, most_share=1, good_enough=1) is not None

    def top_speed(self, job: Workload) -> float:
        """Real tokens a second on one GPU that no GPU count can beat: whole layers, the best micro-batch."""
        pins, steps = job.pins, self.steps(job)
        if not self._placed:
            return job.cluster.training_tflops * TERA / job.flops_per_token
        tp, cp = pins.tp or 1, pins.cp or 1
        sizes = [pins.micro_batch] if pins.micro_batch else [2**n for n in range(MOST_MICRO_BATCH.bit_length())]
        slices = (Slice(Shard(tp, tp > 1), cp, size, pins.recompute or "none") for size in sizes)
        sequences_per_s = max(part.micro_batch / steps.micro_batch_s(part) for part in slices)
        return sequences_per_s * job.data.updates_per_step * job.data.tokens_per_sequence / (tp * cp)

    def fitting_ranking(self, job: Workload, *, top: int = 1, distinct: bool = False) -> Ranking:
        """Layouts that plainly fit; failing those, the tight ones."""
        ranking = self.rank(job, most_share=FITS_BELOW, top=top, distinct=distinct)
        return ranking if ranking.fastest else self.rank(job, most_share=1, top=top, distinct=distinct)

    def best_ranking(self, job: Workload, *, top: int = 1, distinct: bool = False) -> Ranking:
        """Those that fit; failing those, the smallest, which takes a long look."""
        if (ranking := self.fitting_ranking(job, top=top, distinct=distinct)).fastest:
            return ranking
        smallest = self.smallest(job)
        return ranking._replace(fastest=[smallest] if smallest else [])

    def choose(self, job: Workload) -> Candidate | None:
        fastest = self.best_ranking(job).fastest
        return simplest_near_tie(fastest, job.recipe.framework) if fastest else None

"""The sets of layouts that the search bounds, widest first: a place opens into branches, and a branch into families."""

from typing import NamedTuple

from llmplan.engine.generation.engines import Rollout
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.search.least_memory import Floor
from llmplan.engine.search.space import Space, Split
from llmplan.engine.speed.phase import Slice


class Place(NamedTuple):
    """A split, with where it comes from."""

    space: Space
    split: Split
    rollout: Rollout

    def size(self) -> int:
        """How many layouts it holds."""
        return self.space.count(self.split)


class Branch(NamedTuple):
    """What is left to try of a place, under one way of recomputing."""

    place: Place
    recompute: str
    micro_batches: tuple[int, ...]  # smallest first
    floors: list[Floor]  # of the shardings that may still fit

    def size(self) -> int:
        """How many layouts it holds."""
        space, split, _ = self.place
        schedules = sum([len(space.vpps(split.pp, split.sequences // size)) for size in self.micro_batches])
        return schedules * len(self.floors)


class LayoutGroup(NamedTuple):
    """Layouts that differ only in interleaving and sharding, and may fit."""

    least_share: float  # of the card's memory
    split: Split
    micro_batch: int
    recompute: str
    vpps: tuple[int, ...]
    shardings: list[tuple[int, int]]
    rollout: Rollout

    @property
    def slice(self) -> Slice:
        return Slice(self.split.shard, self.split.cp, self.micro_batch, self.recompute)

    def size(self) -> int:
        """How many layouts it holds."""
        return len(self.vpps) * len(self.shardings)

    def layouts(self, vpp: int) -> list[Layout]:
        layouts = [self.split.layout(vpp, each, self.micro_batch, self.recompute) for each in self.shardings]
        if not self.rollout.tp:
            return layouts
        return [each._replace(rollout_gpus=self.rollout.gpus, rollout_tp=self.rollout.tp) for each in layouts]


Node = Place | Branch | LayoutGroup

"""What a trainer can't run. The search keeps clear of it, the plan warns of it, and the exports refuse it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.model.shape import Model

if TYPE_CHECKING:
    from llmplan.engine.jobs.job import Job


class Degrees(NamedTuple):
    tp: int
    pp: int
    cp: int
    ep: int
    dp: int
    expert_tp: int


class Obstacle(NamedTuple):
    """The search keeps clear of it, unless it comes of pinning some of its `keys`."""

    what: str
    keys: tuple[str, ...] = ()
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.what}; {self.fix}" if self.fix else self.what


class Limits(NamedTuple):
    """Its obstacles: in the job itself, in a division of the GPUs, in a sharding, or in a mode of recomputation."""

    label: str
    job_obstacles: Callable[[Workload], Iterable[Obstacle]] = lambda job: ()
    in_division: Callable[[Workload, Degrees], Iterable[Obstacle]] = lambda job, degrees: ()
    in_sharding: Callable[[Workload, Degrees, int, int], Obstacle | None] = lambda job, degrees, zero, shard_size: None
    in_recompute: Callable[[Workload, str], Obstacle | None] = lambda job, recompute: None
    # Why it is no default for this model, as a clause.
    in_model: Callable[[Framework, Model, Scenario], str | None] = lambda framework, model, scenario: None
    notes: Callable[[Job], Iterable[str]] = lambda job: ()

    def in_job(self, job: Workload) -> Obstacle | None:
        return next(iter(self.job_obstacles(job)), None)

    def in_layout(self, job: Workload, layout: Layout) -> list[Obstacle]:
        degrees = Degrees(*(getattr(layout, axis) for axis in Degrees._fields))
        obstacles = (
            self.in_job(job),
            *self.in_division(job, degrees),
            self.in_sharding(job, degrees, layout.zero, layout.shard_size),
            self.in_recompute(job, layout.recompute),
        )
        return [obstacle for obstacle in obstacles if obstacle]

"""Gives GPUs to runs as they become free: list scheduling (Graham 1966), with the stages' order as the list."""

import math
from bisect import insort
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from llmplan.engine.progress import heartbeat

# A stage with more rounds of runs left than this books several rounds at a time, so that a million repeats
# take a few dozen bookings.
_ROUNDS_BOOKED_SINGLY = 8


class Demand(NamedTuple):
    """What a stage asks of the cluster."""

    gpus: int  # for one run
    runs: int
    run_s: float  # with its waits in the queue
    waits_for: tuple[int, ...] = ()
    earliest_s: float = 0
    most_gpus: int | None = None  # for all its runs at once


class Booking(NamedTuple):
    """Runs of one stage: `lanes` side by side, `rounds` times over."""

    stage: int
    lanes: int
    rounds: int
    start_s: float
    end_s: float
    follows: int | None  # the booking whose end let this one start


class _Booker:
    def __init__(self, demands: Sequence[Demand], max_gpus: int) -> None:
        self.demands, self.max_gpus, self.free_gpus = demands, max_gpus, max_gpus
        self.bookings: list[Booking] = []
        self.unbooked = [demand.runs for demand in demands]
        self.busy_lanes = [0] * len(demands)
        self.unmet = [len(set(demand.waits_for)) for demand in demands]
        self.followers: list[list[int]] = [[] for _ in demands]
        for stage, demand in enumerate(demands):
            for awaited in set(demand.waits_for):
                self.followers[awaited].append(stage)
        self.ready: list[int] = []
        self.freed_by: dict[int, int] = {}  # for a stage that became ready just now, the booking that it waited for
        self.endings: list[tuple[float, int]] = []
        self.openings = sorted((demand.earliest_s, at) for at, demand in enumerate(demands) if not demand.waits_for)

    def _book(self, stage: int, now_s: float, last_ended: int | None) -> None:
        demand = self.demands[stage]
        most_lanes = min(demand.most_gpus or self.max_gpus, self.max_gpus) // demand.gpus
        lanes = min(self.unbooked[stage], self.free_gpus // demand.gpus, most_lanes - self.busy_lanes[stage])
        if lanes:
            rounds = max(1, self.unbooked[stage] // (most_lanes * _ROUNDS_BOOKED_SINGLY))
            end_s = now_s + rounds * demand.run_s
            heappush(self.endings, (end_s, len(self.bookings)))
            self.bookings.append(Booking(stage, lanes, rounds, now_s, end_s, self.freed_by.get(stage, last_ended)))
            self.unbooked[stage] -= lanes * rounds
            self.busy_lanes[stage] += lanes
            self.free_gpus -= lanes * demand.gpus

    def _end(self, number: int) -> None:
        stage, lanes, _, _, end_s, _ = self.bookings[number]
        self.busy_lanes[stage] -= lanes
        self.free_gpus += lanes * self.demands[stage].gpus
        if self.unbooked[stage]:
            self.freed_by[stage] = number
        elif not self.busy_lanes[stage]:
            for follower in self.followers[stage]:
                self.unmet[follower] -= 1
                if not self.unmet[follower]:
                    heappush(self.openings, (max(end_s, self.demands[follower].earliest_s), follower))
                    self.freed_by[follower] = number

    def run(self) -> list[Booking]:
        while self.endings or self.openings:
            heartbeat()
            now_s = min(events[0][0] if events else math.inf for events in (self.endings, self.openings))
            last_ended = None
            self.freed_by.clear()
            while self.endings and self.endings[0][0] == now_s:
                self._end(last_ended := heappop(self.endings)[1])
            while self.openings and self.openings[0][0] == now_s:
                insort(self.ready, heappop(self.openings)[1])
            for stage in self.ready:
                if not self.free_gpus:
                    break
                self._book(stage, now_s, last_ended)
            self.ready = [stage for stage in self.ready if self.unbooked[stage]]
        return self.bookings


def book(demands: Sequence[Demand], max_gpus: int | None) -> list[Booking]:
    """In order of their starts. A later stage goes ahead of one that the free GPUs can't hold; none is preempted."""
    return _Booker(demands, max_gpus or sum(demand.gpus * demand.runs for demand in demands)).run()


def critical_path(bookings: Sequence[Booking]) -> list[int]:
    """The stages that set the end: each waited for the one before it, or for its GPUs."""
    booking = max(bookings, key=lambda each: each.end_s)
    stages = [booking.stage]
    while booking.follows is not None:
        booking = bookings[booking.follows]
        stages.append(booking.stage)
    return list(dict.fromkeys(reversed(stages)))

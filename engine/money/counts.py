"""One job on many counts of GPUs, with each search made once."""

import math
from collections.abc import Iterator

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.open_count import gpus_in_a_replica, gpus_that_only_generate
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import predict
from llmplan.engine.rules import rule_of
from llmplan.engine.search.counts import round_counts
from llmplan.engine.search.placements import NEAR_TIE
from llmplan.engine.search.searcher import Candidate, Searcher, simplest_near_tie


def _fastest_within(searcher: Searcher, job: Job, step_s: float) -> list[Candidate]:
    """As `fitting_ranking`, or none if no step is so short. That mostly takes one search, which bounds cut short."""
    fastest = searcher.rank(job, most_share=1, slowest_s=step_s * (1 + NEAR_TIE)).fastest
    if not fastest or fastest[0].step_s > step_s:
        return []
    if fastest[0].share_of_capacity > FITS_BELOW:  # one that plainly fits is taken first, however slow it is
        return searcher.fitting_ranking(job).fastest
    return [candidate for candidate in fastest if candidate.share_of_capacity <= FITS_BELOW]


class Counts:
    def __init__(self, job: Job) -> None:
        self.job, self.searcher = job, Searcher(job)
        self.plans: dict[int, Plan] = {}
        self._refused_at_s: dict[int, float] = {}
        self._jobs: dict[int, Job | None] = {}

    def ladder(self, start: float, stop: float, *, per_doubling: int) -> Iterator[int]:
        """Round counts that can be booked, and that the pins can divide."""
        node, pins = self.job.cluster.gpus_per_node, self.job.scenario
        apart, replica = gpus_that_only_generate(pins), gpus_in_a_replica(pins)
        if apart % node:
            return round_counts(start, stop, node, per_doubling=per_doubling)
        counts = round_counts(start - apart, stop - apart, math.lcm(node, replica), per_doubling=per_doubling)
        return (apart + n for n in counts if n % replica == 0 and (n % node == 0 or apart + n < node))

    def job_on(self, gpus: int) -> Job | None:
        """None where the pins or the batch can't be shared by so many."""
        if gpus not in self._jobs:
            try:
                self._jobs[gpus] = self.job.changed(gpus=gpus)
            except InputError:
                self._jobs[gpus] = None
        return self._jobs[gpus]

    def _searcher_for(self, job: Job) -> Searcher:
        """The default framework may change with the count, and a searcher's results then don't carry over."""
        return self.searcher if job.work == self.job.work else Searcher(job)

    def _searched(self, job: Job, longest_step_s: float) -> Plan | None:
        searcher = self._searcher_for(job)
        fastest = (
            searcher.fitting_ranking(job).fastest
            if longest_step_s == math.inf
            else _fastest_within(searcher, job, longest_step_s)
        )
        if not fastest:
            return None
        return Plan(job, rule_of(job), predict(job, simplest_near_tie(fastest).layout, searcher), searcher)

    def plan_on(self, gpus: int, longest_step_s: float = math.inf) -> Plan | None:
        """None where it doesn't fit. With a bound, the search may also give up on a count whose step is longer."""
        if gpus not in self.plans and longest_step_s > self._refused_at_s.get(gpus, 0):
            if (job := self.job_on(gpus)) and (planned := self._searched(job, longest_step_s)):
                self.plans[gpus] = planned
            else:
                self._refused_at_s[gpus] = longest_step_s
        return self.plans.get(gpus)

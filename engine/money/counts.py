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
from llmplan.engine.search.searcher import Searcher, simplest_near_tie


class Counts:
    def __init__(self, job: Job) -> None:
        self.job, self.searcher = job, Searcher(job)
        self.plans: dict[int, Plan | None] = {}  # None where it doesn't fit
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

    def searcher_for(self, job: Job) -> Searcher:
        """The default framework may change with the count, and a searcher's results then don't carry over."""
        return self.searcher if job.work == self.job.work else Searcher(job)

    def _searched(self, job: Job) -> Plan | None:
        """The layout that `plan_job` takes, without its long look for the least memory when none fits."""
        searcher = self.searcher_for(job)
        for most_share in (FITS_BELOW, 1):
            if fastest := searcher.rank(job, most_share=most_share).fastest:
                return Plan(job, rule_of(job), predict(job, simplest_near_tie(fastest).layout, searcher), searcher)
        return None

    def plan_on(self, gpus: int) -> Plan | None:
        if gpus not in self.plans:
            job = self.job_on(gpus)
            self.plans[gpus] = self._searched(job) if job else None
        return self.plans[gpus]

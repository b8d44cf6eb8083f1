"""One job on many counts of GPUs, with each search made once."""

import math
from collections.abc import Iterator
from functools import cached_property

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.batch_sizes import packed_batch_rows
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.open_count import gpus_in_a_replica, gpus_that_only_generate
from llmplan.engine.memory.peak import FITS_BELOW
from llmplan.engine.money.ceiling import ceiling_of
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import predict
from llmplan.engine.rules import rule_of
from llmplan.engine.search.counts import round_counts
from llmplan.engine.search.placements import NEAR_TIE
from llmplan.engine.search.searcher import Candidate, Searcher, simplest_near_tie
from llmplan.engine.speed.site import most_speed_factor


def _fastest_within(searcher: Searcher, job: Job, step_s: float) -> list[Candidate]:
    """As `fitting_ranking`, or none if no step is so short. That mostly takes one search, which bounds cut short."""
    fastest = searcher.rank(job, most_share=1, slowest_s=step_s * (1 + NEAR_TIE)).fastest
    if not fastest or fastest[0].step_s > step_s:
        return []
    if fastest[0].share_of_capacity > FITS_BELOW:  # one that plainly fits is taken first, however slow it is
        return searcher.fitting_ranking(job).fastest
    return [candidate for candidate in fastest if candidate.share_of_capacity <= FITS_BELOW]


def _kept_busy(job: Job) -> Job:
    """A fine-tune's default batch allows for short examples. Where they are not, a larger one saves renting GPUs."""
    data = job.data
    if not job.scenario.examples or job.scenario.has("global_batch", "accumulation") or data.filling != "packed":
        return job
    rows = packed_batch_rows(
        run_tokens=data.tokens,
        examples_seen=None,
        seq_len=data.seq_len,
        gpus=job.cluster.gpus,
        is_moe=job.counts.is_moe,
    )
    return job.changed(global_batch=rows) if rows > data.global_batch else job


def least_gpu_s(job: Job, searcher: Searcher) -> float:
    """At the best speed that a layer reaches in any layout, with nothing lost between layers."""
    if measured := job.scenario.measured_tokens_per_s_per_gpu:
        return job.data.steps * job.data.processed_per_step(job.scenario.micro_batch or 1) / measured
    return job.data.tokens / (searcher.top_speed(job) * most_speed_factor(job))


class GpuCounts:
    def __init__(self, job: Job, searcher: Searcher | None = None) -> None:
        self.job, self.searcher = job, searcher or Searcher(job)
        self.most_gpus = ceiling_of(job).gpus
        self.plans: dict[int, Plan] = {}
        self._refused_at_s: dict[int, float] = {}
        self._jobs: dict[int, Job | None] = {}

    @cached_property
    def least_gpu_s(self) -> float:
        return least_gpu_s(self.job, self.searcher)

    def _round_counts(self, start: float, stop: float, per_doubling: int) -> Iterator[int]:
        node, pins = self.job.cluster.gpus_per_node, self.job.scenario
        apart, replica = gpus_that_only_generate(pins), gpus_in_a_replica(pins)
        if apart % node:
            return round_counts(start, stop, node, per_doubling=per_doubling)
        counts = round_counts(start - apart, stop - apart, math.lcm(node, replica), per_doubling=per_doubling)
        return (apart + n for n in counts if n % replica == 0 and (n % node == 0 or apart + n < node))

    def ladder(self, start: float, stop: float, *, per_doubling: int) -> Iterator[int]:
        """Round counts that can be booked and that the pins can divide, and the most there are, if it is among them."""
        node, last = self.job.cluster.gpus_per_node, 0
        most = self.most_gpus if self.most_gpus <= node else self.most_gpus // node * node
        for last in self._round_counts(start, min(stop, most), per_doubling):
            yield last
        if last < most and start <= most <= stop:
            yield most

    def with_tokens(self, tokens: int) -> "GpuCounts":
        """The default batch follows them. What the searches have learnt of the layers still holds."""
        return GpuCounts(self.job.changed(tokens=tokens), self.searcher)

    def job_on(self, gpus: int) -> Job | None:
        """None where the pins or the batch can't be shared by so many."""
        if gpus not in self._jobs:
            try:
                job = self.job.changed(gpus=gpus)
                self._jobs[gpus] = job if self.job.scenario.has("gpus") else _kept_busy(job)
            except InputError:
                self._jobs[gpus] = None
        return self._jobs[gpus]

    def _searcher_for(self, job: Job) -> Searcher:
        """A searcher's results carry over only to the same work."""
        return self.searcher if job.on_cluster_of(self.searcher.job) == self.searcher.job else Searcher(job)

    def _searched(self, job: Job, longest_step_s: float) -> Plan | None:
        searcher = self._searcher_for(job)
        fastest = (
            searcher.fitting_ranking(job).fastest
            if longest_step_s == math.inf
            else _fastest_within(searcher, job, longest_step_s)
        )
        return self._planned(job, simplest_near_tie(fastest, job.recipe.framework), searcher) if fastest else None

    def _planned(self, job: Job, chosen: Candidate, searcher: Searcher) -> Plan:
        return Plan(job, rule_of(job), predict(job, chosen.layout, searcher), searcher)

    def plan_on(self, gpus: int, longest_step_s: float = math.inf) -> Plan | None:
        """None where it doesn't fit. With a bound, the search may also give up on a count whose step is longer."""
        if gpus not in self.plans and longest_step_s > self._refused_at_s.get(gpus, 0):
            if (job := self.job_on(gpus)) and (planned := self._searched(job, longest_step_s)):
                self.plans[gpus] = planned
            else:
                self._refused_at_s[gpus] = longest_step_s
        return self.plans.get(gpus)

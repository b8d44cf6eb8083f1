"""Layout searches shared between stages."""

from collections.abc import Iterator, Sequence

from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job, replanned
from llmplan.engine.progress import heartbeat


class Searches:
    """Plans whose searches can serve again: jobs that differ only in length or price share one."""

    def __init__(self, earlier: Sequence[Plan] = ()) -> None:
        self._plans = {planned.job.workload: planned for planned in earlier}

    def plan(self, job: Job) -> Plan:
        alike = self._plans.get(job.workload)
        self._plans[job.workload] = planned = (alike and replanned(alike, job)) or plan_job(job)
        return planned

    def plans(self, jobs: Sequence[Job]) -> Iterator[Plan]:
        for number, job in enumerate(jobs, 1):
            heartbeat(f"stage {number} of {len(jobs)}")
            yield self.plan(job)

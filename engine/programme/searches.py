"""Layout searches shared between stages."""

from collections.abc import Iterator, Sequence

from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job, replanned
from llmplan.engine.progress import heartbeat


class Searches:
    """Plans whose searches can serve again: jobs that differ only in length or price share one."""

    def __init__(self, earlier: Sequence[Plan] = ()) -> None:
        self._plans: dict[object, list[Plan]] = {}
        for planned in earlier:
            self._alike(planned.job).append(planned)

    def _alike(self, job: Job) -> list[Plan]:
        """`Job.physics` can't be hashed, so this narrows the plans to compare it with."""
        key = job.params, job.cluster.gpu.id, job.cluster.gpus, job.data.seq_len, job.data.global_batch, job.pins
        return self._plans.setdefault(key, [])

    def plan(self, job: Job) -> Plan:
        alike = self._alike(job)
        if (planned := next(filter(None, (replanned(other, job) for other in alike)), None)) is None:
            alike.append(planned := plan_job(job))
        return planned

    def plans(self, jobs: Sequence[Job]) -> Iterator[Plan]:
        for number, job in enumerate(jobs, 1):
            heartbeat(f"stage {number} of {len(jobs)}")
            yield self.plan(job)

"""Which partition a job script asks for, when the scenario names none."""

from contextlib import suppress

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import LOCAL_PARTITION, Partition
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.partitions import can_stand_for, smaller_lookalikes, what_it_has


def _may_have_the_gpu(job: Job, partition: Partition) -> bool:
    is_named = bool(partition.candidates) or can_stand_for(job.cluster.gpu, partition, job.catalog)
    return is_named and not smaller_lookalikes(partition, job.cluster.gpu, job.catalog)


def _merit(job: Job, partition: Partition) -> tuple[float, ...]:
    has_room = job.cluster.nodes <= partition.most_nodes
    is_known = bool(partition.gpu or partition.candidates)
    return partition.is_up, has_room, is_known, partition.is_default, partition.limit_s or float("inf"), partition.nodes


def _best(job: Job, names: list[str], gpu: str | None) -> Job | None:
    found = []
    for name in names:
        with suppress(InputError):  # it has other GPUs
            placed = job.changed(partition=name, gpu=gpu)
            if placed.partition and _may_have_the_gpu(placed, placed.partition):
                found.append((_merit(placed, placed.partition), placed))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def in_a_partition(job: Job) -> tuple[Job, tuple[str, ...]]:
    """The job in the partition that suits it best, with a note. Where there is no Slurm, it stays as it is."""
    rows = [row for row in job.catalog.partitions or () if row.name != LOCAL_PARTITION]
    if job.scenario.partition or not rows:
        return job, ()
    names = list(dict.fromkeys(row.name for row in rows))
    placed = _best(job, names, job.cluster.gpu.id)
    if placed is None and not job.scenario.has("gpu"):
        placed = _best(job, names, None)
    if placed is None or placed.partition is None:
        reason = f"none here has the {job.cluster.gpu.label}, only {what_it_has(rows)}; set gpu to one of those"
        raise InputError(reason, "partition")
    limit = f", in jobs of at most {fmt.duration(limit_s)}" if (limit_s := placed.job_limit_s) else ""
    return placed, (f"partition is not set, so this is for {placed.cluster.label} in {placed.partition.name}{limit}.",)


def refuse_beyond_partition(job: Job) -> None:
    """Slurm would refuse the job, or leave it waiting for ever."""
    partition, nodes = job.partition, job.cluster.nodes
    if partition and partition.name != LOCAL_PARTITION and nodes > partition.most_nodes:
        raise InputError(
            f"that is {nodes:,} nodes, and a job in {partition.name} can have {partition.most_nodes:,}", "gpus"
        )

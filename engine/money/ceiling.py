"""The most GPUs that an answer may ask for."""

from typing import NamedTuple

from llmplan.engine.facts.hardware import LOCAL_PARTITION
from llmplan.engine.jobs.job import Job

MOST_GPUS = 2**17


class Ceiling(NamedTuple):
    gpus: int
    reason: str


def ceiling_of(job: Job) -> Ceiling:
    scenario, cluster, partition = job.scenario, job.cluster, job.partition
    ceilings = [Ceiling(MOST_GPUS, f"solve tries at most {MOST_GPUS:,} GPUs.")]
    if partition:
        gpus = partition.most_nodes * cluster.gpus_per_node
        place = "This machine has" if partition.name == LOCAL_PARTITION else f"A job in {partition.name} can have"
        ceilings.append(Ceiling(gpus, f"{place} only {gpus:,} GPUs."))
    if scenario.max_gpus:
        ceilings.append(Ceiling(scenario.max_gpus, f"max_gpus is {scenario.max_gpus:,}."))
    if not scenario.network_gbit_per_gpu and not cluster.gpu.network_gbit_per_gpu:
        reason = f"The {cluster.gpu.label} is kept to one machine, as no network_gbit_per_gpu is given."
        ceilings.append(Ceiling(cluster.gpus_per_node, reason))
    return min(ceilings)

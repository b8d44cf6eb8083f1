"""A card that software sees as several devices, as an MI250X is two, is exported as those devices."""

from llmplan.engine.jobs.job import Job

_DEVICE_SUFFIX = "-gcd"  # the catalog's entry for one die of such a card


def as_devices(job: Job) -> tuple[Job, tuple[str, ...]]:
    """The same nodes, with a note if they are now counted another way."""
    cluster = job.cluster
    if (device := job.catalog.gpus.get(cluster.gpu.id + _DEVICE_SUFFIX)) is None:
        return job, ()
    per_card = round(cluster.gpu.memory_gb / device.memory_gb)
    devices = job.on_gpu(
        device.id,
        gpus=cluster.gpus * per_card,
        gpus_per_node=cluster.gpus_per_node * per_card,
        network_gbit_per_gpu=cluster.network_gbit_per_gpu / per_card,
        partition=job.scenario.partition,
    )
    planned_as = f"gpu = {device.id}, gpus = {devices.cluster.gpus}"
    return devices, (f"Software sees each {cluster.gpu.label} as {per_card} devices, so this is for {planned_as}.",)

"""The predictions that stand beside the rule in the per-GPU and Chinchilla tables. None is for a job that won't fit."""

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.planning import plan_changed, plan_job
from llmplan.engine.rules import CHINCHILLA_CLUSTER_GPUS, ChinchillaRow


def predicted_gpu_s(job: Job, gpu_id: str) -> float | None:
    """Added up over the job's own number of GPUs, as few jobs fit on one."""
    planned = plan_changed(job, **job.changes_for_gpu(gpu_id))
    return planned.fitting.time.seconds * job.cluster.gpus if planned and planned.fitting else None


def predicted_pretraining_s(job: Job, row: ChinchillaRow) -> float | None:
    try:
        run = Scenario(model=row.model.id, tokens=round(row.tokens), gpu=job.cluster.gpu.id)
        fitting = plan_job(resolve(run.changed(gpus=CHINCHILLA_CLUSTER_GPUS), job.catalog)).fitting
    except InputError:
        return None
    return fitting.time.seconds if fitting else None

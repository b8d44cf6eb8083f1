"""What a trial may take, and which jobs deserve one. Closed-form, so that any plan can mention it."""

from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.units import HOUR_S, MINUTE_S

MOST_NODES, MOST_TRIALS = 4, 3
MOST_TRIAL_S = 15 * MINUTE_S
USUAL_TIMED_S = 2 * MINUTE_S
# A judgement: the range is about a quarter of the run, so the trial then costs a few percent of what is in doubt.
_DESERVING_RATIO = 100


def why_no_trial(job: Job) -> str | None:
    if not job.objective.trains:
        return "a trial is of training, and this job only generates"
    if not job.recipe.framework.has_trials:
        return f"llmplan can't start {job.recipe.framework.name} without your own script and data"
    return "a trial can't make up images or video" if job.media.tokens else None


def most_trial_gpu_hours(job: Job) -> float:
    gpus = min(job.cluster.gpus, MOST_NODES * job.cluster.gpus_per_node)
    return MOST_TRIALS * gpus * MOST_TRIAL_S / HOUR_S


def deserves_trial(planned: Plan) -> bool:
    job, prediction = planned.job, planned.fitting
    if prediction is None or prediction.speed.has_twin or why_no_trial(job):
        return False
    if job.scenario.has("speed_factor", "measured_tokens_per_s_per_gpu"):
        return False
    return prediction.time.gpu_hours * job.scenario.repeat >= _DESERVING_RATIO * most_trial_gpu_hours(job)

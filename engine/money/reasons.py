"""Which limit binds an answer, or why there is none, in words."""

import math
from datetime import date

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.answers import Answer
from llmplan.engine.money.ceiling import ceiling_of
from llmplan.engine.money.limits import Constraints
from llmplan.engine.money.spending import after_serving
from llmplan.engine.planning import plan_job

NOTHING_SAFE = "With the margins, this type of GPU has no answer."


def passed_deadline(job: Job) -> str | None:
    deadline, today = job.scenario.deadline, job.catalog.today
    if not isinstance(deadline, date) or today is None or deadline > today:
        return None
    if deadline == today:
        return f"No answer: the deadline, {deadline}, is today. Give the time that is left instead, such as 6h."
    return f"No answer: the deadline, {deadline}, has passed. Set a later one."


def why_none(job: Job, limits: Constraints, *, has_model: bool) -> str:
    if has_model and job.scenario.has("gpus") and not (planned := plan_job(job)).fitting:
        fewest = f" It fits on {planned.min_gpus:,}." if planned.min_gpus else ""
        misfit = f"{job.model.name} doesn't fit on {job.cluster.label}."
        return f"No answer: {misfit}{fewest} Unset gpus to let solve choose."
    if has_model and (training := after_serving(job, limits)) and training.serving and training.limits.budget <= 0:
        usd = limits.text(limits.charge_of(training.serving))
        return f"No answer: serving inference_tokens on the {job.cluster.gpu.label} costs {usd}, before any training."
    if not has_model and (served := job.scenario.inference_tokens):
        per_million = limits.text(limits.budget / served * 1e6)
        return f"No answer: no size can be trained and then serve inference_tokens, at {per_million} a million in all."
    if has_model and (ceiling := ceiling_of(job)).gpus < (plan_job(job).min_gpus or 0):
        return f"No answer: {job.model.name} needs more GPUs to fit. {ceiling.reason}"
    return "No answer: nothing fits in memory, or the limits don't buy one step. Unset a key, or raise a limit."


def why(job: Job, limits: Constraints, answer: Answer, *, has_model: bool) -> str:
    if (fitting := answer.plan.fitting) is None:
        return why_none(job, limits, has_model=has_model)
    end = " at the slow end" if limits.is_safe else ""
    label, took = answer.plan.job.cluster.label, fmt.duration(limits.seconds_of(fitting)) + end
    usd = limits.text(limits.charge_of(fitting)) + (" with its margins" if limits.is_safe else "")
    limit = fmt.duration(limits.seconds) if limits.seconds < math.inf else ""
    serving = (
        f" Serving takes {limits.text(limits.charge_of(answer.serving))} more." if answer.serving and job.price else ""
    )
    ceiling = ceiling_of(answer.plan.job)
    at_ceiling = f" {ceiling.reason}" if 2 * answer.plan.job.cluster.gpus > ceiling.gpus else ""
    if not answer.meets_limits and answer.binding == "budget":
        return f"No answer within the budget. The nearest is {label}, at {usd}.{serving}"
    if not answer.meets_limits:
        hint = " Unset gpus to let solve choose." if job.scenario.has("gpus") else at_ceiling
        return f"No answer within {limit}. The nearest is {took}, on {label}.{hint or ' More GPUs would mostly wait.'}"
    if not limit and limits.budget == math.inf:
        return f"With no deadline, this is the cheapest. It takes {took}."
    if answer.binding == "memory" and answer.plan.job.cluster.gpus == 1:
        return f"One GPU is enough: it takes {took}.{serving}"
    if answer.binding == "memory":
        return f"Memory binds: it doesn't fit on fewer GPUs, and these take {took}.{serving}"
    if answer.binding == "gpus":
        return f"gpus is set, and {label} meet the limits in {took}. Unset it to let solve choose.{serving}"
    if answer.binding == "budget":
        within = f", within the {limits.time_key} of {limit}" if limit else "; set a deadline to choose the pace"
        return f"The budget binds: this costs {usd} and takes {took}{within}.{serving}"
    is_capped = answer.plan.job.cluster.gpus == ceiling.gpus and not job.scenario.has("gpus")
    return f"The {limits.time_key} of {limit} binds: this takes {took}.{at_ceiling * is_capped}{serving}"

"""The question asked backwards: from a budget or a date to a run. Only keys that are not set are varied."""

import math
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import comparable_gpus
from llmplan.engine.money.deadline import fewest_in_time
from llmplan.engine.money.spending import (
    affordable_s,
    best_model,
    expected_loss,
    largest_model,
    most_tokens,
    roomier_counts,
)
from llmplan.engine.planning import Plan, plan_changed, plan_job
from llmplan.engine.progress import heartbeat

QUESTIONS = {
    "gpus": "The fewest GPUs that finish in time",
    "tokens": "The most tokens within the limits",
    "model": "The best model size within the limits",
}
_LATE = 1e30  # ranks a plan that misses the time limit behind any that only misses the budget


class Answer(NamedTuple):
    plan: Plan
    changes: dict[str, object]  # to the scenario, to make it this plan
    binding: str  # budget, deadline, duration, memory or gpus
    meets_limits: bool
    score: float  # lower is better


class Solution(NamedTuple):
    question: str
    answers: list[Answer]  # one for each GPU type, best first
    reason: str  # which limit binds, or why there is no answer


def _time_limit(job: Job) -> tuple[float, str]:
    limits = ((job.deadline_s, "deadline"), (job.scenario.duration, "duration"))
    return min(((seconds, name) for seconds, name in limits if seconds), default=(math.inf, "budget"))


def question_of(job: Job) -> str:
    scenario = job.scenario
    if not scenario.has("budget", "deadline", "duration"):
        raise InputError("solve needs a limit: set budget, deadline or duration")
    is_pretraining = scenario.method == "full" and not scenario.examples
    if scenario.budget and is_pretraining and not scenario.has("model", "params", *SHAPE_KEYS):
        if scenario.measured_tokens_per_s_per_gpu:
            raise InputError(
                "holds for one model only; set that model, or use speed_factor", "measured_tokens_per_s_per_gpu"
            )
        return "model"
    if scenario.has("tokens", "tokens_per_param", "examples"):
        return "gpus"
    return "tokens" if scenario.has("budget", "duration", "gpus") else "gpus"


def _within_budget(fewest: Plan, limit_s: float) -> Plan:
    """The fewest GPUs that are also affordable or, failing that, the cheapest that are in time."""
    job, cheapest, least_usd = fewest.job, fewest, fewest.fitting.usd if fewest.fitting else None
    for gpus in roomier_counts(job.cluster.gpus, job.cluster.gpus_per_node):
        if not least_usd or least_usd <= (job.scenario.budget or math.inf):
            break
        other = plan_changed(job, gpus=gpus)
        if other and (fitting := other.fitting) and fitting.time.seconds <= limit_s and (fitting.usd or 0) < least_usd:
            cheapest, least_usd = other, fitting.usd
    return cheapest


def _gpus_answer(job: Job, limit_s: float, limit_name: str) -> Answer | None:
    is_fixed = job.scenario.has("gpus")
    if (fewest := plan_job(job) if is_fixed else fewest_in_time(job, limit_s)) is None:
        return None
    planned = fewest if is_fixed else _within_budget(fewest, limit_s)
    if (fitting := planned.fitting) is None:
        return None
    seconds, gpus = fitting.time.seconds, planned.job.cluster.gpus
    if seconds > limit_s:
        return Answer(planned, {"gpus": gpus}, limit_name, False, _LATE * seconds)
    is_affordable = seconds <= affordable_s(planned.job)
    binding = "gpus" if is_fixed else "memory" if gpus == planned.min_gpus else limit_name
    binding = binding if is_affordable and planned is fewest else "budget"
    return Answer(planned, {"gpus": gpus}, binding, is_affordable, fitting.usd or fitting.time.gpu_hours)


def _spending_answer(job: Job, limit_s: float, limit_name: str, *, choose_model: bool) -> Answer | None:
    has_tokens = job.scenario.has("tokens", "tokens_per_param")
    buy = most_tokens if not choose_model else largest_model if has_tokens else best_model
    if (purchase := buy(job, limit_s)) is None:
        return None
    # Rounded down to four digits, so that it reads well in a file and still meets the limits.
    unit = 10 ** max(0, len(str(purchase.tokens)) - 4)
    changes: dict[str, object] = {
        **({"params": purchase.params} if choose_model else {}),
        **({} if has_tokens else {"tokens": purchase.tokens // unit * unit}),
        "gpus": purchase.gpus,
    }
    planned = plan_job(job.changed(**changes))
    binding = "budget" if affordable_s(planned.job) <= limit_s else limit_name
    score = expected_loss(job.scenario, purchase.params, purchase.tokens) if choose_model else -purchase.tokens
    return Answer(planned, changes, binding, True, score)


def _jobs(job: Job, question: str, everything: bool) -> list[Job]:
    """The GPU type is varied only where money can decide between types, and nothing ties the job to one."""
    scenario = job.scenario
    is_tied = scenario.has("gpu", "partition", "tflops", "usd_per_gpu_hour", "measured_tokens_per_s_per_gpu")
    if is_tied or (question == "tokens" and not scenario.budget):
        if scenario.budget and job.price is None:
            raise InputError(f"a budget needs a price, and the {job.cluster.gpu.label} has none", "usd_per_gpu_hour")
        return [job]
    jobs = []
    for name in comparable_gpus(job, everything=everything):
        try:
            jobs.append(job.on_gpu(name))
        except InputError:  # it lacks the precision
            continue
    return [other for other in jobs if other.price]


def _reason(job: Job, best: Answer | None, limit_s: float, limit_name: str) -> str:
    if best is None or (fitting := best.plan.fitting) is None:
        if job.scenario.has("gpus") and not (planned := plan_job(job)).fitting:
            fewest = f" It fits on {planned.min_gpus:,}." if planned.min_gpus else ""
            return f"No answer: it doesn't fit on {job.cluster.label}.{fewest} Unset gpus to let solve choose."
        return "No answer: nothing fits in memory, or the limits don't buy one step. Unpin a key, or raise a limit."
    label, took = best.plan.job.cluster.label, fmt.duration(fitting.time.seconds)
    if not best.meets_limits and best.binding == "budget":
        return f"No answer within the budget. The nearest is {label}, at {fmt.usd(fitting.usd)}."
    if not best.meets_limits:
        hint = "Unset gpus to let solve choose." if job.scenario.has("gpus") else "More GPUs would mostly wait."
        return f"No answer within {fmt.duration(limit_s)}. The nearest is {took}, on {label}. {hint}"
    if best.binding == "memory":
        return f"Memory binds: it doesn't fit on fewer GPUs, and these take {took}."
    if best.binding == "gpus":
        return f"gpus is set, and {label} meet the limits in {took}. Unset it to let solve choose."
    if best.binding == "budget":
        within = (
            f", within the {limit_name} of {fmt.duration(limit_s)}"
            if limit_s < math.inf
            else "; set a deadline to choose the pace"
        )
        return f"The budget binds: {fmt.usd(fitting.usd)} is spent in {took}{within}."
    return f"The {limit_name} binds: this takes {took} of the {fmt.duration(limit_s)}."


def solve(job: Job, *, everything: bool = False) -> Solution:
    question, (limit_s, limit_name) = question_of(job), _time_limit(job)
    jobs, answers = _jobs(job, question, everything), []
    for number, other in enumerate(jobs, 1):
        heartbeat(f"{other.cluster.gpu.label} ({number} of {len(jobs)})")
        if question == "gpus":
            answer = _gpus_answer(other, limit_s, limit_name)
        else:
            answer = _spending_answer(other, limit_s, limit_name, choose_model=question == "model")
        if answer:
            answers.append(answer._replace(changes={"gpu": other.cluster.gpu.id} | answer.changes))
    answers.sort(key=lambda answer: (not answer.meets_limits, answer.score))
    reason = _reason(job, answers[0] if answers else None, limit_s, limit_name)
    if question == "model" and job.scenario.inference_tokens:
        reason += " inference_tokens has no effect here; the scaling laws page sizes a model for serving."
    return Solution(question, answers, reason)

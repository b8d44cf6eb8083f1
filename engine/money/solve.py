"""The question asked backwards: from a budget or a date to a run. Only keys that are not set are varied."""

import math
from collections.abc import Callable
from typing import NamedTuple

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.job import Job
from llmplan.engine.money.cost import comparable_gpus
from llmplan.engine.money.deadline import fewest_in_time
from llmplan.engine.money.scaling_laws import LAWS
from llmplan.engine.money.spending import affordable_s, best_model, most_tokens
from llmplan.engine.planning import Plan, plan_job
from llmplan.engine.progress import heartbeat

QUESTIONS = {
    "gpus": "The fewest GPUs that finish in time",
    "tokens": "The most tokens within the limits",
    "model": "The best model size within the limits",
}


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
    if scenario.has("tokens", "tokens_per_param", "examples"):
        return "gpus"
    if not scenario.has("model", "params", *SHAPE_KEYS) and scenario.budget:
        return "model"
    return "tokens" if scenario.has("budget", "duration", "gpus") else "gpus"


def _gpus_answer(job: Job, limit_s: float, limit_name: str) -> Answer | None:
    planned = plan_job(job) if job.scenario.has("gpus") else fewest_in_time(job, limit_s)
    if planned is None or (fitting := planned.fitting) is None:
        return None
    seconds, gpus = fitting.time.seconds, planned.job.cluster.gpus
    if seconds > limit_s:
        return Answer(planned, {"gpus": gpus}, limit_name, False, 1e30 * seconds)
    is_affordable = seconds <= affordable_s(planned.job)
    binding = "gpus" if job.scenario.has("gpus") else "memory" if gpus == planned.min_gpus else limit_name
    score = fitting.time.gpu_hours if fitting.usd is None else fitting.usd
    return Answer(planned, {"gpus": gpus}, binding if is_affordable else "budget", is_affordable, score)


def _spending_answer(job: Job, limit_s: float, limit_name: str, *, choose_model: bool) -> Answer | None:
    if (purchase := (best_model if choose_model else most_tokens)(job, limit_s)) is None:
        return None
    # Rounded down to four digits, so that it reads well in a file and still meets the limits.
    unit = 10 ** max(0, len(str(purchase.tokens)) - 4)
    changes: dict[str, object] = {"tokens": purchase.tokens // unit * unit, "gpus": purchase.gpus}
    planned = plan_job(job.changed(**changes | ({"params": purchase.params} if choose_model else {})))
    binding = "budget" if affordable_s(planned.job) <= limit_s else limit_name
    if choose_model:
        loss = LAWS[job.scenario.scaling_law].loss(purchase.params, purchase.tokens)
        return Answer(planned, {"params": purchase.params} | changes, binding, True, loss)
    return Answer(planned, changes, binding, True, -purchase.tokens)


_ANSWERERS: dict[str, Callable[[Job, float, str], Answer | None]] = {
    "gpus": _gpus_answer,
    "tokens": lambda *asked: _spending_answer(*asked, choose_model=False),
    "model": lambda *asked: _spending_answer(*asked, choose_model=True),
}


def _jobs(job: Job, question: str, everything: bool) -> list[Job]:
    """The GPU type is varied only where money can decide between types, and nothing ties the job to one."""
    scenario = job.scenario
    is_tied = scenario.has("gpu", "partition", "tflops", "usd_per_gpu_hour", "measured_tokens_per_s_per_gpu")
    if is_tied or (question == "tokens" and not scenario.budget):
        if scenario.budget and job.price is None:
            raise InputError(
                f"a budget needs a price, and the {job.cluster.gpu.label} has none", "usd_per_gpu_hour"
            )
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
            return (
                f"No answer: it doesn't fit on {job.cluster.label}.{fewest} Unset gpus to let solve choose."
            )
        return "No answer: nothing fits in memory, or the limits don't buy one step. Unpin a key, or raise a limit."
    label, took = best.plan.job.cluster.label, fmt.duration(fitting.time.seconds)
    if not best.meets_limits and best.binding == "budget":
        return f"No answer within the budget. The nearest is {label}, at {fmt.usd(fitting.usd)}."
    if not best.meets_limits:
        hint = (
            "Unset gpus to let solve choose." if job.scenario.has("gpus") else "More GPUs would mostly wait."
        )
        return f"No answer within {fmt.duration(limit_s)}. The nearest is {took}, on {label}. {hint}"
    if best.binding == "memory":
        return f"Memory binds: it doesn't fit on fewer GPUs, and these take {took}."
    if best.binding == "gpus":
        return f"gpus is set, and {label} meet the limits in {took}. Unset it to let solve choose."
    if best.binding == "budget":
        return f"The budget binds: it is spent after {took}."
    return f"The {limit_name} binds: this takes {took} of the {fmt.duration(limit_s)}."


def solve(job: Job, *, everything: bool = False) -> Solution:
    question, (limit_s, limit_name) = question_of(job), _time_limit(job)
    jobs, answers = _jobs(job, question, everything), []
    for number, other in enumerate(jobs, 1):
        heartbeat(f"{other.cluster.gpu.label} ({number} of {len(jobs)})")
        if answer := _ANSWERERS[question](other, limit_s, limit_name):
            answers.append(answer._replace(changes={"gpu": other.cluster.gpu.id} | answer.changes))
    answers.sort(key=lambda answer: (not answer.meets_limits, answer.score))
    return Solution(question, answers, _reason(job, answers[0] if answers else None, limit_s, limit_name))

"""The question asked backwards: from a budget or a date to a run. Only keys that are not set are varied."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.budgets import Grant
from llmplan.engine.inputs.keys import LENGTH_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.money import reasons
from llmplan.engine.money.answers import Answer, gpus_answer, model_answer, tokens_answer
from llmplan.engine.money.ceiling import ceiling_of
from llmplan.engine.money.cost import comparable_gpus
from llmplan.engine.money.counts import GpuCounts
from llmplan.engine.money.deadline import first_that_fits
from llmplan.engine.money.limits import Constraints, limits_of
from llmplan.engine.money.losses import expected_loss
from llmplan.engine.money.recipes import best_recipes, chooses_recipe
from llmplan.engine.money.sizing import Sizes
from llmplan.engine.money.sparse_law import FAR_BEYOND, beyond_the_fit
from llmplan.engine.money.spending import LEAST_TOKENS
from llmplan.engine.progress import heartbeat

__all__ = ["QUESTIONS", "Answer", "Solution", "solve", "solve_in_steps"]

QUESTIONS = {
    "gpus": "The fewest GPUs that meet the limits",
    "tokens": "The most tokens within the limits",
    "model": "The best model size within the limits",
}
SPARSITIES = (1, 4, 8, 16, 32)  # experts for each one that a token visits
FAR_DEARER = 2  # times the best answer's cost: a type of GPU that starts so far behind is not searched further

Solver = Callable[[Constraints], Answer | None]  # for one type of GPU; it keeps its searches between calls


class Solution(NamedTuple):
    question: str
    limits: Constraints
    answers: list[Answer]  # one for each GPU type, best first
    reason: str  # which limit binds, or why there is no answer
    binding: str
    too_dear: Sequence[str] = ()  # the labels of GPU types that were left out
    recipes: Sequence[Answer] = ()  # for a fine-tune: the best of each method
    is_gpu_open: bool = False
    beside: Answer | None = None  # on the best type: the hopeful answer or, with safe = false, the safe one
    designs: Sequence[Answer] = ()  # the best model at each sparsity, scored by the joint law

    @property
    def best_design(self) -> Answer | None:
        """None where the lowest loss is too far outside the law's data to mean anything."""
        best = min(self.designs, key=lambda design: design.score, default=None)
        return best if best and beyond_the_fit(best.plan.job) <= FAR_BEYOND else None

    @property
    def chosen_model(self) -> Answer | None:
        """The answer that leads, where the model was left open."""
        leading = self.answers if self.question == "model" else filter(None, (self.best_design, *self.designs))
        return next(iter(leading), None)


def question_of(job: Job) -> str:
    scenario = job.scenario
    if chooses_recipe(job) and not scenario.has("budget", "deadline", "duration"):
        return "gpus"
    if not scenario.has("budget", "deadline", "duration"):
        raise InputError("solve needs a limit: set budget, deadline or duration")
    if scenario.has("active_params") and not scenario.names_a_model:
        raise InputError("needs params; or unset it, and solve compares several sparsities", "active_params")
    if scenario.budget and scenario.is_model_open:
        if scenario.measured_tokens_per_s_per_gpu:
            reason = "holds for one model only; set that model, or use speed_factor"
            raise InputError(reason, "measured_tokens_per_s_per_gpu")
        return "model"
    if scenario.has(*LENGTH_KEYS):
        return "gpus"
    if scenario.has("budget", "duration", "gpus"):
        return "tokens"
    if not scenario.objective_kind.trains and not scenario.prompts_per_step:
        raise InputError("to find the GPUs, solve must know how much to generate: set examples or tokens")
    return "gpus"


def _same_work(job: Job) -> dict[str, object]:
    """Work counted in steps would change with a batch that the GPUs must share. These changes hold it still."""
    scenario = job.scenario
    is_in_steps = scenario.has("steps") or (scenario.generates and not scenario.has(*LENGTH_KEYS, "epochs"))
    has_round = scenario.generates and (scenario.prompts_per_step or not scenario.has("accumulation"))
    if scenario.has("gpus", "global_batch") or not is_in_steps or has_round:
        return {}
    if scenario.has("accumulation"):
        reason = (
            "makes each step larger as GPUs are added, so more finish the steps no sooner; set global_batch instead"
        )
        raise InputError(reason, "accumulation")
    return {"global_batch": job.data.global_batch}


def _is_tied_to_gpu(job: Job) -> bool:
    scenario = job.scenario
    is_tied = scenario.has("gpu", "partition", "tflops", "usd_per_gpu_hour", "measured_tokens_per_s_per_gpu")
    is_tied |= isinstance(scenario.budget, Grant)  # which is for one machine
    if is_tied and scenario.budget and job.budget_tariff is None:
        raise InputError(f"a budget needs a price, and the {job.cluster.gpu.label} has none", "usd_per_gpu_hour")
    return is_tied


def _jobs(job: Job, question: str, everything: bool) -> list[Job]:
    """The GPU type is varied only where money can decide between types, and nothing ties the job to one."""
    scenario = job.scenario
    if _is_tied_to_gpu(job) or (question == "tokens" and not scenario.budget):
        return [job]
    jobs = []
    for name in dict.fromkeys((job.cluster.gpu.id, *comparable_gpus(job, everything=everything))):
        try:
            jobs.append(job.on_gpu(name))
        except InputError:  # it lacks the precision
            continue
    if scenario.has("gpus"):
        jobs = [other for other in jobs if other is jobs[0] or other.cluster.gpus <= ceiling_of(other).gpus]
    return [other for other in jobs if other.price]


def _announced(jobs: Sequence[Job]) -> Iterator[Job]:
    for number, job in enumerate(jobs, 1):
        heartbeat(f"{job.cluster.gpu.label} ({number} of {len(jobs)})")
        yield job


def _rank(pair: tuple[Answer, Solver]) -> tuple[bool, float]:
    return not pair[0].meets_limits, pair[0].score


def _fewest_of_each(
    jobs: Sequence[Job], limits: Constraints, most_times_dearer: float
) -> tuple[list[tuple[Answer, Solver]], list[str]]:
    """Every type gets a rough answer. Whichever leads is then searched finely, until one stays ahead."""
    found: list[tuple[Answer, Solver]] = []
    too_dear = []
    for job in _announced(jobs):
        counts, in_time = GpuCounts(job), [answer for answer, _ in found if answer.meets_limits]
        like = in_time[0].plan if in_time else None
        start = counts.plan_on(job.cluster.gpus) if job.scenario.has("gpus") else first_that_fits(counts, limits, like)
        if start is None or start.prediction is None:
            continue
        if (start.prediction.usd or 0) > most_times_dearer * min((each.score for each in in_time), default=math.inf):
            too_dear.append(job.cluster.gpu.label)
        elif answer := gpus_answer(counts, start, limits, is_rough=True):
            found.append((answer, partial(gpus_answer, counts, start)))
    refined = []
    while found and (solver := min(found, key=_rank)[1]) not in refined:
        refined.append(solver)
        found = [((solver(limits) or answer) if each is solver else answer, each) for answer, each in found]
    return found, too_dear


def _in_tokens(job: Job) -> GpuCounts:
    """A fine-tune that is counted in tokens, as the answer is, has other rows than one of unknown examples."""
    return GpuCounts(job.changed(tokens=max(LEAST_TOKENS, job.data.tokens)) if job.scenario.example_count else job)


def _spending_on_each(jobs: Sequence[Job], limits: Constraints, question: str) -> list[tuple[Answer, Solver]]:
    found: list[tuple[Answer, Solver]] = []
    for job in _announced(jobs):
        solver = partial(model_answer, Sizes(job)) if question == "model" else partial(tokens_answer, _in_tokens(job))
        if answer := solver(limits):
            found.append((answer, solver))
    return found


def _with_other_end(solution: Solution, solver: Solver, held: dict[str, object]) -> Solution:
    limits = solution.limits._replace(is_safe=not solution.limits.is_safe)
    heartbeat("safe answer" if limits.is_safe else "hopeful answer")
    beside = solver(limits)
    if limits.is_safe and not (beside and beside.meets_limits):
        solution = solution._replace(reason=f"{solution.reason} {reasons.NOTHING_SAFE}")
    return solution._replace(beside=beside and beside._replace(changes=beside.changes | held))


def _design(job: Job, limits: Constraints, sparsity: int) -> Answer | None:
    """Dense models, and any far beyond the joint law's data, are sized by the scenario's own law."""
    joint = Sizes(job, sparsity=sparsity, is_joint=True)
    is_trusted = sparsity > 1 and joint.is_within_joint_law(limits)
    return model_answer(joint if is_trusted else Sizes(job, sparsity=sparsity), limits)


def _designs(job: Job, limits: Constraints, dense: Answer | None) -> Iterator[Answer]:
    """`dense` is the answer that was already given, if there is one: a question has one dense size."""
    for sparsity in SPARSITIES:
        heartbeat(f"best model with 1 expert in {sparsity} active" if sparsity > 1 else "best dense model")
        if answer := dense if dense and sparsity == 1 else _design(job, limits, sparsity):
            designed = answer.plan.job
            yield answer._replace(score=expected_loss(designed, designed.data.tokens, is_joint=True).value)


def _found(
    job: Job, question: str, limits: Constraints, everything: bool
) -> tuple[list[tuple[Answer, Solver]], list[str], list[Answer]]:
    """The answer on each type of GPU, the types that were too dear, and the best recipe of each method."""
    if question != "gpus":
        return _spending_on_each(_jobs(job, question, everything), limits, question), [], []
    is_measured = job.scenario.has("measured_tokens_per_s_per_gpu")  # which holds for one recipe only
    if chooses_recipe(job) and not is_measured:
        by_method = best_recipes(job, limits, is_gpu_open=not _is_tied_to_gpu(job), everything=everything)
        if by_method:
            return [(each.answer, each.within) for each in by_method[0]], [], [each[0].answer for each in by_method]
    most_times_dearer = math.inf if everything else FAR_DEARER
    return *_fewest_of_each(_jobs(job, question, everything), limits, most_times_dearer), []


def solve_in_steps(job: Job, *, everything: bool = False) -> Iterator[Solution]:
    """First the answers; then with the other end beside them; then with the designs, if the model is left open."""
    question, limits, scenario = question_of(job), limits_of(job), job.scenario
    if reason := reasons.passed_deadline(job):
        yield Solution(question, limits, [], reason, "deadline")
        return
    held = _same_work(job) if question == "gpus" else {}
    found, too_dear, recipes = _found(job.changed(**held), question, limits, everything)
    recipes = [recipe._replace(changes=recipe.changes | held) for recipe in recipes]
    found = found if recipes else sorted(found, key=_rank)
    is_gpu_open = not _is_tied_to_gpu(job)
    answers, has_model = [answer._replace(changes=answer.changes | held) for answer, _ in found], question != "model"
    if answers:
        reason = reasons.why(job, limits, answers[0], has_model=has_model)
        yield (
            solution := Solution(question, limits, answers, reason, answers[0].binding, too_dear, recipes, is_gpu_open)
        )
        if (answers[0].meets_limits or limits.is_safe) and scenario.has("budget", "deadline", "duration"):
            yield (solution := _with_other_end(solution, found[0][1], held))
    else:
        yield (solution := Solution(question, limits, [], reasons.why_none(job, limits, has_model=has_model), "memory"))
    has_cluster = scenario.has("budget", "gpus") and not scenario.measured_tokens_per_s_per_gpu
    if scenario.is_model_open and has_cluster:
        chosen = job.on_gpu(answers[0].plan.job.cluster.gpu.id) if answers else job
        dense = answers[0] if answers and question == "model" else None
        yield solution._replace(designs=list(_designs(chosen, limits, dense)))


def solve(job: Job, *, everything: bool = False, brief: bool = False) -> Solution:
    """A brief solution has only its answers: nothing beside them, and no designs."""
    steps = solve_in_steps(job, everything=everything)
    return next(steps) if brief else deque(steps, maxlen=1)[0]

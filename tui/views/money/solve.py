"""The answer to an inverse question."""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.answers import Answer
from llmplan.engine.money.scaling_laws import LARGEST_FITTED_PARAMS, LAWS
from llmplan.engine.money.solve import FAR_DEARER, QUESTIONS, Solution
from llmplan.engine.money.sparse_law import FAR_BEYOND
from llmplan.engine.prediction import Prediction
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    GoTo,
    Heading,
    Row,
    Table,
    Text,
    aside,
    columns,
    facts,
    notes,
    say,
)
from llmplan.tui.views.money.designs import designs_view
from llmplan.tui.views.money.recipes import recipes_view
from llmplan.tui.views.money.scaling import flatness_view

_MOST_OTHER_CARDS = 5
_REMARKS = {
    "model": " Sizes differ, as each cluster runs some better than others; losses within 0.01 are near-ties.",
    "gpus": " Rows below the first have round counts; set gpu to find the fewest of another type.",
}


def how_to_ask() -> list[Block]:
    return [
        Heading("Ask the question backwards"),
        say("Set a budget", "accent", GoTo("budget")),
        say("Set a deadline", "accent", GoTo("deadline")),
        say("Set a duration", "accent", GoTo("duration")),
        Heading("Solve varies only what you have not set"),
        facts(
            ("Model and examples", "the cheapest method, trainer and GPUs"),
            ("Model, tokens and a deadline", "the fewest GPUs, and the cheapest type"),
            ("Model, and a budget or duration", "the tokens it buys"),
            ("Budget and deadline, no model", "the best size, tokens and cluster"),
            ("GPUs and a duration, no model", "the best dense and MoE models"),
        ),
    ]


def _timing_cells(answer: Answer, fitting: Prediction) -> list[str]:
    gpu_hours = [fitting.time.gpu_hours, fitting.time.request_gpu_hours]
    gpu_hours += [answer.serving.gpu_hours] if answer.serving else []
    return [headline.time_range(fitting), *map(answer.plan.job.charge_text, gpu_hours)]


def _amount(job: Job) -> str:
    """Post-training is planned in steps."""
    return f"{job.data.steps:,}" if job.objective.kind.is_reinforcement else fmt.compact(job.data.tokens)


def _row(solution: Solution, answer: Answer, fitting: Prediction, first: str = "", hotkey: str = "") -> Row:
    job = answer.plan.job
    last = f"{answer.score:.4f}" if solution.question == "model" else fitting.speed.evidence.level
    cells = [
        *([first] if first else []),
        job.cluster.label + (", tight" if fitting.memory.verdict == "tight" else ""),
        *([fmt.compact(job.params)] if solution.question == "model" else []),
        _amount(job),
        *_timing_cells(answer, fitting),
        last if answer.meets_limits else f"over {answer.binding}",
        *([] if first else [fmt.usd(job.rent_usd(1))]),
    ]
    return Row(cells, Apply(answer.changes), style="" if answer.meets_limits else "dim", hotkey=hotkey)


def _names(solution: Solution, shown: Sequence[Answer]) -> list[str]:
    best, is_model = solution.answers[0], solution.question == "model"
    amount = "Steps" if best.plan.job.objective.kind.is_reinforcement else "Tokens"
    evidence = "Speed evidence?" if all(answer.meets_limits for answer in shown) else "Evidence"
    return [
        "<Cluster",
        *(["Size"] if is_model else []),
        amount,
        "Time?" if is_model else "Time",
        "Cost?" if is_model else "Cost",
        "Budget",
        *(["Serving"] if best.serving else []),
        "Loss" if is_model else evidence,
    ]


def _beside_view(solution: Solution) -> list[Block]:
    """The safe answer and the hopeful one, on the best type of GPU."""
    best, beside, is_safe = solution.answers[0], solution.beside, solution.limits.is_safe
    if beside is None or not beside.meets_limits:
        return []
    expected, safe = (beside, best) if is_safe else (best, beside)
    if safe.changes == expected.changes and safe.meets_limits:
        return [say("It meets the limits even with its margins, and at the slow end of the range.", "good")]
    rows = [
        _row(solution, answer, answer.plan.fitting, name, hotkey="1" if answer is best else "0")
        for name, answer in (("Safe", safe), ("Hopeful", expected))
        if answer.plan.fitting
    ]
    meaning = "Safe: it affords what to ask for, and its slow end is in time. Hopeful: only the prediction fits. "
    other = "safe = false makes that the answer." if is_safe else "Unset safe for the safe answer."
    table = Table(columns("<", *_names(solution, (expected, safe))), rows)
    return [table, say(meaning + other, "dim", GoTo("safe"))]


def _ties(solution: Solution) -> list[Block]:
    best, *others = (answer for answer in solution.answers if answer.meets_limits)
    ours, ties = best.plan.fitting, []
    for other in others[:3]:
        if ours and ours.usd and (theirs := other.plan.fitting):
            # The price at which a FLOP costs the same on both.
            usd = ours.usd * other.plan.rule.flops / best.plan.rule.flops / theirs.time.gpu_hours
            ties.append(f"the {other.plan.job.cluster.gpu.label} at {fmt.usd(usd)}")
    return [aside(f"Prices per GPU-hour that would tie with the first: {fmt.listed(ties, 'and')}.")] if ties else []


def _ranking_view(solution: Solution) -> list[Block]:
    rows = [
        _row(solution, answer, answer.plan.fitting, hotkey=str(number) if number < 10 else "")
        for number, answer in enumerate(solution.answers, 1)
        if answer.plan.fitting
    ]
    is_fixed = len({answer.changes["gpus"] for answer in solution.answers}) == 1
    remark = _REMARKS.get(solution.question, "") if len(rows) > 1 and not is_fixed else ""
    blocks: list[Block] = [
        Table(columns(*_names(solution, solution.answers), "$/GPU-h?"), rows),
        aside(f"Choose a row to make it the scenario.{remark}"),
        *(_ties(solution) if solution.answers[0].meets_limits else []),
    ]
    if solution.too_dear:
        blocks.append(aside(f"Over {FAR_DEARER} times the cost, so left out: {fmt.listed(solution.too_dear, 'and')}."))
    return blocks


def _serving_view(best: Answer) -> list[Block]:
    if (serving := best.serving) is None:
        return []
    served = fmt.compact(best.plan.job.scenario.inference_tokens or 0)
    return [
        say(
            f"Serving {served} tokens of prompts and responses takes {fmt.amount(serving.gpu_hours)} GPU-hours on "
            f"GPUs that are always busy: {headline.usd_range(serving.usd, serving.usd_low, serving.usd_high)}."
        )
    ]


def _answers_view(solution: Solution) -> list[Block]:
    best = solution.answers[0]
    title = QUESTIONS[solution.question] + ("" if solution.limits.is_safe else ", if all goes well")
    if solution.designs and solution.question != "model":
        title += f", for {best.plan.job.model.name}"
    ranking, beside = _ranking_view(solution), _beside_view(solution)
    return [
        Heading(title),
        say(solution.reason, "accent" if best.meets_limits else "warn"),
        *beside,
        *([Heading("By type of GPU")] if beside and len(solution.answers) > 1 else []),
        *(ranking if len(solution.answers) > 1 or solution.too_dear or len(beside) < 2 else []),
    ]


def _first_view(solution: Solution) -> list[Block]:
    best = solution.answers[0]
    blocks: list[Block] = [
        Heading("The first, planned forward"),
        *map(Text, headline.prediction_lines(best.plan)),
        *_serving_view(best),
        *notes(best.plan.warnings),
    ]
    if solution.question == "model":
        blocks += flatness_view(LAWS[best.plan.job.scenario.scaling_law], best.plan.rule.flops)
        if (times := best.plan.job.params / LARGEST_FITTED_PARAMS) > FAR_BEYOND:
            blocks.append(
                say(f"This is {fmt.figure(times)} times the law's largest model: a guide, not a best.", "warn")
            )
        blocks.append(aside("The loss is for comparing plans. It is not a forecast of yours."))
    return blocks


def _fine_tune_view(solution: Solution) -> list[Block]:
    best, others = solution.answers[0], solution.answers[1:_MOST_OTHER_CARDS]
    rows = [_row(solution, each, each.plan.predicted()) for each in others]
    other_cards: list[Block] = [
        Heading(f"{best.plan.job.recipe.method} on other GPUs"),
        Table(columns(*_names(solution, others), "$/GPU-h?"), rows),
    ]
    is_late = not best.meets_limits
    return [
        *recipes_view(solution),
        *(_beside_view(solution) if is_late else []),
        *(other_cards if rows else []),
        *_first_view(solution),
    ]


def solve_view(solution: Solution) -> list[Block]:
    """With a cluster and a time but no model, the designs lead: the answer below them is only the default model's."""
    designs = designs_view(solution.designs, solution.best_design)
    if not solution.answers:
        return [*designs, Heading(QUESTIONS[solution.question]), say(solution.reason, "warn")]
    if solution.recipes:
        return _fine_tune_view(solution)
    if designs and solution.question != "model":
        return [*designs, *_answers_view(solution)]
    return [*_answers_view(solution), *designs, *_first_view(solution)]

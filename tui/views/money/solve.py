"""The answer to an inverse question."""

from llmplan.engine import formatting as fmt
from llmplan.engine.money.scaling_laws import LAWS
from llmplan.engine.money.solve import QUESTIONS, Answer, Solution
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
from llmplan.tui.views.money.scaling import flatness_view

_SIZE_REMARK = " Sizes differ, as each cluster runs some better than others; losses within 0.01 are near-ties."


def how_to_ask() -> list[Block]:
    return [
        Heading("Ask the question backwards"),
        say("Set a budget", "accent", GoTo("budget")),
        say("Set a deadline", "accent", GoTo("deadline")),
        say("Set a duration", "accent", GoTo("duration")),
        Heading("Solve varies only what you have not set"),
        facts(
            ("Model, tokens and a deadline", "the fewest GPUs, and the cheapest type"),
            ("Model, and a budget or duration", "the tokens it buys"),
            ("Budget and deadline, no model", "the best size, tokens and cluster"),
        ),
    ]


def _row(solution: Solution, answer: Answer, fitting: Prediction, number: int) -> Row:
    job = answer.plan.job
    last = f"{answer.score:.4f}" if solution.question == "model" else fitting.speed.evidence.level
    cells = [
        job.cluster.label,
        fmt.compact(job.params),
        fmt.compact(job.data.tokens),
        fmt.duration(fitting.time.seconds),
        fmt.usd(fitting.usd),
        last if answer.meets_limits else f"over {answer.binding}",
        fmt.usd(job.rent_usd(1)),
    ]
    style = "" if answer.meets_limits else "dim"
    return Row(cells, Apply(answer.changes), style=style, hotkey=str(number) if number < 10 else "")


def _ties(solution: Solution) -> list[Block]:
    best, *others = (answer for answer in solution.answers if answer.meets_limits)
    ours, ties = best.plan.fitting, []
    for other in others[:3]:
        if ours and ours.usd and (theirs := other.plan.fitting):
            # The price at which a FLOP costs the same on both.
            usd = ours.usd * other.plan.rule.flops / best.plan.rule.flops / theirs.time.gpu_hours
            ties.append(f"the {other.plan.job.cluster.gpu.label} at {fmt.usd(usd)}")
    return [aside(f"Prices per GPU-hour that would tie with the first: {fmt.listed(ties, 'and')}.")] if ties else []


def solve_view(solution: Solution) -> list[Block]:
    heading = Heading(QUESTIONS[solution.question])
    if not solution.answers:
        return [heading, say(solution.reason, "warn")]
    best = solution.answers[0]
    rows = [
        _row(solution, answer, answer.plan.fitting, n)
        for n, answer in enumerate(solution.answers, 1)
        if answer.plan.fitting
    ]
    last = "Loss" if solution.question == "model" else "Evidence"
    blocks: list[Block] = [
        heading,
        say(solution.reason, "accent" if best.meets_limits else "warn"),
        Table(columns("<Cluster", "Size", "Tokens", "Time", "Cost", last, "$/GPU-h?"), rows),
        aside("Choose a row to make it the scenario." + _SIZE_REMARK * (solution.question == "model")),
        *(_ties(solution) if best.meets_limits else []),
        Heading("The first, planned forward"),
        *map(Text, headline.prediction_lines(best.plan)),
        *notes(best.plan.warnings),
    ]
    if solution.question == "model":
        blocks += flatness_view(LAWS[best.plan.job.scenario.scaling_law], best.plan.rule.flops)
        blocks.append(aside("The loss is for comparing plans. It is not a forecast of yours."))
    return blocks

"""The best recipe of each method, and what sellers ask for its GPU."""

from llmplan.engine import formatting as fmt
from llmplan.engine.money.answers import Answer
from llmplan.engine.money.recipes import METHODS, SET_UP_S
from llmplan.engine.money.solve import Solution
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Apply, Block, Heading, Row, Table, aside, columns, facts, say
from llmplan.tui.views.money.prices import market_lines

_GIVES_UP = {
    "full": "Trains every weight, so it gives up nothing.",
    "lora": "Learns less of a new domain from much data, and forgets less.",  # Biderman et al., arXiv 2405.09673
    "qlora": "As LoRA, on a base rounded to 4 bits, which can cost a little quality.",
}


def _row(answer: Answer, number: int, is_best: bool) -> Row:
    job, prediction = answer.plan.job, answer.plan.predicted()
    cells = [
        job.recipe.method,
        headline.trainer_text(job) + ", offload" * (job.recipe.offload != "none"),
        job.cluster.label,
        headline.time_range(prediction),
        job.charge_text(prediction.time.gpu_hours) if answer.meets_limits else f"over {answer.binding}",
        job.charge_text(prediction.time.request_gpu_hours),
        prediction.speed.evidence.level,
    ]
    return Row(cells, Apply(answer.changes), is_best, style="" if answer.meets_limits else "dim", hotkey=str(number))


def recipes_view(solution: Solution) -> list[Block]:
    best = solution.answers[0]
    job, recipes = best.plan.job, solution.recipes
    methods = [each.plan.job.recipe.method for each in recipes]
    rows = [_row(each, number, number == 1) for number, each in enumerate(recipes, 1)]
    lacking = [method for method in METHODS if method not in methods] if len(methods) > 1 else []
    is_rented = solution.is_gpu_open
    return [
        Heading(f"The cheapest way to train {job.model.name}"),
        say(solution.reason, "accent" if best.meets_limits else "warn"),
        Table(columns("<Method", "<Trainer?", "<Cluster", "Time", "Cost", "Budget?", "<Evidence?"), rows),
        *([aside(f"No {fmt.listed(lacking)} recipe plainly fits.")] if lacking else []),
        *(
            [aside(f"Each GPU was chosen with {fmt.duration(SET_UP_S)} of set-up in mind, which Cost leaves out.")]
            if is_rented
            else []
        ),
        facts(*((method, _GIVES_UP[method]) for method in METHODS if method in methods), *market_lines(job)),
    ]

"""What to ask for, and what that adds to the prediction."""

from llmplan.engine import formatting as fmt
from llmplan.engine.calendar import EVALUATION_SHARE
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction
from llmplan.tui.views.blocks import Block, Explain, Heading, Row, Table, aside, columns

PART_LABELS = {
    "training": "The work, at the predicted speed",
    "failures": "Checkpoints, failures and restarts",
    "slow_end": "The slow end of the range",
    "repeated_work": "Lost and repeated work",
    "evaluation": "Evaluation",
}
_REASONS = {
    "training": "The steps, times the predicted time of one.",
    "failures": "Writing checkpoints, the steps lost at a failure, and restarting. The predicted time has these too.",
    "slow_end": "One measured run in ten is slower still. Your site's own runs narrow this, and the lines below it.",
    "repeated_work": "What published campaigns took beyond the slow end: rollbacks, false starts, idle nodes, "
    "and software slower than its benchmarks.",
    "evaluation": f"An assumed {fmt.percent(EVALUATION_SHARE)} of the slow end. It is taken out of the campaigns' "
    "overrun, and not added to it.",
}


def coverage_text(catalog: Catalog) -> str:
    overrun = catalog.calibration.overrun
    return (
        f"The request is {overrun.factor:g} times the slow end of the range. That was enough for {overrun.covered} of "
        f"{overrun.campaigns} published trainings, each tested with its own lab left out."
    )


def request_view(job: Job, prediction: Prediction) -> list[Block]:
    time = prediction.time

    def cells(label: str, gpu_hours: float) -> list[str]:
        return [label, fmt.amount(gpu_hours), fmt.usd(job.rent_usd(gpu_hours)) if job.price else ""]

    rows = [
        Row(cells(PART_LABELS[part], gpu_hours), Explain(PART_LABELS[part], [_REASONS[part]]))
        for part, gpu_hours in time.request_parts.items()
    ]
    rows.append(Row(cells("Ask for", time.request_gpu_hours), style="bold"))
    caveat = "" if job.scenario.is_pretraining else " Those were pretrainings, which this is not."
    return [
        Heading(f"What to ask for: {time.request_gpu_hours / time.gpu_hours:.1f}× the prediction"),
        Table(columns("<", "GPU-hours", "Cost" if job.price else ""), rows),
        aside(f"{coverage_text(job.catalog)}{caveat} Add no contingency to it."),
    ]

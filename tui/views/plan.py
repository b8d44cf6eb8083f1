"""The whole answer, as `llmplan plan --full` prints it."""

from typing import TYPE_CHECKING

from llmplan.engine.planning import Plan
from llmplan.engine.questions.placement import placements_side_by_side
from llmplan.engine.questions.remedies import methods_side_by_side
from llmplan.engine.questions.speedups import speedups
from llmplan.tui.views.blocks import Block, notes
from llmplan.tui.views.brief import answer_view, basis_view
from llmplan.tui.views.evidence import evidence_view
from llmplan.tui.views.memory import memory_view, ranked_remedies
from llmplan.tui.views.money.cost import calendar_view
from llmplan.tui.views.money.request import request_view
from llmplan.tui.views.speed import step_view
from llmplan.tui.views.speedups import speedups_view
from llmplan.tui.views.timeline import placements_view, timeline_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported


def plan_view(planned: Plan, title: str, imported: "Imported | None" = None) -> list[Block]:
    job, prediction = planned.job, planned.prediction
    blocks = [*answer_view(planned, title), *basis_view(planned), *notes(planned.warnings)]
    if prediction is None:
        return blocks
    methods = methods_side_by_side(job) if job.recipe.is_lora or job.scenario.example_count else {}
    return [
        *blocks,
        *timeline_view(planned),
        *placements_view(planned, placements_side_by_side(planned)),
        *memory_view(planned, ranked_remedies(planned, imported), methods),
        *step_view(job, prediction),
        *speedups_view(speedups(planned)),
        *calendar_view(prediction),
        *(request_view(job, prediction) if planned.fitting else ()),
        *evidence_view(job),
    ]

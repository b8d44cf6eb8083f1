"""How well the site's own runs predict each other."""

from llmplan.engine import formatting as fmt
from llmplan.engine.questions.site_runs import HeldOut
from llmplan.tui.views.blocks import Block, Heading, facts
from llmplan.tui.views.records import Record


def left_out_view(errors: HeldOut | None) -> list[Block]:
    if errors is None:
        return []
    return [
        Heading(f"Your own {fmt.counted(errors.runs, 'timed run')}"),
        facts(
            ("Built-in model", f"{fmt.percent(errors.uncorrected_median)} median error in speed"),
            ("Leave-one-out", f"{fmt.percent(errors.median)}, with each run corrected by the others"),
        ),
    ]


def left_out_record(errors: HeldOut | None) -> Record:
    return {
        "site_runs": errors.runs if errors else 0,
        "site_median": errors.uncorrected_median if errors else None,
        "leave_one_out_median": errors.median if errors else None,
    }

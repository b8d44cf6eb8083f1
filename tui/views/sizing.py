"""One stage sized so that the whole meets its limits."""

from llmplan.engine import formatting as fmt
from llmplan.engine.programme.sizing import Sized, StageSizing
from llmplan.tui.views.blocks import Apply, Block, GoTo, Heading, Row, Table, aside, columns, notes, say
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.records import Record, plan_record
from llmplan.tui.views.schedule import calendar_view, cost_text, stage_records, time_text, total_record


def how_to_size() -> list[Block]:
    return [
        Heading("Size this stage, so that the whole meets a limit"),
        say("Set a budget for the whole", "accent", GoTo("budget")),
        say("Set a deadline for the whole", "accent", GoTo("deadline")),
        aside("Solve finds the stage's length on its GPUs and, for a deadline, its GPUs for its length."),
    ]


def _row(answer: Sized, number: int) -> Row:
    total = answer.schedule.total
    cells = [changes_text(answer.changes), "safe" if answer.is_safe else "hopeful", time_text(total), cost_text(total)]
    return Row([*cells, answer.binding], Apply(answer.changes), hotkey=str(number))


def sizing_view(sizing: StageSizing) -> list[Block]:
    stage, before = sizing.before.stages[sizing.stage], sizing.before.total
    job = stage.plan.job
    now = f"{fmt.compact(job.data.tokens)} tokens, {fmt.counted(job.cluster.gpus, 'GPU')}"
    rows = [_row(answer, number) for number, answer in enumerate(sizing.answers, 1)]
    rows.append(Row([now, "now", time_text(before), cost_text(before), ""], style="dim"))
    blocks: list[Block] = [
        Heading(f"Sizing {stage.name}, so that the whole meets its limits"),
        say(sizing.reason, "accent" if sizing.meets_limits else "warn"),
        Table(columns("<This stage", "<Answer", "The whole takes", "And costs", "<Binds?"), rows),
        aside("A safe answer affords what it asks for, and its slow end is in time. Other stages stay as they are."),
    ]
    if sizing.meets_limits:
        best = sizing.answers[0].schedule
        blocks += [Heading("The first, on the calendar"), *calendar_view(best, sizing.stage), *notes(best.warnings)]
    return blocks


def _brief(answer: Sized) -> Record:
    return {
        "question": "gpus" if answer.question == "gpus" else "tokens",
        "safe": answer.is_safe,
        "binding": answer.binding,
        "changes": answer.changes,
        "total": total_record(answer.schedule),
    }


def sizing_record(sizing: StageSizing) -> Record:
    """The stage's plan, as solve gives a scenario's, with the whole beside it. With no answer, as they stand."""
    answers = sizing.answers
    schedule = answers[0].schedule if sizing.meets_limits else sizing.before
    stage = schedule.stages[sizing.stage]
    unanswered = {"binding": sizing.missed, "changes": {}, "total": total_record(schedule)}
    alternatives = answers[1:] if sizing.meets_limits else answers
    missed = [] if sizing.meets_limits else [sizing.reason]
    return {
        "stage": stage.name,
        **plan_record(stage.plan),
        **(_brief(answers[0]) if sizing.meets_limits else unanswered),
        "meets_limits": sizing.meets_limits,
        "reason": sizing.reason,
        "stages": stage_records(schedule),
        "alternatives": [_brief(answer) for answer in alternatives],
        "warnings": [*missed, *schedule.warnings, *stage.plan.warnings],
    }

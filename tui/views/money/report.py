"""An allocation request, to paste into an application."""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.money.allocation import Item, Request
from llmplan.engine.planning import Plan, scaling
from llmplan.engine.programme.schedule import Schedule
from llmplan.engine.units import GB
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Column, Heading, Row, Span, Table, Text, bullets, columns
from llmplan.tui.views.brief import recipe_text
from llmplan.tui.views.money.request import PART_LABELS, coverage_text
from llmplan.tui.views.records import Record
from llmplan.tui.views.schedule import calendar_view, month_records, months_view, time_text
from llmplan.tui.views.speed import scaling_table

_DATA_NAME = "Tokenised data"

Calendars = Sequence[tuple[str, Schedule]]  # of the files that put their stages in some order


def _unit_name(request: Request) -> str:
    site = request.items[0].plan.job.catalog.site
    return {"gpu-hours": "GPU-hours", "node-hours": "node-hours"}.get(request.unit) or site.billing_unit or "units"


def _amount(amount: float) -> str:
    return fmt.figure(amount) if amount >= 0.01 else "<0.01"


def _three_sizes(request: Request) -> tuple[Item, list[Plan]]:
    """For the costliest item: the three counts nearest to its own on which it fits."""
    item = max(request.items, key=lambda item: item.total)
    gpus, plans = item.plan.job.cluster.gpus, scaling(item.plan, (0.25, 0.5, 1, 2, 4))
    nearest = sorted(plans, key=lambda other: max(other.job.cluster.gpus / gpus, gpus / other.job.cluster.gpus))[:3]
    return item, sorted(nearest, key=lambda other: other.job.cluster.gpus)


def _about_contingency(request: Request) -> str:
    if request.contingency_share is None:
        return f"{coverage_text(request.items[0].plan.job.catalog)} No further contingency is added."
    needed = fmt.percent(sum(request.margins.values()) / request.subtotal)
    return f"Contingency is added once, to the subtotal, in place of the {needed} that published trainings suggest."


def _assumptions(request: Request) -> list[str]:
    lines = [
        "Times are predicted by llmplan. Each range is meant to hold 80% of real runs.",
        "Failures covers checkpoint writes, lost work and restarts.",
        _about_contingency(request),
        "Storage is for every kept checkpoint of every run at once, and the largest item's data once it is tokenised. "
        "Raw text is not counted.",
    ]
    for name, planned, prediction, *_ in request.items:
        job, scenario = planned.job, planned.job.scenario
        kept = scenario.checkpoints_kept if job.objective.trains else "no"
        lines.append(
            f"{name}: {job.model.name} on {fmt.compact(job.data.tokens)} tokens; {recipe_text(job)}; "
            f"{job.cluster.gpus_per_node} GPUs a node; {prediction.layout.label}; "
            f"{headline.batch_text(job, prediction)}; "
            f"{fmt.percent(prediction.speed.mfu)} MFU; memory: {headline.verdict(prediction.memory).text.lower()}; "
            f"a failure every {fmt.amount(scenario.gpu_hours_per_failure)} GPU-hours; "
            f"{kept} checkpoints kept for each run. {' '.join(planned.warnings)}".strip()
        )
    return lines


def _contingency_name(request: Request) -> str:
    return f"Contingency ({fmt.percent(request.contingency / request.subtotal)})"


def _sums(request: Request) -> list[tuple[str, float]]:
    added = [(PART_LABELS[part], amount) for part, amount in request.margins.items()]
    if request.contingency_share is not None:
        added = [(_contingency_name(request), request.contingency)]
    return [("Subtotal", request.subtotal), *added, ("Total", request.total)]


def _calendar_view(title: str, schedule: Schedule) -> list[Block]:
    return [
        Heading(f"{title}, on the calendar: {time_text(schedule.total)}"),
        *calendar_view(schedule),
        *months_view(schedule),
        *bullets(schedule.warnings),
    ]


def report_view(request: Request, calendars: Calendars = ()) -> list[Block]:
    unit = _unit_name(request)
    rows = [
        Row(
            [
                item.name + ("" if item.plan.fitting else " (does not fit)"),
                f"{item.plan.job.scenario.repeat:,}",
                item.plan.job.cluster.label,
                headline.time_range(item.prediction),
                *(_amount(amount) for amount in (item.training, item.failures, item.total)),
                fmt.size(item.storage_bytes),
            ]
        )
        for item in request.items
    ]
    rows.append(Row([_DATA_NAME, "", "", "", "", "", "", fmt.size(request.data_bytes)]))
    for label, amount in _sums(request):
        storage = fmt.size(request.storage_bytes) if label == "Total" else ""
        rows.append(Row([label, "", "", "", "", "", fmt.figure(amount), storage], style="bold"))
    largest, plans = _three_sizes(request)
    header = [
        *columns("<Item", "Runs", "<Cluster?", "Time for one?", "Training", "Failures"),
        Column(unit),
        Column("Storage"),
    ]
    return [
        Heading(f"Allocation request: {fmt.figure(request.total)} {unit}"),
        Table(header, rows),
        *(block for title, schedule in calendars for block in _calendar_view(title, schedule)),
        Heading(f"Scaling of {largest.name}"),
        scaling_table(plans),
        Heading("Assumptions"),
        *(Text([Span(line)], bullet="- ") for line in _assumptions(request)),
    ]


def report_records(request: Request, calendars: Calendars = ()) -> list[Record]:
    """One flat table. `kind` tells items from the sums, the months, the scaling rows and the assumptions."""

    def size(planned: Plan) -> Record:
        time = planned.prediction.time if planned.prediction else None
        return {
            "gpu": planned.job.cluster.gpu.id,
            "gpus": planned.job.cluster.gpus,
            "seconds_per_run": time and time.seconds,
            "gpu_hours_per_run": time and time.gpu_hours,
            "node_hours_per_run": time and time.node_hours,
        }

    unit, (largest, plans) = _unit_name(request), _three_sizes(request)
    records: list[Record] = [
        {
            "kind": "item", "name": item.name, "repeat": item.plan.job.scenario.repeat,
            "unit": unit, "amount": item.total, "training": item.training, "failures": item.failures,
            "storage_gb": item.storage_bytes / GB,
            "verdict": item.prediction.memory.verdict, **size(item.plan),
        }
        for item in request.items
    ]  # fmt: skip

    def sum_record(kind: str, name: str, amount: float) -> Record:
        return {"kind": kind, "name": name, "unit": unit, "amount": amount}

    margins = request.margins if request.contingency_share is None else {}
    records += [
        {"kind": "data", "name": _DATA_NAME, "storage_gb": request.data_bytes / GB},
        sum_record("subtotal", "Subtotal", request.subtotal),
        {**sum_record("contingency", _contingency_name(request), request.contingency), **margins},
        {**sum_record("total", "Total", request.total), "storage_gb": request.storage_bytes / GB},
    ]
    for title, schedule in calendars:
        records += [{"kind": "month", "programme": title, **month} for month in month_records(schedule)]
    records += [{"kind": "scaling", "name": largest.name, **size(other)} for other in plans]
    return records + [{"kind": "assumption", "name": line} for line in _assumptions(request)]

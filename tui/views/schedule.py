"""Stages on a calendar, their totals, and their use of GPUs and storage by month."""

from collections.abc import Iterator, Sequence
from datetime import date

from llmplan.engine import formatting as fmt
from llmplan.engine.programme import usage
from llmplan.engine.programme.schedule import Schedule, Total
from llmplan.engine.units import GB
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Column, Do, Heading, Row, Span, Table, aside, columns, facts, notes
from llmplan.tui.views.records import Record

_BAR_WIDTH = 26
_MONTH_BAR_WIDTH = 10
_MOST_ON_PATH = 12
_LONGEST_NAME = 24
_WINDOW = 30


def _day(schedule: Schedule, seconds: float) -> str:
    day = usage.day_at(schedule, seconds)
    return str(day) if day else f"+{fmt.duration(seconds)}"


def time_text(total: Total) -> str:
    return fmt.duration_range(total.seconds, total.low, total.high)


def cost_text(total: Total) -> str:
    return headline.usd_range(total.usd, total.usd_low, total.usd_high)


def total_text(total: Total) -> str:
    hours = f"{fmt.amount(total.gpu_hours)} GPU-hours"
    return f"{time_text(total)}, {hours}, {cost_text(total)}; ask for {fmt.amount(total.request_gpu_hours)} GPU-hours"


def _bars(schedule: Schedule) -> list[str]:
    """For each stage, the cells in which some run of it holds GPUs or first waits for them in the queue."""
    cell_s = schedule.total.seconds / _BAR_WIDTH
    bars = [["·"] * _BAR_WIDTH for _ in schedule.stages]
    critical = set(schedule.critical_path)
    for booking in schedule.bookings:
        running_s = booking.start_s + schedule.stages[booking.stage].queue_wait_s
        first = min(_BAR_WIDTH - 1, round(running_s / cell_s))
        last = max(first + 1, round(booking.end_s / cell_s))
        bar = bars[booking.stage]
        for cell in range(round(booking.start_s / cell_s), first):
            bar[cell] = "░" if bar[cell] == "·" else bar[cell]
        bar[first:last] = ("█" if booking.stage in critical else "▒") * (last - first)
    return ["".join(bar) for bar in bars]


def short_name(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def calendar_view(schedule: Schedule, current: int | None = None, *, is_windowed: bool = False) -> list[Block]:
    """`current` is the stage to mark. The app redraws at each key, so it has only a window of stages around that."""
    critical = set(schedule.critical_path)
    bars = _bars(schedule)
    shown = range(len(schedule.stages))
    rows = []
    if is_windowed:
        shown = shown[max(0, min((current or 0) - _WINDOW // 2, len(shown) - _WINDOW)) :][:_WINDOW]
    for index in shown:
        stage, bar, (start_s, end_s) = schedule.stages[index], bars[index], schedule.spans_s[index]
        cells: list[str | Span] = [
            short_name(stage.name) if stage.plan.fitting else Span(f"{short_name(stage.name)} (no fit)", "bad"),
            f"{stage.runs:,}×{stage.gpus:,}" if stage.runs > 1 else f"{stage.gpus:,}",
            Span(bar, "cyan" if index in critical else "blue"),
            fmt.duration(end_s - start_s),
            fmt.amount(stage.gpu_hours()),
            _day(schedule, start_s),
            _day(schedule, end_s),
            fmt.usd(stage.usd()),
        ]
        rows.append(Row(cells, Do(f"edit_stage {index}"), is_marked=index == current))
    first, last = _day(schedule, 0), _day(schedule, schedule.total.seconds)
    axis = first + last.rjust(_BAR_WIDTH - len(first))
    header = [*columns("<Stage", "GPUs"), Column(axis), *columns("Lasts", "GPU-h?", "Starts?", "Ends?", "Cost?")]
    part = f"   Stages {shown[0] + 1} to {shown[-1] + 1} of {len(bars)}" if len(shown) < len(bars) else ""
    return [Table(header, rows), aside(f"█ on the critical path   ▒ off it   ░ in the queue{part}")]


def _path_text(schedule: Schedule) -> str:
    names = [schedule.stages[index].name for index in schedule.critical_path]
    more = len(names) - _MOST_ON_PATH
    return " › ".join(names if more <= 1 else [*names[: _MOST_ON_PATH - 1], f"{more} more", names[-1]])


def _total_facts(schedule: Schedule) -> Iterator[tuple[str, str]]:
    total, most_gpus = schedule.total, schedule.programme.shared.max_gpus
    ends = f"to {_day(schedule, total.seconds)}; at the slow end, to {_day(schedule, total.high)}"
    yield "Time", time_text(total) + (f", {ends}" if usage.day_at(schedule, total.high) else "")
    hours = f"{fmt.amount(total.gpu_hours)} ({fmt.amount(total.gpu_hours_low)}–{fmt.amount(total.gpu_hours_high)})"
    yield "GPU-hours", f"{hours}; {fmt.amount(total.node_hours)} node-hours"
    yield "Cost", cost_text(total)
    price = f" ({fmt.usd(total.request_usd)})" if total.request_usd else ""
    times = f"{total.request_gpu_hours / total.gpu_hours:.1f}× the prediction"
    yield (
        "Ask for",
        f"{fmt.amount(total.request_gpu_hours)} GPU-hours{price}, {times}, to {_day(schedule, schedule.request_s)}",
    )
    limit = f" of {most_gpus:,}" if most_gpus else "; max_gpus is not set"
    yield "GPUs at once", f"{usage.peak_gpus(schedule):,}{limit}"
    yield "Storage", f"{fmt.size(usage.peak_storage_bytes(schedule))} of checkpoints at the fullest"
    yield "Critical path", _path_text(schedule)


def months_view(schedule: Schedule) -> list[Block]:
    if not (periods := usage.periods_of(schedule)):
        return []
    most = max(period.gpu_hours for period in periods)
    rows = [
        Row(
            [
                period.name,
                fmt.amount(period.gpu_hours),
                fmt.amount(period.request_gpu_hours),
                f"{period.peak_gpus:,}",
                fmt.size(period.storage_bytes),
                fmt.usd(period.usd),
                fmt.amount(period.node_hours),
                Span("█" * round(_MONTH_BAR_WIDTH * period.gpu_hours / most), "cyan"),
            ]
        )
        for period in periods
    ]
    span = "month" if "-" in periods[0].name else "year"
    header = columns(f"<{span.title()}", "GPU-hours", "Ask for", "Most GPUs", "Storage", "Cost", "Node-hours?", "<?")
    return [
        Heading(f"Use by {span}"),
        Table(header, rows),
        aside(
            "Ask for is on the longer calendar that the margins make; the other amounts are at the predicted pace. "
            "A run holds checkpoints_kept checkpoints, and keeps its last one when it ends."
        ),
    ]


def stage_notes(schedule: Schedule) -> list[str]:
    """They may take a search, so they are not for the app's key thread."""
    return [f"{stage.name}: {warning}" for stage in schedule.stages for warning in stage.plan.warnings]


def totals_view(schedule: Schedule) -> list[Block]:
    return [
        Heading("In all"),
        facts(*_total_facts(schedule)),
        aside("The stages share a cluster and a stack, so a range has them all fast or all slow together."),
    ]


def schedule_view(schedule: Schedule, title: str) -> list[Block]:
    count = len(stage_notes(schedule))
    of_stages = (
        [f"The stages have {fmt.counted(count, 'note')} of their own, which llmplan plan gives."] if count else []
    )
    return [
        Heading(title),
        *calendar_view(schedule),
        *totals_view(schedule),
        *months_view(schedule),
        *notes([*schedule.warnings, *of_stages]),
    ]


def _iso(day: date | None) -> str | None:
    return day.isoformat() if day else None


def stage_records(schedule: Schedule) -> list[Record]:
    records: list[Record] = []
    critical, waits = set(schedule.critical_path), schedule.programme.waits or [()]
    for index, (stage, (start_s, end_s)) in enumerate(zip(schedule.stages, schedule.spans_s, strict=True)):
        record = {
            "name": stage.name,
            "start_s": start_s,
            "end_s": end_s,
            "gpus": stage.gpus,
            "gpu_hours": stage.gpu_hours(),
            "usd": stage.usd(),
            "request_gpu_hours": stage.request_gpu_hours,
            "repeat": stage.runs,
            "gpu": stage.plan.job.cluster.gpu.id,
            "start_date": _iso(usage.day_at(schedule, start_s)),
            "end_date": _iso(usage.day_at(schedule, end_s)),
            "after": [schedule.stages[other].name for other in waits[index]],
            "is_critical": index in critical,
            "verdict": stage.prediction.memory.verdict,
        }
        records.append(record)
    return records


def total_record(schedule: Schedule) -> Record:
    total = schedule.total
    return {
        "seconds": total.seconds,
        "low": total.low,
        "high": total.high,
        "gpu_hours": total.gpu_hours,
        "node_hours": total.node_hours,
        "usd": total.usd,
        "request_gpu_hours": total.request_gpu_hours,
        "gpu_hours_low": total.gpu_hours_low,
        "gpu_hours_high": total.gpu_hours_high,
        "usd_low": total.usd_low,
        "usd_high": total.usd_high,
        "request_usd": total.request_usd,
        "peak_gpus": usage.peak_gpus(schedule),
        "storage_gb": usage.peak_storage_bytes(schedule) / GB,
        "start_date": _iso(schedule.start),
        "end_date": _iso(usage.day_at(schedule, total.seconds)),
        "request_s": schedule.request_s,
        "request_end_date": _iso(usage.day_at(schedule, schedule.request_s)),
    }


def month_records(schedule: Schedule) -> list[Record]:
    return [
        {
            "name": period.name,
            "gpu_hours": period.gpu_hours,
            "node_hours": period.node_hours,
            "request_gpu_hours": period.request_gpu_hours,
            "usd": period.usd,
            "peak_gpus": period.peak_gpus,
            "storage_gb": period.storage_bytes / GB,
        }
        for period in usage.periods_of(schedule)
    ]


def schedule_record(schedule: Schedule) -> Record:
    return {
        "stages": stage_records(schedule),
        "total": total_record(schedule),
        "critical_path": [schedule.stages[index].name for index in schedule.critical_path],
        "months": month_records(schedule),
        "warnings": [*schedule.warnings, *stage_notes(schedule)],
    }


def schedule_rows(schedule: Schedule) -> list[Record]:
    """For CSV: one flat table, in which `kind` tells the stages from the total and the months."""
    return [
        *({"kind": "stage", **record} for record in stage_records(schedule)),
        {"kind": "total", "name": "Total", **total_record(schedule)},
        *({"kind": "month", **record} for record in month_records(schedule)),
    ]


def difference_text(new: Total, old: Total) -> str:
    parts = (
        ("time", new.seconds, old.seconds),
        ("GPU-hours", new.gpu_hours, old.gpu_hours),
        ("cost", new.usd, old.usd),
    )
    return ", ".join(f"{name} {headline.change(now, before)}" for name, now, before in parts)


def _stage_texts(schedule: Schedule) -> dict[str, str]:
    texts = {}
    for stage in schedule.stages:
        text = f"{fmt.amount(stage.gpu_hours())} GPU-h on {stage.plan.job.cluster.label}"
        texts[stage.name] = text if stage.plan.fitting else f"{text}, does not fit"
    return texts


def compare_schedules_view(named: Sequence[tuple[str, Schedule]]) -> list[Block]:
    """The totals, and under them the stages, matched by name."""
    totals = [schedule.total for _, schedule in named]

    def row(label: str, texts: Sequence[str], figures: Sequence[float | None]) -> Row:
        changes = ["", *(f", {headline.change(figure, figures[0])}" for figure in figures[1:])]
        return Row([label, *(text + change for text, change in zip(texts, changes, strict=True))])

    hours, asked = [total.gpu_hours for total in totals], [total.request_gpu_hours for total in totals]
    rows = [
        row("Time", list(map(time_text, totals)), [total.seconds for total in totals]),
        row("GPU-hours", list(map(fmt.amount, hours)), hours),
        row("Ask for", list(map(fmt.amount, asked)), asked),
        row("Cost", list(map(cost_text, totals)), [total.usd for total in totals]),
        Row(["GPUs at once", *(f"{usage.peak_gpus(schedule):,}" for _, schedule in named)]),
    ]
    by_name = [_stage_texts(schedule) for _, schedule in named]
    for name in dict.fromkeys(name for texts in by_name for name in texts):
        cells = [texts.get(name, "–") for texts in by_name]
        rows.append(Row([f"· {name}", *cells], style="warn" if len(set(cells)) > 1 else ""))
    header = [Column(name, is_text=True) for name in ("", *(name for name, _ in named))]
    return [Heading("Side by side: the totals, then the stages"), Table(header, rows)]

"""Scenarios side by side, and one key swept."""

from collections.abc import Callable, Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.sweep import Sweep
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Column,
    Heading,
    Plot,
    Row,
    Series,
    Span,
    Table,
    aside,
    columns,
)
from llmplan.tui.views.fields import value_in_use

_Figure = Callable[[Prediction], float | None]
_RESULTS: tuple[tuple[str, Callable[[Prediction], str], _Figure | None], ...] = (
    ("Time", lambda p: fmt.duration(p.time.seconds), lambda p: p.time.seconds),
    ("Range", lambda p: f"{fmt.duration(p.time.low)} to {fmt.duration(p.time.high)}", None),
    ("GPU-hours", lambda p: fmt.amount(p.time.gpu_hours), lambda p: p.time.gpu_hours),
    ("Cost", lambda p: fmt.usd(p.usd), lambda p: p.usd),
    ("Memory", lambda p: f"{fmt.figure(p.memory.peak_gib)} GiB, {p.memory.verdict}", None),
    (
        "Tokens/s per GPU",
        lambda p: fmt.figure(p.speed.tokens_per_s_per_gpu),
        lambda p: p.speed.tokens_per_s_per_gpu,
    ),
    ("MFU", lambda p: fmt.percent(p.speed.mfu), None),
    ("Layout", lambda p: p.layout.label, None),
)


def compare_view(named: Sequence[tuple[str, Plan]]) -> list[Block]:
    jobs, first = [planned.job for _, planned in named], named[0][1].prediction
    keys = [key for key in KEYS if key not in ("name", "notes") and any(job.scenario.has(key) for job in jobs)]
    inputs = [[key, *(value_in_use(job, key) or "–" for job in jobs)] for key in keys]
    rows = [Row(cells, style="warn") for cells in inputs if len(set(cells[1:])) > 1]
    rows.append(Row(["Tokens", *(fmt.compact(job.data.tokens) for job in jobs)]))
    rows.append(Row(["Global batch", *(f"{job.data.global_batch:,}" for job in jobs)]))
    rows.append(Row(["Price per GPU-hour", *(fmt.usd(job.rent_usd(1)) for job in jobs)]))
    for label, show, figure in _RESULTS:
        cells = [label]
        for number, (_, planned) in enumerate(named):
            other = planned.prediction
            against = (
                f" ({headline.change(figure(other), figure(first))})" if number and first and other and figure else ""
            )
            cells.append(show(other) + against if other else "no layout")
        rows.append(Row(cells))
    header = [Column(name, is_text=True) for name in ("", *(name for name, _ in named))]
    return [Heading("Side by side: the inputs that differ, then the results"), Table(header, rows)]


def sweep_view(sweep: Sweep, outcomes: Sequence[Plan | InputError]) -> list[Block]:
    rows, ticks, problems = [], {}, []
    times_s: list[float] = []
    for value, outcome in zip(sweep.values, outcomes, strict=True):
        label = KEYS[sweep.key].kind.text(value)
        if isinstance(outcome, InputError) or (prediction := outcome.prediction) is None:
            rows.append(Row([label, *["–"] * 7], style="dim"))
            problems.append(aside(f"{label}: {outcome if isinstance(outcome, InputError) else outcome.warnings[0]}"))
            continue
        cells: list[str | Span] = [
            label,
            headline.time_range(prediction),
            fmt.amount(prediction.time.gpu_hours),
            fmt.usd(prediction.usd),
            headline.memory_cell(prediction.memory),
            f"{outcome.job.data.global_batch:,}",
            fmt.duration(outcome.rule.seconds),
            prediction.layout.label,
        ]
        rows.append(Row(cells, Apply({sweep.key: value})))
        if outcome.fitting:
            ticks[float(len(times_s))] = label
            times_s.append(prediction.time.seconds)
    unit_s, unit = fmt.time_unit(max(times_s, default=0))
    plot = Plot(
        [Series("", list(ticks), [seconds / unit_s for seconds in times_s])],
        sweep.key,
        f"Time in {unit}s",
        ticks,
    )
    table = Table(columns(f"<{sweep.key}", "Time", "GPU-hours", "Cost", "GiB", "Batch", "Rule?", "<Layout?"), rows)
    return [Heading(f"Varying {sweep.key}"), table, *problems, plot]

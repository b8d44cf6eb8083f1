"""Scenarios side by side, and one key swept."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.sweep import Sweep
from llmplan.engine.money.losses import ExpectedLoss, comparable_losses
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Column,
    Curve,
    Heading,
    Plot,
    Row,
    Span,
    Table,
    aside,
    columns,
)
from llmplan.tui.views.fields import value_in_use
from llmplan.tui.views.money.designs import EXTRAPOLATED

_Figure = Callable[[Prediction], float | None]
_RESULTS: tuple[tuple[str, Callable[[Prediction], str], _Figure | None], ...] = (
    ("Time", lambda p: fmt.duration(p.time.seconds), lambda p: p.time.seconds),
    ("Range", lambda p: f"{fmt.duration(p.time.low)} to {fmt.duration(p.time.high)}", None),
    ("GPU-hours", lambda p: fmt.amount(p.time.gpu_hours), lambda p: p.time.gpu_hours),
    ("Ask for", lambda p: fmt.amount(p.time.request_gpu_hours), lambda p: p.time.request_gpu_hours),
    ("Cost", lambda p: fmt.usd(p.usd), lambda p: p.usd),
    ("Cost range", lambda p: "–" if p.usd is None else f"{fmt.usd(p.usd_low)} to {fmt.usd(p.usd_high)}", None),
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
    if any(losses := comparable_losses([planned for _, planned in named])):
        rows.append(Row(["Expected loss", *map(_loss_text, losses)]))
    header = [Column(name, is_text=True) for name in ("", *(name for name, _ in named))]
    heading = Heading("Side by side: the inputs that differ, then the results")
    return [heading, Table(header, rows), *_loss_remarks(losses)]


def _loss_text(loss: ExpectedLoss | None) -> str:
    return f"{loss.value:.3f}{'*' if loss.is_extrapolated else ''}" if loss else "–"


def _loss_remarks(losses: Sequence[ExpectedLoss | None]) -> list[Block]:
    if not (known := list(filter(None, losses))):
        return []
    laws = fmt.listed(dict.fromkeys(loss.law for loss in known), "and")
    remark = f"The loss is by {laws}, from sizes and tokens alone. It compares these plans, and is not a forecast."
    return [aside(remark), *([aside(EXTRAPOLATED)] if any(loss.is_extrapolated for loss in known) else [])]


def _sweep_cells(planned: Plan, prediction: Prediction) -> list[str | Span]:
    return [
        headline.time_range(prediction),
        fmt.amount(prediction.time.gpu_hours),
        headline.cost_range(prediction),
        headline.memory_cell(prediction.memory),
        f"{planned.job.data.global_batch:,}",
        fmt.duration(planned.rule.seconds),
        prediction.layout.label,
    ]


def _time_plot(key: str, timed: Sequence[tuple[object, float]]) -> list[Block]:
    """Only numbers have an axis. Those that grow by equal ratios are spaced equally."""
    points = sorted((value, seconds) for value, seconds in timed if isinstance(value, int | float))
    if len(points) < max(2, len(timed)) or not KEYS[key].kind.numeric:
        return []
    values = [value for value, _ in points]
    is_geometric = values[0] > 0 and len({round(high / low, 2) for low, high in pairwise(values)}) == 1
    places = [math.log2(value) if is_geometric else value for value in values]
    ticks = {place: KEYS[key].kind.text(value) for place, value in zip(places, values, strict=True)}
    unit_s, unit = fmt.time_unit(max(seconds for _, seconds in points))
    return [Plot([Curve("", places, [seconds / unit_s for _, seconds in points])], key, f"Time in {unit}s", ticks)]


def sweep_view(sweep: Sweep, outcomes: Sequence[Plan | InputError]) -> list[Block]:
    rows, problems, timed = [], [], []
    losses = comparable_losses(outcomes)
    has_loss = any(losses)
    header = columns(
        f"<{sweep.key}",
        *(["Loss"] if has_loss else []),
        "Time",
        "GPU-hours?",
        "Cost",
        "GiB",
        "Batch?",
        "Rule?",
        "<Layout?",
    )
    for value, outcome, loss in zip(sweep.values, outcomes, losses, strict=True):
        label = KEYS[sweep.key].kind.text(value)
        if isinstance(outcome, InputError) or (prediction := outcome.prediction) is None:
            rows.append(Row([label, *["–"] * (len(header) - 1)], style="dim"))
            problems.append(aside(f"{label}: {outcome if isinstance(outcome, InputError) else outcome.no_layout}"))
            continue
        cells = [label, *([_loss_text(loss)] if has_loss else []), *_sweep_cells(outcome, prediction)]
        rows.append(Row(cells, Apply({sweep.key: value})))
        if outcome.fitting:
            timed.append((value, prediction.time.seconds))
    remarks = [*problems, *_loss_remarks(losses)]
    return [Heading(f"Varying {sweep.key}"), Table(header, rows), *remarks, *_time_plot(sweep.key, timed)]

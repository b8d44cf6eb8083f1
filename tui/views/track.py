"""A run under way."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from statistics import median

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.layout import AXES
from llmplan.engine.questions.remedies import Remedy
from llmplan.engine.tracking.measurement import History, Lost
from llmplan.engine.tracking.out_of_memory import ways_to_fit
from llmplan.engine.tracking.outlook import Finding, Outlook
from llmplan.engine.tracking.progress import Pace, Progress
from llmplan.engine.tracking.readings import Event
from llmplan.engine.tracking.verdicts import EVENT_NAMES
from llmplan.engine.units import YEAR_S
from llmplan.tui.views.blocks import (
    Apply,
    Block,
    Curve,
    Heading,
    Plot,
    Row,
    Span,
    Table,
    aside,
    bullets,
    columns,
    facts,
    say,
)
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.headline import memory_cell, mfu_text
from llmplan.tui.views.records import Record

_STYLES = {"normal": "good", "fast": "warn", "slow": "warn", "mismatch": "warn"}
_MOST_EVENTS = 12
_PLOT_POINTS = 80
# A log is called silent after this long, and this many of its own intervals between lines.
_LEAST_SILENCE_S, _SILENT_INTERVALS = 1800, 5


def silence_s(progress: Progress, now: datetime) -> float | None:
    """How long a run that should be running has logged nothing, if that is long."""
    history = progress.measurement.history
    if not history or not history.modified_s or not history.stretches or history.ending or progress.is_finished:
        return None
    interval_s = median(span.seconds for span in history.stretches[-1].spans[-10:])
    silent_s = now.timestamp() - history.modified_s
    return silent_s if silent_s > max(_LEAST_SILENCE_S, _SILENT_INTERVALS * interval_s) else None


def memory_wanted_text(history: History) -> Iterator[str]:
    wanted, capacity = (history.stated.get(name) for name in ("wanted_gib", "capacity_gib"))
    if wanted and capacity and history.ending and history.ending.kind == "oom":
        yield f"It asked for {fmt.figure(wanted)} GiB more, on a GPU of {fmt.figure(capacity)} GiB."


def _findings(progress: Progress, now: datetime) -> list[Finding]:
    if progress.out_of_memory and (history := progress.measurement.history):
        verdict, *others = progress.findings
        return [verdict, *map(Finding, memory_wanted_text(history)), *others]
    if (silent_s := silence_s(progress, now)) is None:
        return progress.findings
    text = f"Nothing has been logged for {fmt.duration(silent_s)}: the job may have hung or ended."
    return [*progress.findings, Finding(text)]


def lost_text(lost: Lost) -> str:
    between = (
        "no dates to time the waits by" if lost.between_s is None else f"{fmt.duration(lost.between_s)} between jobs"
    )
    redone = f"{fmt.counted(lost.redone_steps, 'step')} redone"
    return f"{lost.restarts:,}: {between}; {redone}" + (f" ({fmt.duration(lost.redone_s)})" if lost.redone_s else "")


def _speed_facts(progress: Progress, pace: Pace) -> Iterator[tuple[str, str]]:
    expected, history = progress.prediction.speed, progress.measurement.history
    since = f", since step {history.stretches[-1].first_step:,}" if history and len(history.stretches) > 1 else ""
    speed = f"{fmt.figure(pace.tokens_per_s_per_gpu)} tokens/s per GPU"
    yield "Steady speed", f"{speed}; {fmt.duration(pace.step_s)} a step{since}"
    spread = f"{fmt.figure(expected.low)}–{fmt.figure(expected.high)}"
    basis = progress.prediction.layout.label
    if expected.site:
        basis += f", corrected by {fmt.counted(expected.site_runs, 'run')} measured here"
    yield "Predicted", f"{fmt.figure(expected.tokens_per_s_per_gpu)} ({spread}), for {basis}"
    yield "True MFU", mfu_text(progress.job, pace.mfu)
    if peak := progress.peak_memory:
        predicted_gib = getattr(progress.prediction.memory, f"{peak.kind}_gib")
        yield "Memory", f"{fmt.figure(peak.gib)} GiB {peak.kind}; {fmt.figure(predicted_gib)} predicted"
    if history:
        yield "Stalls", f"{fmt.percent(progress.measurement.stall_share or 0)} of the time, warm-up aside"
    if history and history.lost.restarts:
        yield "Restarts", lost_text(history.lost)


def _left_text(progress: Progress, outlook: Outlook, now: datetime) -> str:
    if not outlook.seconds:
        return "nothing"
    left, history = fmt.duration_range(outlook.finish_s, outlook.low_s, outlook.high_s), progress.measurement.history
    if outlook.finish_s > outlook.seconds:
        left += f", of which {fmt.duration(outlook.finish_s - outlook.seconds)} between jobs"
    if history and history.ending:
        return f"{left}, once it is submitted again"
    if outlook.finish_s >= 100 * YEAR_S:
        return left
    return f"{left}, ending about {now + timedelta(seconds=outlook.finish_s):%Y-%m-%d %H:%M}"


def _outlook_facts(progress: Progress, outlook: Outlook, now: datetime) -> Iterator[tuple[str, str]]:
    job, history, gpu_hours = progress.job, progress.measurement.history, progress.remaining_gpu_hours or 0
    if history and history.last:
        yield "Done", f"{fmt.percent(outlook.done_share)}, at step {history.last.step:,}"
    if progress.is_impossible and not history:  # so are the time and cost that follow from it
        return
    yield "Left", _left_text(progress, outlook, now)
    if progress.is_impossible or not outlook.seconds:
        return
    price = f", {fmt.usd(job.rent_usd(gpu_hours))} at {fmt.usd(job.rent_usd(1))} per GPU-hour" if job.price else ""
    yield "Still to pay", f"{fmt.amount(gpu_hours)} GPU-hours{price}"
    if not job.scenario.has("allocation_gpu_hours", "budget", "duration", "deadline"):
        yield "Will it last", "set allocation_gpu_hours, budget or deadline"


def _holding_layout(remedy: Remedy) -> dict[str, object]:
    """Or the search would spend the saving. An axis that the framework never searches needs no pin."""
    searched = remedy.job.recipe.framework.layouts.axes
    pins = remedy.prediction.layout.pins().items()
    return {key: value for key, value in pins if key not in AXES or key in searched or value != 1}


def remedies_view(progress: Progress, *, is_of_trial: bool = False) -> list[Block]:
    """A trial's own time and layout are not the job's, so they are left out."""
    rows = []
    for number, each in enumerate(ways_to_fit(progress)[:9], 1):
        time = "" if is_of_trial else fmt.duration(each.prediction.time.seconds)
        pins = {} if is_of_trial else progress.settings.card_changes | _holding_layout(each)
        cells: list[str | Span] = [changes_text(each.changes), memory_cell(each.prediction.memory), time]
        if not (is_of_trial and "gpus" in each.changes):
            rows.append(Row([*cells, each.side_effect], Apply(pins | each.changes), hotkey=str(number)))
    if not rows:
        return [aside("No single change frees much memory. Check that the scenario has the run's own settings.")]
    return [
        Heading("Changes that would make it fit, best first"),
        Table(columns("<Change", "GiB", "" if is_of_trial else "Time", "<Side effect?"), rows),
    ]


def _rollout_view(progress: Progress, history: History) -> list[Block]:
    if (rollout := history.rollout) is None:
        return []
    planned_s, planned = progress.prediction.speed.phases_s, progress.given.objective.responses
    rows = [
        Row([phase.capitalize(), fmt.duration(seconds), fmt.duration(planned_s[phase])])
        for phase, seconds in rollout.phases_s.items()
    ]
    if rollout.response_tokens:
        planned_tokens = f"{fmt.figure(planned.response_tokens)} tokens" if planned else ""
        rows.append(Row(["Response", f"{fmt.figure(rollout.response_tokens)} tokens", planned_tokens]))
    blocks: list[Block] = [Heading("A step's phases"), Table(columns("<", "Logged", "Planned"), rows)]
    if progress.job.objective.responses != planned and rollout.response_tokens:
        blocks.append(aside("The phases are planned at the logged lengths."))
    return blocks


def events_view(events: Sequence[Event]) -> list[Block]:
    if not events:
        return []
    rows = [Row([f"{each.step:,}", EVENT_NAMES[each.kind], each.detail]) for each in events[-_MOST_EVENTS:]]
    title = "Events" if len(events) <= _MOST_EVENTS else f"The last {_MOST_EVENTS} of {len(events):,} events"
    return [Heading(title), Table(columns("Step", "<What", "<Detail"), rows)]


def _plot(points: Sequence[tuple[int, float]], label: str, *, from_zero: bool) -> list[Block]:
    """Each point drawn is the median of those near it."""
    points = sorted(point for point in points if math.isfinite(point[1]))
    if len(points) < 3 or points[0][0] == points[-1][0]:
        return []
    first, last = points[0][0], points[-1][0]
    groups: dict[int, list[tuple[int, float]]] = {}
    for point in points:
        groups.setdefault((point[0] - first) * _PLOT_POINTS // (last - first), []).append(point)
    steps, values = ([median(point[axis] for point in group) for group in groups.values()] for axis in (0, 1))
    ticks = {float(step): f"{step:,.0f}" for step in (steps[0] + (steps[-1] - steps[0]) * at / 4 for at in range(5))}
    return [Plot([Curve("", steps, values)], "steps", label, ticks, from_zero)]


def _plots(history: History, pace: Pace) -> list[Block]:
    now = history.stretches[-1].pace
    spans = (span for stretch in history.stretches for span in stretch.spans)
    speeds = [(span.end.step, pace.tokens_per_s_per_gpu * now / span.pace) for span in spans]
    losses = [(each.step, each.loss) for each in history.losses if each.loss is not None and abs(each.loss) < 1e6]
    plots = [*_plot(speeds, "Tokens/s per GPU", from_zero=True), *_plot(losses, "Loss", from_zero=False)]
    return [Heading("So far"), *plots] if plots else []


def summary_view(progress: Progress, source: str, now: datetime) -> list[Block]:
    job = progress.job
    verdict, *others = _findings(progress, now)
    up_to = "up to " if job.data.rows_may_be_short else ""
    batch = f"{progress.batch:,} sequences of {up_to}{job.data.seq_len:,}"
    if job.objective.responses:
        batch = f"{job.objective.kind.name}, {job.data.sequences_per_step:,.0f} responses a step"
    lines = [("Taken as", f"{job.model.name} on {job.cluster.label}, {batch}")]
    if progress.pace and progress.outlook:
        lines += [*_speed_facts(progress, progress.pace), *_outlook_facts(progress, progress.outlook, now)]
    return [
        Heading(f"From {source}"),
        say(verdict.text, _STYLES.get(progress.verdict, "bad")),
        *bullets([each.text for each in others if not each.is_good]),
        *(say(each.text, "green") for each in others if each.is_good),
        facts(*lines),
    ]


def details_view(progress: Progress) -> list[Block]:
    if (history := progress.measurement.history) is None:
        return []
    return [
        *(remedies_view(progress) if progress.out_of_memory else []),
        *_rollout_view(progress, history),
        *events_view(history.events),
        *(_plots(history, progress.pace) if progress.pace else []),
    ]


def track_view(progress: Progress, source: str, now: datetime) -> list[Block]:
    return [*summary_view(progress, source, now), *details_view(progress)]


def track_line(progress: Progress, now: datetime) -> str:
    history, parts = progress.measurement.history, [progress.verdict]
    if history and history.last:
        parts.append(f"step {history.last.step:,}")
    if history and history.losses and history.losses[-1].loss is not None:
        parts.append(f"loss {history.losses[-1].loss:.4g}")
    if progress.pace and progress.outlook:
        parts += [
            f"{fmt.duration(progress.pace.step_s)} a step",
            f"left: {_left_text(progress, progress.outlook, now)}",
        ]
    return f"{now:%H:%M:%S} {'; '.join(parts)}"


def logged_record(history: History | None) -> Record:
    lost, events = (history.lost, history.events) if history else (Lost(), ())
    return {
        "events": [{"kind": event.kind, "step": event.step, "detail": event.detail} for event in events],
        "restarts": lost.restarts,
        "redone_steps": lost.redone_steps,
        "between_jobs_s": lost.between_s,
        "lost_s": lost.seconds,
    }


def _history_record(progress: Progress, now: datetime) -> Record:
    history = progress.measurement.history
    rollout, planned = history.rollout if history else None, progress.given.objective.responses
    remedies = ways_to_fit(progress)
    return {
        **logged_record(history),
        "silent_s": silence_s(progress, now),
        "contradictions": [{"key": each.key, "value": each.value} for each in progress.settings.contradictions],
        "remedies": [changes_text(each.changes) for each in remedies],
        "phases_s": dict(rollout.phases_s) if rollout else None,
        "predicted_phases_s": progress.prediction.speed.phases_s if rollout else None,
        "planned_response_tokens": planned.response_tokens if planned else None,
        "response_tokens": history.response_tokens if history else None,
    }


def track_record(progress: Progress, now: datetime) -> Record:
    """The speed and what follows from it are null if the job died before a step was timed."""
    pace, outlook, history = progress.pace, progress.outlook, progress.measurement.history
    gpu_hours = progress.remaining_gpu_hours
    return {
        "measured_tokens_per_s_per_gpu": pace and pace.tokens_per_s_per_gpu,
        "remaining_seconds": outlook and outlook.seconds,
        "finish_s": outlook and outlook.finish_s,
        "remaining_gpu_hours": gpu_hours,
        "remaining_usd": None if gpu_hours is None else progress.job.rent_usd(gpu_hours),
        "mfu": pace and pace.mfu,
        "verdict": progress.verdict,
        "speed_factor": pace and pace.speed_factor,
        "done_share": outlook and outlook.done_share,
        "predicted_tokens_per_s_per_gpu": progress.prediction.speed.tokens_per_s_per_gpu,
        "stall_share": progress.measurement.stall_share,
        "step": history.last.step if history and history.last else None,
        "findings": [each.text for each in _findings(progress, now)],
        "step_s": pace and pace.step_s,
        "remaining_low": outlook and outlook.low_s,
        "remaining_high": outlook and outlook.high_s,
        **_history_record(progress, now),
    }

"""Trials of a job: what they will take, and what they showed."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from llmplan.engine import formatting as fmt
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.probing.findings import Tried
from llmplan.engine.probing.probes import Probe, blind_spots, should_simply_start
from llmplan.engine.speed.twins import same_work_pins
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Heading, Row, Span, Table, Text, aside, bullets, columns, say
from llmplan.tui.views.records import Record, layout_record, plan_record
from llmplan.tui.views.track import remedies_view

if TYPE_CHECKING:
    from llmplan.tui.files.probes import TrialsRead


def _cut_text(probe: Probe, whole: Plan) -> str:
    ours, theirs = probe.planned.job.shape, whole.job.shape
    sizes = ((name, getattr(ours, name), getattr(theirs, name)) for name in ("layers", "experts"))
    return ", ".join(f"{kept} of {all_of_them} {name}" for name, kept, all_of_them in sizes if kept != all_of_them)


def probes_view(whole: Plan, probes: list[Probe]) -> list[Block]:
    job, gpu_hours = whole.job, sum(probe.gpu_hours for probe in probes)
    rows = [
        Row(
            [
                probe.name,
                probe.planned.predicted().layout.label,
                _cut_text(probe, whole) or "whole",
                f"{probe.planned.job.data.steps:,}",
                headline.memory_cell(probe.planned.predicted().memory),
                fmt.duration(probe.seconds),
            ]
        )
        for probe in probes
    ]
    cluster, usd = probes[0].planned.job.cluster, job.rent_usd(gpu_hours)
    price = "" if usd is None else f", or {fmt.usd(usd)}"
    blocks: list[Block] = [
        Heading(f"{fmt.counted(len(probes), 'trial')} on {cluster.label} ({fmt.counted(cluster.nodes, 'node')})"),
        Table(columns("<Trial", "<Layout", "<Model", "Steps?", "GiB?", "Time"), rows),
        say(f"In all {fmt.amount(gpu_hours)} GPU-hours{price}, before {_whole_text(whole)}.", "bold"),
    ]
    if should_simply_start(whole, probes):
        blocks.append(say("This job is so short that you should simply start it, and track its log.", "warn"))
    return [*blocks, aside(f"A trial can't see {'; '.join(blind_spots(whole, probes))}.")]


def _whole_text(whole: Plan) -> str:
    prediction = whole.predicted()
    price = "" if prediction.usd is None else f" ({fmt.usd(prediction.usd)})"
    return f"a job of {fmt.amount(prediction.time.gpu_hours)}{price}"


def _probe_record(probe: Probe) -> Record:
    job, prediction = probe.planned.job, probe.planned.predicted()
    return {
        "name": probe.name,
        "gpus": job.cluster.gpus,
        "nodes": job.cluster.nodes,
        "seconds": probe.seconds,
        "gpu_hours": probe.gpu_hours,
        "layout": layout_record(prediction, None)["layout"],
        "layers": job.shape.layers,
        "steps": job.data.steps,
        "predicted_step_s": prediction.speed.step_s,
    }


def probes_record(whole: Plan, probes: list[Probe]) -> Record:
    gpu_hours = sum(probe.gpu_hours for probe in probes)
    return {
        "probes": list(map(_probe_record, probes)),
        "gpu_hours": gpu_hours,
        "usd": whole.job.rent_usd(gpu_hours),
        "should_simply_start": should_simply_start(whole, probes),
        "blind_spots": list(blind_spots(whole, probes)),
    }


def _trial_line(trial: Tried) -> Text:
    is_normal = trial.outcome == "measured" and trial.progress is not None and trial.progress.verdict == "normal"
    style = "bad" if trial.outcome == "failed" else "good" if is_normal else "warn"
    timed = f"{fmt.duration(step_s)} a step. " if (step_s := trial.measured_step_s) else ""
    return Text([Span(f"{trial.probe.name}: ", "bold"), Span(timed + trial.text, style)], bullet="- ")


def _figures(prediction: Prediction) -> list[str | Span]:
    request = f"{fmt.amount(prediction.time.request_gpu_hours)} GPU-hours"
    return [
        headline.time_range(prediction),
        headline.memory_cell(prediction.memory),
        headline.cost_range(prediction),
        request + ("" if prediction.request_usd is None else f", {fmt.usd(prediction.request_usd)}"),
        prediction.layout.label,
    ]


def cautions(read: "TrialsRead") -> Iterator[str]:
    after = read.after.predicted()
    for trial in read.trials:
        is_planned = same_work_pins(trial.probe.planned.predicted().layout) == same_work_pins(after.layout)
        if trial.outcome == "failed" and is_planned:
            yield f"Don't book yet: the trial {trial.probe.name} failed, with the layout that this plan has."
        elif trial.outcome == "measured" and trial.progress and trial.progress.verdict == "slow" and is_planned:
            yield "The plan now has the slow speed. Once the cause is fixed, run the trials and read them again."
    if read.table and not after.speed.has_twin:
        yield "No trial has this plan's work on each GPU, so its range is still wide. Write new ones for it."


def _change_view(read: "TrialsRead") -> list[Block]:
    if read.table is None:
        return [aside("Nothing was remembered, so the plan is as it was.")]
    names = ("Time", "GiB", "Cost", "Ask for", "Layout")
    sides = zip(names, _figures(read.before.predicted()), _figures(read.after.predicted()), strict=True)
    return [
        Heading(f"{read.after.job.model.name} on {read.after.job.cluster.label}"),
        Table(columns("<", "<Before", "<After"), [Row([Span(name, "dim"), *cells]) for name, *cells in sides]),
        aside(f"Remembered in {read.table}, for every later plan."),
    ]


def _ways_to_fit(trials: Sequence[Tried]) -> list[Block]:
    failed = next((trial.progress for trial in trials if trial.progress and trial.progress.out_of_memory), None)
    return remedies_view(failed, is_of_trial=True) if failed else []


def trials_read_view(read: "TrialsRead") -> list[Block]:
    return [
        Heading("What the trials showed"),
        *map(_trial_line, read.trials),
        *bullets(list(cautions(read))),
        *_ways_to_fit(read.trials),
        *_change_view(read),
    ]


def trials_read_record(read: "TrialsRead") -> Record:
    probes = [
        _probe_record(trial.probe)
        | {"measured_step_s": trial.measured_step_s, "outcome": trial.outcome, "finding": trial.text}
        for trial in read.trials
    ]
    before = plan_record(read.before)
    return plan_record(read.after) | {
        "warnings": [*cautions(read), *read.after.warnings],
        "probes": probes,
        "before": {part: before[part] for part in ("layout", "memory", "speed", "time", "cost")},
    }

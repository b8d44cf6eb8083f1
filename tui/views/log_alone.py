"""What a log says when nothing tells which model and GPUs it is of."""

from collections.abc import Iterator
from statistics import median

from llmplan.engine import formatting as fmt
from llmplan.engine.tracking import verdicts
from llmplan.engine.tracking.measurement import History, Measurement
from llmplan.tui.views.blocks import Block, Heading, bullets, facts, say
from llmplan.tui.views.records import Record
from llmplan.tui.views.track import events_view, logged_record, lost_text, memory_wanted_text

_REQUEST = (
    "To judge its speed and memory, give the job too: llmplan track CONFIG --log LOG, or --model, --gpu and --gpus."
)


def _step_s(measurement: Measurement, history: History) -> float | None:
    return None if history.is_rate_only else measurement.step_s


def _gpu_rate(history: History) -> float | None:
    spans = history.stretches[-1].spans if history.stretches else ()
    rates = [span.end.gpu_rate for span in spans if span.end.gpu_rate]
    return median(rates) if rates else None


def _total_steps(history: History) -> float | None:
    return history.stated.get("total_steps") if history.series and not history.series.total_is_of_epoch else None


def _left_s(measurement: Measurement, history: History) -> float | None:
    step_s, total_steps = _step_s(measurement, history), _total_steps(history)
    if not (step_s and total_steps and history.last):
        return None
    return max(0, total_steps - history.last.step) * step_s / (1 - (measurement.stall_share or 0))


def _findings(history: History) -> list[str]:
    ending = [verdicts.of_ending(history.ending)[1]] if history.ending else []
    return [*ending, *memory_wanted_text(history), *verdicts.of_stalls(history.stretches), _REQUEST]


def _facts(measurement: Measurement, history: History) -> Iterator[tuple[str, str]]:
    if history.last:
        total_steps = _total_steps(history)
        yield "Step", f"{history.last.step:,}" + (f" of {total_steps:,.0f}" if total_steps else "")
    if step_s := _step_s(measurement, history):
        yield "Steady speed", f"{fmt.duration(step_s)} a step"
    if rate := _gpu_rate(history):
        yield "Logged rate", f"{fmt.figure(rate)} tokens/s per GPU"
    if left_s := _left_s(measurement, history):
        yield "Left", f"{fmt.duration(left_s)} of running"
    if measurement.stall_share is not None:
        yield "Stalls", f"{fmt.percent(measurement.stall_share)} of the time, warm-up aside"
    if history.lost.restarts:
        yield "Restarts", lost_text(history.lost)


def log_view(measurement: Measurement, history: History, source: str) -> list[Block]:
    *findings, request = _findings(history)
    lines = list(_facts(measurement, history))
    return [
        Heading(f"From {source}"),
        *(say(text, "bad") for text in findings[:1] if history.ending),
        *bullets(findings[bool(history.ending) :]),
        *([facts(*lines)] if lines else []),
        *events_view(history.events),
        Heading("Next"),
        say(request),
    ]


def log_record(measurement: Measurement, history: History) -> Record:
    """Those of track's keys that need no plan."""
    return {
        "verdict": verdicts.of_ending(history.ending)[0] if history.ending else None,
        "findings": _findings(history),
        "step": history.last.step if history.last else None,
        "step_s": _step_s(measurement, history),
        "measured_tokens_per_s_per_gpu": _gpu_rate(history),
        "remaining_seconds": _left_s(measurement, history),
        "stall_share": measurement.stall_share,
        **logged_record(history),
    }

"""A run under way."""

from datetime import datetime, timedelta

from llmplan.engine import formatting as fmt
from llmplan.engine.questions.tracking import Progress
from llmplan.engine.units import YEAR_S
from llmplan.tui.views.blocks import Block, Heading, bullets, facts, say
from llmplan.tui.views.headline import mfu_text
from llmplan.tui.views.records import Record, picked

_STYLES = {"normal": "good", "fast": "warn", "slow": "warn", "impossible": "bad"}


def track_view(progress: Progress, source: str, now: datetime) -> list[Block]:
    job, measurement, expected = progress.job, progress.measurement, progress.prediction.speed
    speed, last, left_s = measurement.tokens_per_s_per_gpu, measurement.last, progress.remaining_seconds
    step = fmt.duration(job.data.positions_per_step / job.cluster.gpus / speed)
    lines = [
        (
            "Taken as",
            f"{job.model.name} on {job.cluster.label}, {job.data.global_batch:,} sequences of {job.data.seq_len:,}",
        ),
        ("Steady speed", f"{fmt.figure(speed)} tokens/s per GPU; {step} a step"),
        (
            "Predicted",
            f"{fmt.figure(expected.tokens_per_s_per_gpu)} "
            f"({fmt.figure(expected.low)}–{fmt.figure(expected.high)}), for {progress.prediction.layout.label}",
        ),
        ("True MFU", mfu_text(job, progress.mfu)),
    ]
    if last and measurement.stall_share is not None:
        restarts = f"; {fmt.counted(measurement.restarts, 'restart')}" * bool(measurement.restarts)
        lines.append(("Stalls", f"{fmt.percent(measurement.stall_share)} of the time, warm-up aside{restarts}"))
        lines.append(("Done", f"{fmt.percent(progress.done_share)}, at step {last.step:,}"))
    finish = f", ending about {now + timedelta(seconds=left_s):%Y-%m-%d %H:%M}" if left_s < 100 * YEAR_S else ""
    lines.append(("Left", fmt.duration(left_s) + finish))
    price = f", {fmt.usd(progress.remaining_usd)} at {fmt.usd(job.rent_usd(1))} per GPU-hour" if job.price else ""
    lines.append(("Still to pay", f"{fmt.amount(progress.remaining_gpu_hours)} GPU-hours{price}"))
    verdict, *others = progress.findings
    if progress.verdict == "impossible":  # so are the time and cost that follow from it
        lines = lines[:-2]
    elif not job.scenario.has("allocation_gpu_hours", "budget", "duration", "deadline"):
        lines.append(("Will it last", "set allocation_gpu_hours, budget or deadline"))
    return [Heading(f"From {source}"), say(verdict, _STYLES[progress.verdict]), *bullets(others), facts(*lines)]


def track_record(progress: Progress) -> Record:
    measurement = progress.measurement
    return {
        "measured_tokens_per_s_per_gpu": measurement.tokens_per_s_per_gpu,
        **picked(
            progress,
            "remaining_seconds remaining_gpu_hours remaining_usd mfu verdict speed_factor done_share",
        ),
        "predicted_tokens_per_s_per_gpu": progress.prediction.speed.tokens_per_s_per_gpu,
        "stall_share": measurement.stall_share,
        "step": measurement.last.step if measurement.last else None,
        "findings": progress.findings,
    }

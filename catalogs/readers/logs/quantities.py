"""The quantities that logs give, under one set of names, and the Reading that they add up to."""

import math
import re
from contextlib import suppress
from datetime import date, datetime

from llmplan.engine.tracking.readings import LoggedRound, LoggedStep
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S

Values = dict[str, float]

NUMBER = r"[+-]?(?:[0-9][0-9,]{0,19}(?:\.[0-9]{0,20})?(?:[eE][+-]?[0-9]{1,3})?[KMGBT]?|(?i:nan|inf))"
_SCALES = {"K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
_UNITS_S = {"d": DAY_S, "h": HOUR_S, "m": MINUTE_S, "s": 1}
_CLOCK = re.compile(r"(?:(\d{1,4}) days?,? )?(?:(\d{1,5}):)?(\d{1,2}):(\d\d(?:\.\d+)?)")
_SPELT = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([dhms])\b")
_ISO_STAMP = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?(?:Z|[+-]\d\d:\d\d)?")
_US_STAMP = re.compile(r"(?<![\d/])(\d\d)/(\d\d)(?:/(\d{4}))? (\d\d):(\d\d):(\d\d)")
# Past these, a figure is damage and not a measurement.
_LEAST, _MOST = 1e-6, 1e15
_PHASES = ("generate", "score", "update", "sync")


def number(text: str) -> float | None:
    """1,024, 2.1M, 7.4E+00 or nan."""
    try:
        return float(text)
    except ValueError:
        pass
    try:
        return float(text.rstrip("KMGBT").replace(",", "")) * _SCALES.get(text[-1:], 1)
    except ValueError:
        return None


def seconds(text: str) -> float | None:
    """257.0, 04:17, 1 day, 2:03:04 or 4m 17s."""
    if match := _CLOCK.fullmatch(text):
        return sum(float(part or 0) * unit for part, unit in zip(match.groups(), _UNITS_S.values(), strict=True))
    if parts := _SPELT.findall(text):
        return sum(float(count) * _UNITS_S[unit] for count, unit in parts)
    return number(text)


def stamp_s(text: str, written: date) -> float | None:
    """The first date and time in the text. One with no year is in the twelve months up to `written`."""
    with suppress(ValueError, OverflowError, OSError):
        if match := _ISO_STAMP.search(text):
            return datetime.fromisoformat(match[0].replace("/", "-")).timestamp()
        if match := _US_STAMP.search(text):
            month, day, year, hour, minute, second = (int(part or 0) for part in match.groups())
            if not year:
                year = written.year - 1 if month > written.month else written.year
            return datetime(year, month, day, hour, minute, second).timestamp()
    return None


def _rollout(sizes: Values) -> LoggedRound | None:
    if "generate_s" not in sizes:
        return None
    phases_s = {phase: sizes[f"{phase}_s"] for phase in _PHASES if f"{phase}_s" in sizes}
    response, prompt, tokens = (sizes.get(name) for name in ("response_tokens", "prompt_tokens", "step_tokens"))
    return LoggedRound(
        phases_s, response, prompt, tokens / (response + prompt) if tokens and response and prompt else None
    )


def _step_s(sizes: Values) -> float | None:
    if "step_ms" in sizes:
        return sizes["step_ms"] / 1000
    if "steps_per_s" in sizes:
        return 1 / sizes["steps_per_s"]
    return sizes.get("step_s")


def _whole(value: float | None) -> int | None:
    return (round(value) or None) if value else None


def reading_of(values: Values, place: int) -> LoggedStep | None:
    """None without a step number."""
    step = values.get("step", -1)
    if not 0 <= step < _MOST:
        return None
    sizes = {name: value for name, value in values.items() if _LEAST < value < _MOST}
    clock_s = values["clock_ms"] / 1000 if "clock_ms" in values else values.get("clock_s", -1)
    gpu_rate, job_rate = sizes.get("gpu_rate"), sizes.get("job_rate")
    return LoggedStep(
        int(step),
        place,
        step_s=_step_s(sizes),
        mean_step_s=1 / sizes["mean_steps_per_s"] if "mean_steps_per_s" in sizes else sizes.get("mean_step_s"),
        clock_s=clock_s if 0 <= clock_s < _MOST else None,
        wall_s=sizes.get("wall_s"),
        gpu_rate=gpu_rate,
        job_rate=job_rate,
        batch=_whole(sizes.get("batch")),
        step_tokens=sizes.get("step_tokens"),
        total_steps=_whole(sizes.get("total_steps")),
        sequences_done=sizes.get("sequences_done"),
        tokens_done=sizes.get("tokens_done"),
        epoch=sizes.get("epoch"),
        gpus=_whole(job_rate / gpu_rate if job_rate and gpu_rate else sizes.get("gpus")),
        loss=values.get("loss"),
        has_bad_gradient=not math.isfinite(values.get("grad_norm", 0)),
        allocated_gib=sizes.get("allocated_gib"),
        reserved_gib=sizes.get("reserved_gib"),
        is_interrupted="interruption_s" in sizes,
        rollout=_rollout(sizes),
    )

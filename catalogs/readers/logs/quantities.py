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
_LOCAL_STAMP = re.compile(
    r"(?<![\d/.])(\d\d?)(?:/(\d\d?)(?:/(\d{4}))?|[.-](\d\d?)[.-](\d{4})),? (\d\d?):(\d\d):(\d\d)(?: ?([AP])M)?"
)
_MONTHS = 12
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
        if match := _LOCAL_STAMP.search(text):
            return _local_stamp(match, written).timestamp()
    return None


def _local_stamp(match: re.Match[str], written: date) -> datetime:
    """The month is taken to come first where it can, and `swapped_s` gives the other reading."""
    month, day, year = int(match[1]), int(match[2] or match[4]), int(match[3] or match[5] or 0)
    hour, minute, second = map(int, match.group(6, 7, 8))
    if month > _MONTHS:
        month, day = day, month
    if match[9]:
        hour = hour % 12 + (12 if match[9] == "P" else 0)
    return datetime(year or written.year - (month > written.month), month, day, hour, minute, second)


def may_be_day_first(text: str) -> bool:
    """Those who leave out the year are loggers, which put the month first."""
    return not _ISO_STAMP.search(text) and any(match[3] or match[5] for match in _LOCAL_STAMP.finditer(text))


def swapped_s(wall_s: float) -> float:
    """The moment whose day and month are this one's month and day, if there is one."""
    moment = datetime.fromtimestamp(wall_s)
    return moment.replace(month=moment.day, day=moment.month).timestamp() if moment.day <= _MONTHS else wall_s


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
    clock_s = (
        values["clock_ms"] / 1000
        if "clock_ms" in values
        else values.get("clock_s", values.get("day_s", values.get("hms_s", -1)))
    )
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
        response_tokens=sizes.get("response_tokens"),
    )

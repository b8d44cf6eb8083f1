"""A tracked run as a row of the site's own runs."""

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.jobs.layout import SEARCHED_KEYS
from llmplan.engine.jobs.same_work import settled_keys
from llmplan.engine.planning import pinned_to
from llmplan.engine.tracking.progress import Progress, trusted_pace

# Nothing in these changes the time or the memory of a step.
_OTHER_PANELS = ("Data", "Money", "Failures", "Scaling", "Peak", "About", "Schedule", "Launch")
_OTHER_KEYS = ("mfu", "steps", "examples", "epochs", "accumulation", "partition", "qos", "job_limit")


def _keys_of(progress: Progress) -> dict[str, object]:
    job = progress.job
    given = {
        key: value
        for key, value in job.scenario.given().items()
        if KEYS[key].panel not in _OTHER_PANELS and key not in _OTHER_KEYS
    }
    pins = pinned_to(job, progress.prediction.layout)
    return {key: value for key, value in (given | settled_keys(job) | pins).items() if value is not None}


def _figure(value: float) -> str:
    """Never with three decimals, which some spreadsheets take for thousands."""
    return f"{value:.2f}" if value >= 10 else f"{value:.4f}"


def row_of(progress: Progress) -> dict[str, str]:
    pace, job = trusted_pace(progress), progress.job
    if progress.is_batch_assumed and progress.verdict != "normal":
        raise InputError("an unusual speed is not remembered while its batch is only assumed; set global_batch")
    row = {key: KEYS[key].kind.text(value) for key, value in _keys_of(progress).items()}
    # A slow-down is this run's misfortune, and the speed before it is what the cluster can do.
    slowdown = history.slowdown if (history := progress.measurement.history) else None
    row["tokens_per_s_per_gpu"] = _figure(pace.tokens_per_s_per_gpu * (slowdown.ratio if slowdown else 1))
    # Memory follows the micro-batch, so it says nothing if the plan had to guess that.
    if (peak := progress.peak_memory) and job.scenario.has("micro_batch"):
        row |= {"memory_gib": _figure(peak.gib), "memory_kind": peak.kind}
    searched = [key for key in SEARCHED_KEYS if key in row and not job.scenario.has(key)]
    return row | {"notes": f"Taken from the plan: {' '.join(searched)}" if searched else ""}

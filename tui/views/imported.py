"""A trainer's config that was opened as a scenario: how it was read, and what to change in it."""

from collections.abc import Sequence

from llmplan.catalogs.trainers.reading import Imported
from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.tui.render.documents import Record
from llmplan.tui.views.blocks import Block, Heading, Span, Text, bullets, say

# Other keys that settle what a config leaves open.
_SETTLED_BY = {
    "model": ("params",),
    "gpu": ("partition",),
    "examples": ("steps", "tokens", "tokens_per_param"),
}


def still_missing(imported: Imported, scenario: Scenario) -> list[str]:
    unused = ("tokens_per_example",) if scenario.generates else ()
    return [key for key in imported.missing if key not in unused and not scenario.has(key, *_SETTLED_BY.get(key, ()))]


def gaps(imported: Imported, job: Job) -> list[str]:
    """What neither the config nor the user has said, with what the answer takes in its place."""
    stand_ins = {
        "gpu": job.cluster.gpu.label,
        "gpus": f"{job.cluster.gpus:,}",
        "seq_len": f"{job.data.seq_len:,}",
        "examples": f"{count:,}" if (count := job.scenario.example_count) else f"{fmt.compact(job.data.tokens)} tokens",
        "tokens_per_example": fmt.figure(job.data.mean_example),
    }
    missing = [f"{key} (taken as {stand_ins[key]})" for key in still_missing(imported, job.scenario) if key != "model"]
    return [f"{imported.path.name} leaves these for you to set: {fmt.listed(missing, 'and')}."] if missing else []


def cautions(imported: Imported, job: Job) -> list[str]:
    """What must be known before the answer is believed."""
    found = gaps(imported, job)
    if imported.ignored:
        count = fmt.counted(len(imported.ignored), "setting")
        found.append(f"This answer leaves out {count}, listed below as not understood.")
    return found


def _still_assumed(imported: Imported, job: Job | None) -> list[str]:
    """Less what a flag, an edit or a measurement has since replaced."""
    before, now = imported.scenario.given(), (job.scenario if job else imported.scenario).given()
    replaced = tuple(f"{key} = " for key, value in before.items() if now.get(key) != value)
    return [line for line in imported.assumed if not line.startswith(replaced)]


def _listing(title: str, lines: Sequence[str], style: str = "") -> list[Block]:
    return [Heading(title), *(Text([Span(line, style)], bullet="- ") for line in lines)] if lines else []


def changes_view(imported: Imported, changes: Sequence[str]) -> list[Block]:
    return _listing(f"To run this plan, in {imported.path.name}", changes, "bold")


def reading_view(imported: Imported, job: Job | None, *, with_gaps: bool = True) -> list[Block]:
    """`job` is None while the config can't be planned."""
    return [
        Heading(f"Read as a config for {imported.label}"),
        say("llmplan never writes to it.", "dim"),
        *bullets([*gaps(imported, job), *imported.data_notes] if job and with_gaps else []),
        *_listing("Assumed", _still_assumed(imported, job)),
        *_listing("Not understood, and left out of the answer", imported.ignored, "warn"),
    ]


def config_line(imported: Imported, scenario: Scenario, changes: Sequence[str]) -> list[Span]:
    """For the app's headline. The first export is this config's changes."""
    line = [Span("^X ", "cyan")]
    if missing := still_missing(imported, scenario):
        line.append(Span(f"Still to set: {', '.join(missing)}. ", "warn"))
    if changes:
        return [*line, Span(f"In {imported.path.name}: ", "dim"), Span("; ".join(changes), "bold")]
    counts = f"{len(imported.ignored)} not understood, {len(imported.assumed)} assumed"
    return [*line, Span(f"From {imported.label}: {counts}", "warn" if imported.ignored else "dim")]


def reading_notes(imported: Imported, job: Job | None = None) -> list[str]:
    assumed = (f"Assumed: {line}" for line in _still_assumed(imported, job))
    return [*assumed, *(f"Ignored: {line}" for line in imported.ignored)]


def imported_record(imported: Imported, scenario: Scenario) -> Record:
    values = {
        key: value if isinstance(value, int | float | str) else str(KEYS[key].kind.write(value))
        for key, value in scenario.given().items()
    }
    return {
        "tool": imported.tool,
        "scenario": values,
        "assumed": imported.assumed,
        "ignored": imported.ignored,
        "missing": still_missing(imported, scenario),
    }

"""What each tab shows. Closed-form pages are made at once; the rest come from a worker, in stages."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.sweep import Sweep
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job, rank_layouts, scaling
from llmplan.engine.programme.searches import Searches
from llmplan.tui.views import tables
from llmplan.tui.views.blocks import Block, Do, Heading, Text, marked_old, notes, say
from llmplan.tui.views.headline import rule_line, trial_offer
from llmplan.tui.views.timeline import timeline_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported
    from llmplan.tui.files.logs import Measured

_THEN = "Once a row is chosen, write the job: a folder that trains (^X)"
Measure = Callable[[Job], "Measured"]


class Extras(NamedTuple):
    """What the user has set up beside the scenario."""

    pinned: Plan | None = None
    files: tuple[tuple[str, ProgrammeSource], ...] = ()
    sweep: Sweep | None = None
    measure: Measure | None = None
    pinned_source: ProgrammeSource | None = None
    source: ProgrammeSource | None = None  # the whole of what is open, of which the plan is for this stage
    stage: int | None = None
    imported: "Imported | None" = None  # the trainer's config that is open
    shows_tables: bool = False  # on the Overview of a job that is no pretraining


class Figures(NamedTuple):
    """For the two tables: what needs a search, as far as it has been worked out."""

    fewest: dict[str, int | None]
    predicted: dict[str, float | None]


def has_tables(job: Job, tab: str, extras: Extras) -> bool:
    return tab == "Overview" and (job.scenario.is_pretraining or extras.shows_tables)


def solves_for_model(job: Job) -> bool:
    scenario = job.scenario
    has_limits = scenario.has("budget") or (scenario.has("gpus") and scenario.has("deadline", "duration"))
    return has_limits and scenario.is_model_open


# Views are imported when their tab is first opened, to keep the start quick.
def instant_page(tab: str, job: Job, extras: Extras, planned: Plan | None, figures: Figures) -> list[Block] | None:
    if has_tables(job, tab, extras):
        marked = marked_old if planned and planned.job is not job else list
        offer = trial_offer(planned) if planned and planned.job is job else ""
        return [
            *([] if job.scenario.is_pretraining else [say("Back to this job's overview", "accent", Do("tables"))]),
            Text(rule_line(job)),
            *tables.per_gpu_view(job, figures.fewest, predicted=figures.predicted),
            *tables.chinchilla_view(job, figures.predicted),
            *marked(timeline_view(planned) if planned else ()),
            *([say(offer, "accent", Do("write_trials"))] if offer else []),
            *marked(notes(planned.warnings if planned else ())),
        ]
    if tab == "Scaling":
        from llmplan.tui.views.money.scaling import scaling_laws_view

        return scaling_laws_view(job)
    if tab == "Peak":
        from llmplan.tui.views.peak import peak_view

        return peak_view(job)
    return None


def _overview(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    from llmplan.tui.app.overview import overview_pages

    if not has_tables(planned.job, "Overview", extras):
        yield from overview_pages(planned, extras.imported)


def _memory(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    from llmplan.engine.questions.remedies import methods_side_by_side
    from llmplan.tui.views.memory import memory_view, ranked_remedies

    yield memory_view(planned, ranked_remedies(planned, extras.imported), methods_side_by_side(planned.job))


def _layouts(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    from llmplan.engine.questions.placement import placements_side_by_side
    from llmplan.engine.questions.speedups import speedups
    from llmplan.tui.views import speed
    from llmplan.tui.views.evidence import evidence_view
    from llmplan.tui.views.speedups import speedups_view
    from llmplan.tui.views.timeline import placements_view

    blocks = speed.layouts_view(planned, rank_layouts(planned, top=6, distinct=True))
    if planned.prediction:
        step = speed.step_view(planned.job, planned.prediction)
        yield [*blocks, *step]
        blocks += [
            *placements_view(planned, placements_side_by_side(planned)),
            *speedups_view(speedups(planned)),
            *step,
        ]
        yield blocks
        blocks = [*blocks, *speed.scaling_view(scaling(planned)), *evidence_view(planned.job)]
    yield blocks


def _cost(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    from llmplan.engine.money.cost import rank_gpus
    from llmplan.tui.views.money.cost import cost_view, offers_view

    blocks = cost_view(planned)
    yield blocks
    yield blocks + offers_view(planned, rank_gpus(planned))


def _swept(job: Job, key: str, value: object) -> Plan | InputError:
    try:
        return plan_job(job.changed(**{key: value}))
    except InputError as error:
        return error


def _compared_wholes(planned: Plan, extras: Extras) -> list[Block]:
    """Where some side has stages."""
    from llmplan.tui.views.schedule import compare_schedules_view

    sides = [("pinned", extras.pinned_source), *extras.files, ("now", extras.source)]
    named, searches = [(name, source) for name, source in sides if source], Searches([planned])
    if len(named) < 2 or not any(source.programme.stages for _, source in named):
        return []
    return compare_schedules_view([(name, source.schedule(searches)) for name, source in named])


def _compare(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    from llmplan.tui.views.money.compare import compare_view, sweep_view

    blocks: list[Block] = [
        Heading("What if"),
        say(
            "Unpin" if extras.pinned else "Pin this scenario, then change it to see the difference",
            "accent",
            Do("pin"),
        ),
        say("Compare with a file", "accent", Do("compare_file")),
        say("Sweep one key", "accent", Do("sweep")),
    ]
    if extras.files or extras.sweep:
        blocks.append(say("Clear", "accent", Do("clear_comparison")))
    others = [
        *([("pinned", extras.pinned)] if extras.pinned else []),
        *((name, plan_job(source.jobs()[0])) for name, source in extras.files if not source.programme.stages),
    ]
    blocks += _compared_wholes(planned, extras)
    if others:
        blocks += compare_view([*others, ("now", planned)])
    if sweep := extras.sweep:
        blocks += sweep_view(sweep, [_swept(planned.job, sweep.key, value) for value in sweep.values])
    yield blocks


def _sized(planned: Plan, source: ProgrammeSource, stage: int) -> list[Block]:
    from llmplan.engine.programme.sizing import size_stage
    from llmplan.tui.views.sizing import how_to_size, sizing_view

    if not source.programme.shared.has("budget", "deadline", "duration"):
        return how_to_size()
    return [*sizing_view(size_stage(source.schedule(Searches([planned])), stage)), *how_to_size()]


def _solve(planned: Plan, extras: Extras) -> Iterator[list[Block] | Plan]:
    from llmplan.engine.money.recipes import chooses_recipe
    from llmplan.engine.money.solve import solve_in_steps
    from llmplan.tui.views.money.solve import how_to_ask, solve_view

    if extras.source and extras.stage is not None:
        yield _sized(planned, extras.source, extras.stage)
    elif planned.job.scenario.has("budget", "deadline", "duration") or chooses_recipe(planned.job):
        for solution in solve_in_steps(planned.job):
            if answer := solution.chosen_model:
                yield answer.plan
            yield [
                *solve_view(solution),
                *([say(_THEN, "accent", Do("write_job"))] * bool(solution.answers)),
                *how_to_ask(),
            ]
    else:
        yield how_to_ask()


def _run(planned: Plan, extras: Extras) -> Iterator[list[Block]]:
    tracked: list[Block] = []
    if extras.measure:
        from llmplan.tui.app.tracked import tracked_page

        tracked = tracked_page(planned.job, extras.measure)
    yield [
        *tracked,
        Heading("Before the run"),
        say("Measure a data file", "accent", Do("measure_data")),
        say("Choose a Slurm partition", "accent", Do("choose_partition")),
        say(trial_offer(planned) or "Write short trials, to measure it before you spend", "accent", Do("write_trials")),
        say("Read the trials' logs, and plan again", "accent", Do("read_trials")),
        say("Write the job: a folder that trains", "accent", Do("write_job")),
        say("Export a job script or a framework's settings", "accent", Do("export")),
        say("Plan a programme of stages (F12)", "accent", Do("stages")),
        say("Write an allocation request", "accent", Do("allocation_request")),
        Heading("During the run"),
        say("Read a log, or a folder of them", "accent", Do("track_log")),
        say("Find a Slurm job's logs by its number", "accent", Do("track_job")),
        say("Type a step time", "accent", Do("track_step_time")),
        say("Type a speed", "accent", Do("track_speed")),
    ]


# Each gives the page as it grows. Solve also gives the plan that it has found.
SLOW_PAGES: dict[str, Callable[[Plan, Extras], Iterator[list[Block] | Plan]]] = {
    "Overview": _overview,
    "Memory": _memory,
    "Layouts": _layouts,
    "Cost": _cost,
    "Compare": _compare,
    "Solve": _solve,
    "Run": _run,
}

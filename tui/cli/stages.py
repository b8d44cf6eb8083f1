"""The commands that can answer for a whole file of stages: schedule, solve, compare and report."""

import os
import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.money.allocation import request_for
from llmplan.engine.money.solve import Solution, solve
from llmplan.engine.planning import Plan
from llmplan.engine.programme.schedule import Schedule, schedule_of
from llmplan.engine.programme.searches import Searches
from llmplan.engine.programme.sizing import costliest, size_stage
from llmplan.engine.progress import watching
from llmplan.tui.cli.arguments import flag_words, only_file, only_stage, same_scenario_words
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.next_commands import WRITE_JOB, next_view
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.files.programmes import joined, request_items
from llmplan.tui.files.scenarios import save_programme
from llmplan.tui.views import records
from llmplan.tui.views import schedule as views
from llmplan.tui.views.blocks import Block
from llmplan.tui.views.money.compare import compare_view
from llmplan.tui.views.money.report import report_records, report_view
from llmplan.tui.views.money.solve import solve_view
from llmplan.tui.views.sizing import sizing_record, sizing_view


@contextmanager
def _telling(task: str) -> Iterator[None]:
    with status_line() as update, watching(lambda news: update(news and f"{task} {news}")):
        yield


def scheduled(inputs: Inputs, file: str | None, searches: Searches | None = None) -> Schedule:
    programme, jobs = inputs.programme(file), inputs.jobs(file)
    with inputs.naming(file), _telling("Planning"):
        return schedule_of(programme, jobs, searches)


def run_schedule(arguments: Namespace) -> None:
    inputs, file = Inputs(arguments.flags), only_file(arguments)
    schedule = scheduled(inputs, file)
    show(
        arguments.format,
        lambda: views.schedule_rows(schedule) if arguments.format == "csv" else [views.schedule_record(schedule)],
        lambda: views.schedule_view(schedule, inputs.title(file)),
    )


def _after_solving(solution: Solution, arguments: Namespace) -> list[Block]:
    best = next(iter(solution.answers), None)
    if solution.designs and solution.question != "model":  # that answer is only the default model's
        best = solution.best_design
    if not best or not best.meets_limits or not best.plan.job.objective.trains:
        return []
    changes = {key: value for key, value in best.changes.items() if value not in (None, arguments.flags.get(key))}
    write_first = WRITE_JOB._replace(options=f"{shlex.join(flag_words(changes))} {WRITE_JOB.options}".strip())
    return next_view([write_first], same_scenario_words(arguments))


def run_solve(arguments: Namespace) -> None:
    inputs, file = Inputs(arguments.flags, only_stage(arguments)), only_file(arguments)
    if not inputs.has_stages(file):
        with _telling("Solving for the"):
            solution = solve(inputs.job(file), everything=arguments.all)
        show(
            arguments.format,
            lambda: [records.solve_record(solution)],
            lambda: solve_view(solution) + _after_solving(solution, arguments),
        )
        return
    schedule = scheduled(inputs, file)
    if inputs.is_whole(file):
        index = costliest(schedule)
        tell(f"Note: This sizes {schedule.stages[index].name}, the largest stage. --stage names another.")
    else:
        index = inputs.index(file) or 0
    with _telling("Trying"):
        sizing = size_stage(schedule, index)
    show(arguments.format, lambda: [sizing_record(sizing)], lambda: sizing_view(sizing))


def _named_plans(inputs: Inputs, file: str | None, searches: Searches) -> list[tuple[str, Plan]]:
    names, jobs = zip(*inputs.named_jobs(file), strict=True)
    with _telling("Planning"):
        return list(zip(names, searches.plans(jobs), strict=True))


def _compare_wholes(form: str | None, inputs: Inputs, files: Sequence[str]) -> None:
    searches = Searches()
    named = [(inputs.title(file), scheduled(inputs, file, searches)) for file in files]
    if len({title for title, _ in named}) < len(named):
        named = [(file, schedule) for file, (_, schedule) in zip(files, named, strict=True)]

    def stage_records() -> Iterator[records.Record]:
        for file, (title, schedule) in zip(files, named, strict=True):
            total = views.total_record(schedule)
            for stage in schedule.stages:
                yield {
                    "file": file,
                    "name": title,
                    "stage": stage.name,
                    **records.plan_record(stage.plan),
                    "total": total,
                }

    show(form, stage_records, lambda: views.compare_schedules_view(named))


def run_compare(arguments: Namespace) -> None:
    """Files by their totals, if any has stages; or the stages that are named, or all of one file's."""
    files = arguments.files
    unchosen = Inputs(arguments.flags)
    searches = Searches()
    staged = [file for file in files if unchosen.has_stages(file)]
    if staged and len(files) > 1 and not arguments.stage:
        _compare_wholes(arguments.format, unchosen, files)
        return
    chosen = [Inputs(arguments.flags, stage) for stage in arguments.stage] or [unchosen]
    compared: list[tuple[str, records.Record, Plan]] = []
    for file in files:
        for inputs in chosen if file in staged or not staged else [unchosen]:
            for name, planned in _named_plans(inputs, file, searches):
                label = f"{Path(file).stem}: {name}" if file in staged and len(files) > 1 else name
                stage = {"stage": name} if file in staged else {}
                compared.append((label, {"file": file, "name": label, **stage}, planned))
    if len(compared) < 2:
        raise InputError("compare needs two or more scenario files, or stages")
    show(
        arguments.format,
        lambda: (about | records.plan_record(planned) for _, about, planned in compared),
        lambda: compare_view([(label, planned) for label, _, planned in compared]),
    )


def _save_request(path: Path, files: Sequence[str | None], sources: Sequence[tuple[str, ProgrammeSource]]) -> None:
    """It overwrites only the one file that it was made from."""
    is_own = len(files) == 1 and os.path.realpath(files[0] or "") == os.path.realpath(path)
    if os.path.lexists(path) and not is_own:
        raise InputError(f"{path} already exists; give --save a new name")
    save_programme(path, joined(sources, path.parent), read_scenario(path) if is_own else None)
    tell(f"Saved {path}. llmplan report {path} writes this request again.")


def run_report(arguments: Namespace) -> None:
    if arguments.save and arguments.stage:
        raise InputError("--save keeps whole files, so leave out --stage")
    flags, files = dict(arguments.flags), arguments.files or [None]
    if arguments.unit:
        flags["report_unit"] = KEYS["report_unit"].kind.parse(arguments.unit, "--unit")
    inputs = Inputs(flags, only_stage(arguments))
    sources = [(inputs.title(file), inputs.source(file)) for file in files]
    if inputs.stage is None:
        with _telling("Planning"):
            items, calendars = request_items(sources)
    else:
        items, calendars = [item for file in files for item in _named_plans(inputs, file, Searches())], []
    request = request_for(items, unit=inputs.flagged.report_unit, contingency=inputs.flagged.contingency)
    if arguments.save:
        _save_request(Path(arguments.save), files, sources)
    form = arguments.format or "markdown"
    show(form, lambda: report_records(request, calendars), lambda: report_view(request, calendars))

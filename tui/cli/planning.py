"""The commands that answer a question about scenarios."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.sweep import read_sweep
from llmplan.engine.jobs.job import Job
from llmplan.engine.money import allocation
from llmplan.engine.money.cost import rank_gpus
from llmplan.engine.money.solve import solve
from llmplan.engine.planning import Plan, plan_job, rank_layouts, scaling
from llmplan.engine.progress import watching
from llmplan.engine.rules import chinchilla_table, per_gpu_table
from llmplan.engine.search.counts import fewest_on
from llmplan.tui.cli.inputs import Inputs, title_of
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.views import records, speed, tables
from llmplan.tui.views.blocks import Block, notes
from llmplan.tui.views.money.compare import compare_view, sweep_view
from llmplan.tui.views.money.cost import cost_view, offers_view
from llmplan.tui.views.money.report import report_records, report_view
from llmplan.tui.views.money.scaling import scaling_laws_view, scaling_record
from llmplan.tui.views.money.solve import solve_view
from llmplan.tui.views.peak import peak_record, peak_view
from llmplan.tui.views.plan import plan_view

if TYPE_CHECKING:
    from llmplan.catalogs.trainers import Imported


def only_file(arguments: Namespace) -> str | None:
    return next(iter(arguments.files), None)


def only_job(arguments: Namespace) -> Job:
    return Inputs(arguments.flags).job(only_file(arguments))


def _config_changes(imported: "Imported", planned: Plan) -> tuple[str, ...]:
    from llmplan.catalogs.trainers import changes

    return changes(imported, planned)


def _config_view(imported: "Imported", planned: Plan) -> list[Block]:
    from llmplan.tui.views.imported import changes_view, reading_view

    return reading_view(imported, planned.job) + changes_view(imported, _config_changes(imported, planned))


def run_plan(arguments: Namespace) -> int:
    """With several files, a bad one is reported in its place and the rest are still planned."""
    is_table = arguments.format in ("json", "csv")
    inputs = Inputs(arguments.flags, data=getattr(arguments, "data", None), explains_configs=is_table)
    files, failures = arguments.files or [None], []

    def outcomes() -> Iterator[tuple[str | None, Plan | InputError]]:
        for file in files:
            try:
                yield file, plan_job(inputs.job(file))
            except InputError as error:
                if len(files) == 1:
                    raise
                failures.append(file)
                tell(f"llmplan: {error}")
                yield file, error

    def plan_records() -> Iterator[records.Record]:
        for file, outcome in outcomes():
            record = {**({} if file is None else {"file": file}), **records.outcome_record(outcome)}
            if isinstance(outcome, Plan) and (imported := inputs.imported(file)):
                record["config_changes"] = _config_changes(imported, outcome)
            yield record

    def plan_blocks() -> Iterator[Block]:
        for file, outcome in outcomes():
            if isinstance(outcome, Plan):
                yield from plan_view(outcome, title_of(outcome.job, file))
                if imported := inputs.imported(file):
                    yield from _config_view(imported, outcome)

    show(arguments.format, plan_records, plan_blocks)
    return 2 if failures else 0


def run_gpus(arguments: Namespace) -> None:
    job = only_job(arguments)
    rows = per_gpu_table(job, everything=arguments.all)
    fewest = {row.gpu.id: fewest_on(job, row.gpu.id) for row in rows}
    show(
        arguments.format,
        lambda: (records.gpu_record(row, fewest[row.gpu.id]) for row in rows),
        lambda: tables.per_gpu_view(job, fewest, rows) + (tables.gpu_catalog_view(rows) if arguments.all else []),
    )


def run_chinchilla(arguments: Namespace) -> None:
    job = only_job(arguments)
    show(
        arguments.format,
        lambda: map(records.chinchilla_record, chinchilla_table(job)),
        lambda: tables.chinchilla_view(job),
    )


def run_flops(arguments: Namespace) -> None:
    job = only_job(arguments)
    show(arguments.format, lambda: [peak_record(job)], lambda: peak_view(job))


def run_scaling(arguments: Namespace) -> None:
    job = only_job(arguments)
    show(arguments.format, lambda: [scaling_record(job)], lambda: scaling_laws_view(job))


def run_layouts(arguments: Namespace) -> None:
    top = kinds.count(1, 10**6).parse(arguments.top, "--top")
    planned = plan_job(only_job(arguments))
    layouts = rank_layouts(planned, top)
    if arguments.format in ("json", "csv") and not layouts.fastest:
        tell(planned.warnings[0])

    def blocks() -> Iterator[Block]:
        yield from speed.layouts_view(planned, layouts)
        if planned.prediction:
            yield from speed.step_view(planned.job, planned.prediction)
            yield from speed.scaling_view(scaling(planned))
            yield from notes(planned.warnings)

    show(
        arguments.format,
        lambda: (records.layout_record(each, planned.min_gpus) for each in layouts.fastest),
        blocks,
    )


def run_cost(arguments: Namespace) -> None:
    planned = plan_job(only_job(arguments))
    show(
        arguments.format,
        lambda: [records.cost_record(planned)],
        lambda: (
            cost_view(planned)
            + offers_view(planned, rank_gpus(planned, everything=arguments.all))
            + notes(planned.warnings)
        ),
    )


def run_solve(arguments: Namespace) -> None:
    with status_line() as update, watching(lambda news: update(news and f"Solving for the {news}")):
        solution = solve(only_job(arguments), everything=arguments.all)
    show(arguments.format, lambda: [records.solve_record(solution)], lambda: solve_view(solution))


def run_sweep(arguments: Namespace) -> None:
    if len(arguments.vary) > 1:
        raise InputError("a sweep varies one key; give --vary once")
    inputs, sweep = Inputs(arguments.flags), read_sweep(arguments.vary[0])
    outcomes: list[Plan | InputError] = []
    for value in sweep.values:
        try:
            outcomes.append(plan_job(inputs.job(only_file(arguments), **{sweep.key: value})))
        except InputError as error:
            outcomes.append(error)
    if isinstance(first := outcomes[0], InputError) and not any(isinstance(outcome, Plan) for outcome in outcomes):
        raise first

    def sweep_records() -> Iterator[records.Record]:
        for value, outcome in zip(sweep.values, outcomes, strict=True):
            shown = value if isinstance(value, int | float | str) else KEYS[sweep.key].kind.write(value)
            yield {"key": sweep.key, "value": shown, **records.outcome_record(outcome)}

    show(arguments.format, sweep_records, lambda: sweep_view(sweep, outcomes))


def _named_plans(arguments: Namespace) -> list[tuple[str, Plan]]:
    inputs = Inputs(arguments.flags)
    jobs = [(file, inputs.job(file)) for file in arguments.files or [None]]
    return [(title_of(job, file), plan_job(job)) for file, job in jobs]


def run_compare(arguments: Namespace) -> None:
    if len(arguments.files) < 2:
        raise InputError("compare needs two or more scenario files")
    named = _named_plans(arguments)
    pairs = list(zip(arguments.files, named, strict=True))
    show(
        arguments.format,
        lambda: ({"file": file, "name": name} | records.plan_record(planned) for file, (name, planned) in pairs),
        lambda: compare_view(named),
    )


def run_report(arguments: Namespace) -> None:
    unit = arguments.unit and kinds.choice(*allocation.UNITS).parse(arguments.unit, "--unit")
    contingency = allocation.USUAL_CONTINGENCY
    if arguments.contingency is not None:
        contingency = kinds.share(0, 10).parse(arguments.contingency, "--contingency")
    request = allocation.request_for(_named_plans(arguments), unit=unit, contingency=contingency)
    show(arguments.format or "markdown", lambda: report_records(request), lambda: report_view(request))

"""The commands that answer a question about scenarios."""

from argparse import Namespace
from collections.abc import Iterator

from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.sweep import read_sweep
from llmplan.engine.jobs.job import Job
from llmplan.engine.money.cost import rank_gpus
from llmplan.engine.money.losses import comparable_losses
from llmplan.engine.planning import Plan, plan_job, rank_layouts, scaling
from llmplan.engine.questions.beside_the_rule import predicted_gpu_s, predicted_pretraining_s
from llmplan.engine.rules import chinchilla_table, per_gpu_table
from llmplan.engine.search.counts import fewest_on
from llmplan.tui.cli.arguments import only_file, only_stage
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.output import RECORD_FORMS, show, tell
from llmplan.tui.render.documents import Record
from llmplan.tui.views import records, speed, tables
from llmplan.tui.views.blocks import Block, notes
from llmplan.tui.views.money.compare import sweep_view
from llmplan.tui.views.money.cost import cost_view, offers_view
from llmplan.tui.views.money.scaling import scaling_laws_view, scaling_record
from llmplan.tui.views.peak import peak_record, peak_view


def only_job(arguments: Namespace) -> Job:
    return Inputs(arguments.flags, only_stage(arguments)).job(only_file(arguments))


def run_gpus(arguments: Namespace) -> None:
    job = only_job(arguments)
    rows = per_gpu_table(job, everything=arguments.all)
    fewest = {row.gpu.id: fewest_on(job, row.gpu.id) for row in rows}

    def blocks() -> list[Block]:
        predicted = {row.gpu.id: predicted_gpu_s(job, row.gpu.id) for row in rows}
        return [
            *tables.per_gpu_view(job, fewest, rows, predicted),
            *(tables.gpu_catalog_view(rows) if arguments.all else ()),
        ]

    show(arguments.format, lambda: (records.gpu_record(row, fewest[row.gpu.id]) for row in rows), blocks)


def run_chinchilla(arguments: Namespace) -> None:
    job = only_job(arguments)
    show(
        arguments.format,
        lambda: map(records.chinchilla_record, chinchilla_table(job)),
        lambda: tables.chinchilla_view(
            job, {row.model.id: predicted_pretraining_s(job, row) for row in chinchilla_table(job)}
        ),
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
    layouts = rank_layouts(planned, top, distinct=arguments.format not in RECORD_FORMS)
    if arguments.format in RECORD_FORMS and not layouts.fastest:
        tell(str(planned.no_layout))

    def blocks() -> Iterator[Block]:
        yield from speed.layouts_view(planned, layouts)
        if planned.prediction:
            yield from speed.step_view(planned.job, planned.prediction)
            yield from speed.scaling_view(scaling(planned))
            yield from notes(planned.warnings)

    def rows() -> Iterator[Record]:
        for each in speed.with_chosen(planned, layouts.fastest):
            yield {**records.layout_record(each, planned.min_gpus), "chosen": speed.is_chosen(planned, each)}

    show(arguments.format, rows, blocks)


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


def run_sweep(arguments: Namespace) -> None:
    if len(arguments.vary) > 1:
        raise InputError("a sweep varies one key; give --vary once")
    inputs, sweep = Inputs(arguments.flags, only_stage(arguments)), read_sweep(arguments.vary[0])
    outcomes: list[Plan | InputError] = []
    for value in sweep.values:
        try:
            outcomes.append(plan_job(inputs.job(only_file(arguments), **{sweep.key: value})))
        except InputError as error:
            outcomes.append(error)
    if isinstance(first := outcomes[0], InputError) and not any(isinstance(outcome, Plan) for outcome in outcomes):
        raise first

    def sweep_records() -> Iterator[Record]:
        for value, outcome, loss in zip(sweep.values, outcomes, comparable_losses(outcomes), strict=True):
            shown = value if isinstance(value, int | float | str) else KEYS[sweep.key].kind.write(value)
            yield {"key": sweep.key, "value": shown, **records.loss_record(loss), **records.outcome_record(outcome)}

    show(arguments.format, sweep_records, lambda: sweep_view(sweep, outcomes))

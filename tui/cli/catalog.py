"""The commands that take no scenario."""

import argparse
import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from llmplan.catalogs import load_catalog, with_model_of
from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.data.calibration import held_out_errors
from llmplan.catalogs.data.runs import BENCHMARKS, SHIPPED_TABLES, RunTable, read_table, shipped_runs
from llmplan.catalogs.data.site_runs import with_site_runs
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.runs import Run
from llmplan.engine.questions.site_runs import leave_one_out
from llmplan.engine.questions.validation import Trial, by_source, figures, try_run
from llmplan.tui.cli.arguments import APP, COMMANDS, fill
from llmplan.tui.cli.output import show, tell, write
from llmplan.tui.views import records
from llmplan.tui.views.fields import choices_of
from llmplan.tui.views.listings import models_view
from llmplan.tui.views.site_runs import left_out_record, left_out_view
from llmplan.tui.views.validation import objectives_view, tables_view, validation_view

_OTHER_TABLES = [name for name in SHIPPED_TABLES if name != BENCHMARKS]


def run_models(arguments: Namespace) -> None:
    models = load_catalog().models.values()
    show(arguments.format, lambda: map(records.model_record, models), lambda: models_view(models))


def _trials(runs: Iterable[Run], catalog: Catalog, path: Path | None) -> Iterator[Trial]:
    """A run that can't be planned is reported, and the rest are still scored."""
    for run in runs:
        try:
            own_catalog = with_model_of(run.scenario, catalog, path.parent if path else Path())
            yield try_run(run, resolve(run.scenario, own_catalog))
        except InputError as error:
            tell(f"llmplan: {path}: {run.id}: {error}")


def run_validate(arguments: Namespace) -> int:
    path = None if arguments.runs is None else Path(arguments.runs)
    runs, notes = read_table(path) if path else RunTable(shipped_runs(), [])
    # The site's runs must not correct the predictions that are being scored; they are scored apart.
    site_catalog = load_catalog()
    catalog = site_catalog.for_measured_runs() if path else builtin_catalog()
    site = (with_site_runs(catalog, [path]) if path else site_catalog).site_runs
    left_out = leave_one_out(site)
    for note in [f"{path}: {note}" for note in notes] if path else site.skipped(site.runs):
        tell(f"llmplan: {note}")
    trials = list(_trials(runs, catalog, path))
    # The totals are of the benchmarks alone. The other shipped tables are scored each by itself.
    tables = {} if path else {name: list(_trials(shipped_runs(name), catalog, path)) for name in _OTHER_TABLES}
    others = list(chain.from_iterable(tables.values()))
    post_training = [trial for trial in (*trials, *others) if not trial.run.scenario.objective_kind.is_plain]
    errors = {} if path else held_out_errors()
    overall, of_source = errors.get("held_out", {}).get("all", {}), errors.get("speed_by_source", {})

    def source_records() -> Iterator[records.Record]:
        for source, group in by_source([*trials, *others]).items():
            yield {
                "source": source,
                "runs": len(group),
                **figures(group),
                "held_out_median": of_source.get(source),
            }
        yield {
            "source": "all",
            "runs": len(trials),
            **figures(trials),
            "held_out_median": overall.get("speed_median"),
            **left_out_record(left_out),
        }

    if trials:
        show(
            arguments.format,
            source_records,
            lambda: [
                *validation_view(trials, errors),
                *tables_view({BENCHMARKS: trials} | tables, errors),
                *objectives_view(post_training, errors),
                *left_out_view(left_out),
            ],
        )
    return 0 if len(trials) == len(runs) else 2


def run_completion(arguments: Namespace) -> None:
    import shtab

    parser = argparse.ArgumentParser(prog="llmplan")
    fill(parser, APP._replace(files=None))
    commands, catalog = parser.add_subparsers(), load_catalog()
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.about)
        fill(subparser, command)
        for action in subparser._actions:
            if action.dest in ("files", "log", "runs", "data", "tokenizer"):
                action.complete = shtab.FILE  # type: ignore[attr-defined]
            elif action.dest in KEYS and action.nargs != 0:
                names = choices_of(action.dest, catalog)
                # A site's catalog can hold any text, and this is a script.
                action.choices = [name for name in names if re.fullmatch(r"[\w.-]+", name)] or None
    write(shtab.complete(parser, arguments.shell))

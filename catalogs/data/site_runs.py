"""The site's and the user's own measured runs, from the CSV files among their catalogs."""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from llmplan.catalogs.data.runs import read_table
from llmplan.catalogs.readers.huggingface.outside import with_model_of
from llmplan.catalogs.text import data_text
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.site_runs import SitePriors, SiteRun, SiteRuns, TwinFit
from llmplan.engine.jobs.job import resolve
from llmplan.engine.questions.site_runs import site_run

MAX_SITE_RUNS = 500  # of one file, as each is read at every start


def site_priors() -> SitePriors:
    return SitePriors(**tomllib.loads(data_text("site_fit.toml"))["priors"])


def _runs_in(path: Path, catalog: Catalog) -> Iterator[SiteRun | str]:
    """Runs, and notes on what was skipped. Nothing here stops a plan."""
    try:
        table = read_table(path, skips_bad_rows=True)
    except InputError as error:
        yield f"{error}; the file is skipped"
        return
    yield from (f"{path}: {note}" for note in table.notes if "skipped," in note)
    if len(table.runs) > MAX_SITE_RUNS:
        yield f"{path}: skipped all but its last {MAX_SITE_RUNS} runs, which is the limit"
    for run in table.runs[-MAX_SITE_RUNS:]:
        if run.outcome != "oom" and (run.is_timed or run.memory_gib):
            try:
                yield site_run(
                    run,
                    resolve(run.scenario, with_model_of(run.scenario, catalog, path.parent, fetches=False)),
                    str(path),
                )
            except InputError as error:
                yield f"{path}: {run.id}: skipped, {error}"


def with_site_runs(catalog: Catalog, paths: Iterable[Path]) -> Catalog:
    """With these files' runs in place of any that it had."""
    plain = catalog.for_measured_runs()
    found = [each for path in dict.fromkeys(path.resolve() for path in paths) for each in _runs_in(path, plain)]
    runs = [each for each in found if isinstance(each, SiteRun)]
    notes = [each for each in found if isinstance(each, str)]
    twin_fit = TwinFit(**tomllib.loads(data_text("twin_fit.toml")))
    return replace(catalog, site_runs=SiteRuns(runs, site_priors(), notes, twin_fit))

"""The data command: a data set's lengths, and what they mean for the run."""

import os
from argparse import Namespace
from pathlib import Path

from llmplan.catalogs.datasets.measuring import UnknownShapeError, measure_data
from llmplan.catalogs.datasets.tokens import counter_for
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.data_set import DataSet
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.output import show, status_line, tell
from llmplan.tui.files.scenarios import read_scenario, save_scenario, with_model_moved
from llmplan.tui.render.spans import progress_bar
from llmplan.tui.views.blocks import Heading
from llmplan.tui.views.data_set import data_record, data_view, data_warnings
from llmplan.tui.views.fields import changes_text


def _measured(arguments: Namespace, job: Job, folder: Path) -> DataSet:
    counter = counter_for(job.scenario.model, folder, arguments.tokenizer and Path(arguments.tokenizer))
    with status_line() as update:
        try:
            return measure_data(
                Path(arguments.data),
                counter,
                columns=arguments.column or (),
                everything=arguments.all,
                on_progress=lambda done: update(progress_bar(round(100 * done), 100)),
            )
        except UnknownShapeError as error:
            raise InputError(f"{error}; name those that hold the text with --column") from None


def _save(path: Path, data: DataSet, planned: Scenario, folder: Path) -> None:
    """A file that exists gets only what was measured. A new one gets the whole scenario."""
    old = read_scenario(path) if os.path.lexists(path) else None
    scenario = old.scenario if old else with_model_moved(planned, folder, path.parent)
    keys = data.keys_for(scenario)
    save_scenario(path, scenario.changed(**keys), old)
    tell(f"Saved {changes_text(keys)} in {path}.")


def run_data(arguments: Namespace) -> None:
    inputs, save = Inputs(arguments.flags), arguments.save
    file = next(iter(arguments.files), save if save and os.path.lexists(save) else None)
    job, folder = inputs.job(file), inputs.model_folder(file)
    data = _measured(arguments, job, folder)
    show(
        arguments.format,
        lambda: [data_record(data, job.data.seq_len)],
        lambda: [Heading(arguments.data), *data_view(data, job)],
    )
    if arguments.format in ("json", "csv"):
        for warning in data_warnings(data):
            tell(f"Note: {warning}")
    if save:
        _save(Path(save), data, job.scenario, folder)
    elif not arguments.format:
        tell(f"Add --save SCENARIO to keep {changes_text(data.keys_for(job.scenario))}.")

"""The data command: a data set's lengths, and what they mean for the run."""

import os
from argparse import Namespace
from pathlib import Path

from llmplan.catalogs.readers.datasets.measuring import UnknownShapeError
from llmplan.catalogs.readers.datasets.tokens import counter_of
from llmplan.catalogs.scenarios.files import moved_model_path, read_scenario, with_model_moved
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.questions.data_set import DataSet
from llmplan.tui.cli.arguments import only_stage
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.measuring import measured
from llmplan.tui.cli.output import RECORD_FORMS, show, tell
from llmplan.tui.files.atomic import locked
from llmplan.tui.files.scenarios import save_programme
from llmplan.tui.views.blocks import Heading
from llmplan.tui.views.data_set import data_record, data_view, data_warnings
from llmplan.tui.views.fields import changes_text


def _save(path: Path, data: DataSet, source: str, planned: Scenario, inputs: Inputs, file: str | None) -> None:
    """A file that exists gets only what was measured. A new one gets the whole scenario."""
    old = read_scenario(path) if os.path.lexists(path) else None
    programme = old.programme if old else Programme(with_model_moved(planned, inputs.model_folder(file), path.parent))
    index = inputs.index(str(path)) if programme.stages else None
    keys = data.keys_for(programme.scenario(index), inputs.max_examples(file))
    keys["dataset"] = moved_model_path(source, Path(), path.parent)
    save_programme(path, programme.changed(index, keys), old)
    tell(f"Saved {changes_text(keys)} in {path}.")


def run_data(arguments: Namespace) -> None:
    inputs, save = Inputs(arguments.flags, only_stage(arguments)), arguments.save
    file = next(iter(arguments.files), save if save and os.path.lexists(save) else None)
    job = inputs.unmeasured_job(file)
    tokenizer = Path(arguments.tokenizer) if arguments.tokenizer else None
    counter = counter_of(job, inputs.model_folder(file), tokenizer)
    roles, columns = inputs.column_roles(file), arguments.column or ()
    try:
        data = measured([Path(arguments.data)], counter, roles, columns=columns, everything=arguments.all)
    except UnknownShapeError as error:
        raise InputError(f"{error}; name those that hold the text with --column") from None
    keys = data.keys_for(job.scenario, inputs.max_examples(file))
    show(
        arguments.format,
        lambda: [data_record(data, job.data.seq_len)],
        lambda: [Heading(arguments.data), *data_view(data, job.changed(**keys))],
    )
    if arguments.format in RECORD_FORMS:
        for warning in data_warnings(data):
            tell(f"Note: {warning}")
    if save:
        with locked(Path(save)):
            _save(Path(save), data, arguments.data, job.scenario, inputs, file)
    elif keys and not arguments.format:
        tell(f"Add --save SCENARIO to keep {changes_text(keys)}.")

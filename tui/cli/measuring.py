"""Measuring data files from the shell, with a progress bar."""

from collections.abc import Sequence
from pathlib import Path

from llmplan.catalogs.datasets.measuring import measure_files
from llmplan.catalogs.datasets.tokens import TokenCounter, counter_for
from llmplan.engine.formatting import listed
from llmplan.engine.jobs.job import Job
from llmplan.engine.questions.data_set import DataSet, Size
from llmplan.tui.cli.output import status_line, tell
from llmplan.tui.render.spans import share_bar
from llmplan.tui.views.data_set import data_warnings
from llmplan.tui.views.fields import changes_text


def measured(
    paths: Sequence[Path], counter: TokenCounter, *, columns: Sequence[str] = (), everything: bool = False
) -> DataSet:
    with status_line() as update:
        return measure_files(
            paths,
            counter,
            columns=columns,
            everything=everything,
            on_progress=lambda done: update(share_bar(done)),
        )


def measured_keys(
    paths: Sequence[Path], job: Job, folder: Path, most_examples: int | None, others: Sequence[Size]
) -> dict[str, object]:
    """For a command that is about something else, so what was found goes to stderr."""
    data = measured(paths, counter_for(job.scenario.model, folder))
    keys = data.keys_for(job.scenario, most_examples, others)
    for note in (
        f"Measured {listed(paths, 'and')}: {changes_text(keys) or 'nothing that this run uses'}.",
        *data_warnings(data),
    ):
        tell(f"Note: {note}")
    return keys

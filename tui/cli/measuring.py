"""Measuring data files from the shell, with a progress bar."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from llmplan.catalogs.readers.datasets.measuring import measure_files
from llmplan.catalogs.readers.datasets.tokens import TokenCounter
from llmplan.engine.questions.data_set import DataSet
from llmplan.tui.cli.output import status_line
from llmplan.tui.render.spans import share_bar


def measured(
    paths: Sequence[Path],
    counter: TokenCounter,
    roles: Mapping[str, str],
    *,
    columns: Sequence[str] = (),
    everything: bool = False,
) -> DataSet:
    with status_line() as update:
        return measure_files(
            paths,
            counter,
            columns=columns,
            roles=roles,
            everything=everything,
            on_progress=lambda done: update(share_bar(done)),
        )

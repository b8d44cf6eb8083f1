"""Measuring a data file, in the background, and putting what was found into the scenario."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from llmplan.catalogs.scenarios.files import DATA_KEYS, less_flagged, moved_model_path
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.progress import heartbeat
from llmplan.tui.app.background import in_background
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Dialog, Option, Picker, Prompt, Viewer
from llmplan.tui.files.paths import nearby, user_path
from llmplan.tui.render.spans import share_bar
from llmplan.tui.views.fields import changes_text

if TYPE_CHECKING:
    from llmplan.engine.questions.data_set import DataSet

Changes = dict[str, object]

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".gz")


def _names(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths)


class Measuring(Group):
    def _apply(self, keys: Changes) -> None:
        self.document.show(self.document.stage)  # the data is one stage's, even from among the shared keys
        self.app.editing.apply(keys)
        self.app.tell(f"Applied {changes_text(keys)}. ^Z undoes it.")

    def _measured(self, paths: Sequence[Path], columns: tuple[str, ...], job: Job) -> tuple["DataSet", Changes]:
        """Runs in a thread. With the keys that the data sets."""
        from llmplan.catalogs.readers.datasets.measuring import measure_files
        from llmplan.catalogs.readers.datasets.tokens import counter_of

        imported, counter = self.document.imported, counter_of(job, self.document.folder)
        roles = imported.columns if imported else {}
        data = measure_files(
            paths, counter, columns=columns, roles=roles, on_progress=lambda done: heartbeat(share_bar(done))
        )
        if imported is None:
            return data, data.keys_for(job.scenario)
        others = imported.published_sizes if tuple(paths) == imported.data_files else ()
        return data, data.keys_for(job.scenario, imported.max_examples, others)

    def _findings(self, paths: Sequence[Path], columns: tuple[str, ...], job: Job) -> Dialog:
        """Runs in a thread."""
        from llmplan.catalogs.readers.datasets.measuring import UnknownShapeError
        from llmplan.tui.views.data_set import data_view

        try:
            data, keys = self._measured(paths, columns, job)
            blocks = data_view(data, job.changed(**keys))
        except UnknownShapeError as error:
            about = f"{error}. Type those that hold the text, with commas between them."
            return Prompt("Which columns?", about, lambda text: self._measure(paths, tuple(text.split(","))))
        imported = self.document.imported
        is_whole = len(paths) == 1 and not columns and not (imported and tuple(paths) == imported.data_files)
        named = {"dataset": moved_model_path(str(paths[0]), Path(), self.document.folder)} if is_whole else {}
        use = partial(self._apply, keys | named)
        return Viewer(_names(paths), blocks, {"enter": ("use these lengths", use)} if keys else None)

    def _measure(self, paths: Sequence[Path], columns: tuple[str, ...] = ()) -> None:
        work = partial(self._findings, paths, columns, self.job)
        in_background(self.app, f"Measuring {_names(paths)}", work, partial(setattr, self.app, "dialog"))

    def do_open_config(self) -> None:
        """As in the shell, the data that a config names is measured before any answer is given for it."""
        document = self.document
        paths = document.imported.data_files if document.imported else ()
        if document.problem:
            self.app.run_command("show_config")
        if not paths or document.problem or document.job.scenario.has("dataset", *DATA_KEYS):
            return
        job, flagged = document.job, dict(document.sheets.shared.items() - document.opened.shared.items())

        def work() -> tuple[Changes, str]:
            from llmplan.tui.views.data_set import data_warnings

            try:
                data, keys = self._measured(paths, (), job)
            except InputError as error:
                return {}, f"The data was not measured. {error}"
            keys = less_flagged(keys, flagged)
            return keys, " ".join([f"Measured {_names(paths)}: {changes_text(keys)}.", *data_warnings(data)])

        def show(outcome: tuple[Changes, str]) -> None:
            keys, remark = outcome
            self.document.fill_in(keys)
            self.app.form.load(self.document)
            self.app.tell(remark, "good" if keys else "warn")

        in_background(self.app, f"Measuring {_names(paths)}", work, show)

    def do_measure_data(self) -> None:
        imported, folders = self.document.imported, (self.document.folder, Path(), Path("data"))
        found = {os.path.realpath(path): path for folder in folders for path in nearby(folder, *_SUFFIXES)}
        options = []
        if imported and (named := imported.data_files):
            options.append(Option(_names(named), f"named in {imported.path.name}", partial(self._measure, named)))
            if len(named) == 1:
                found.pop(os.path.realpath(named[0]), None)
        options += [Option(str(path), "nearby", partial(self._measure, [path])) for path in found.values()]
        self.app.dialog = Picker(
            "Measure a data file: JSONL, JSON, CSV or Parquet",
            lambda: options,
            other=lambda text: [Option(text, "as a path", lambda: self._measure([user_path(text)]))],
            empty=lambda: "No data files here. Type a path.",
        )

"""Short trials of the job: writing them, and reading their logs."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from llmplan.engine.jobs.job import Job, resolve
from llmplan.tui.app.background import in_background
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Prompt, Viewer
from llmplan.tui.files.paths import user_path
from llmplan.tui.views.blocks import Block, bullets, say

if TYPE_CHECKING:
    from llmplan.tui.files.probes import TrialsRead

_THEN = "When they have run, read them from the Run tab (F9)."


def _with_cluster(job: Job) -> Job:
    """Runs in a thread."""
    from llmplan.catalogs.readers.cluster.discovery import with_cluster

    return job if job.catalog.partitions is not None else resolve(job.scenario, with_cluster(job.catalog))


class Trials(Group):
    _folder = "trials"

    def do_write_trials(self) -> None:
        from llmplan.catalogs.exports.probe import probing_of
        from llmplan.catalogs.exports.sources import Origin
        from llmplan.tui.files.probes import files_of
        from llmplan.tui.views.probe import probes_view

        job, origin = self.job, Origin(self.document.folder, self.document.imported)

        def work(name: str) -> tuple[dict[str, str], list[Block]]:
            probing = probing_of(_with_cluster(job), origin)
            about = [say(_THEN), *probes_view(probing.whole, probing.probes), *bullets(probing.notes)]
            return files_of(probing, user_path(name), origin.folder), about

        def accept(name: str) -> None:
            self._folder = name
            write = partial(self.write_folder, user_path(name), rename=self.do_write_trials)
            in_background(self.app, "Writing the trials", partial(work, name), lambda made: write(*made))

        self.app.dialog = Prompt("Write short trials", "A folder for them.", accept, self._folder, is_path=True)

    def _show(self, read: "TrialsRead") -> None:
        from llmplan.tui.views.probe import trials_read_view

        if read.table:
            self.document.catalog = replace(self.document.catalog, site_runs=read.after.job.catalog.site_runs)
            self.document.evaluate()
            self.app.answers.plan = None  # its layout was chosen without them
        self.app.dialog = Viewer("Trials", trials_read_view(read))

    def do_read_trials(self) -> None:
        from llmplan.tui.files.probes import read_trials

        job = self.job

        def accept(name: str) -> None:
            self._folder = name
            folder = user_path(name)
            in_background(self.app, "Reading the trials", lambda: read_trials(_with_cluster(job), folder), self._show)

        self.app.dialog = Prompt("Read the trials", "Their folder.", accept, self._folder, is_path=True)

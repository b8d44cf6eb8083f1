"""The base of each group of commands."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.errors import InputError
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job
from llmplan.tui.app.dialogs import Outcome, Viewer
from llmplan.tui.app.document import Document
from llmplan.tui.app.host import Host
from llmplan.tui.views.blocks import Block


class Group:
    def __init__(self, app: Host) -> None:
        self.app = app

    @property
    def document(self) -> Document:
        return self.app.document

    @property
    def checked_document(self) -> Document:
        if self.document.problem:
            raise InputError(f"put this right first: {self.document.problem}")
        return self.document

    @property
    def job(self) -> Job:
        """For commands that must not act on a stale answer."""
        return self.settled_job(self.checked_document)

    @property
    def source(self) -> ProgrammeSource:
        return self.settled_source(self.checked_document)

    def settled_source(self, document: Document) -> ProgrammeSource:
        job = self.settled_job(document)
        return document.source or ProgrammeSource(Programme(job.scenario), document.resolver)

    def settled_job(self, document: Document) -> Job:
        if self.app.tools.read_cluster_if_needed(document):
            raise InputError("Asking Slurm about the partition; try again in a moment.")
        if document is self.document and document.unmeasured_file:
            raise InputError("Measuring the data; try again in a moment.")
        return document.job

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.app.tell("Sent to the clipboard, if your terminal takes that over SSH.")

    def write_folder(self, folder: Path, files: Mapping[str, str], about: Sequence[Block], rename: Outcome) -> None:
        """It asks before it overwrites, and then says how to start what was written."""
        from llmplan.tui.files import folders
        from llmplan.tui.views.job_folder import written_view

        def write() -> None:
            file = self.document.imported or self.document.file
            folders.write_folder(folder, files, never=[file.path] if file else [])
            commands = folders.starting_commands(folder, files)
            blocks = [*written_view(folder, files, folders.places_to_fill(folder, files), commands), *about]
            copy = partial(self.copy, "\n".join(commands) + "\n")
            self.app.dialog = Viewer(
                str(folder), blocks, {"enter": ("", lambda: None), "c": ("copy the commands", copy)}
            )
            self.app.farewell = [f"To start what is in {folder}:", *(f"  {command}" for command in commands)]

        if taken := folders.in_the_way(folder, files):
            self.app.files.confirm_overwrite(f"{folder} already has {listed(taken[:5], 'and')}.", write, rename)
        else:
            write()

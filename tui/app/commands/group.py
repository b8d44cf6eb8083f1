"""The base of each group of commands."""

from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job
from llmplan.tui.app.document import Document
from llmplan.tui.app.host import Host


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
        return document.job

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.app.tell("Sent to the clipboard, if your terminal takes that over SSH.")

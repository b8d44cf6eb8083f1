"""The base of each group of commands."""

from typing import TYPE_CHECKING

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.tui.app.document import Document

if TYPE_CHECKING:
    from llmplan.tui.app.app import Planner


class Group:
    def __init__(self, app: "Planner") -> None:
        self.app = app

    @property
    def document(self) -> Document:
        return self.app.document

    @property
    def job(self) -> Job:
        """For commands that must not act on a stale answer."""
        if self.document.problem:
            raise InputError(f"put this right first: {self.document.problem}")
        return self.document.job

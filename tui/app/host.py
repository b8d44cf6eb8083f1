"""What groups of commands may ask of the app and of each other. The app imports them, and they import only this."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from llmplan.engine.jobs.job import Job
from llmplan.tui.app.answers import Answers
from llmplan.tui.app.dialogs import Dialog, Outcome
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import Tab
from llmplan.tui.app.pages import Extras
from llmplan.tui.app.widgets.form import Form
from llmplan.tui.app.widgets.page import Page


class Edits(Protocol):
    def apply(self, changes: Mapping[str, object]) -> None: ...


class HandlesFiles(Protocol):
    def keep_draft(self) -> bool: ...
    def confirm_overwrite(self, why: str, overwrite: Outcome, rename: Outcome) -> None: ...
    def pick_scenario(self, title: str, choose: Callable[[Path], object]) -> None: ...
    def named_job(self, path: Path) -> tuple[str, Job]: ...


class Navigates(Protocol):
    def open_tab(self, tab: Tab) -> None: ...


class ReadsCluster(Protocol):
    def read_cluster_if_needed(self, document: Document) -> str: ...


class Host(Protocol):
    document: Document
    answers: Answers
    extras: Extras
    tab: Tab
    dialog: Dialog | None
    is_in_results: bool
    form: Form
    page: Page

    @property
    def editing(self) -> Edits: ...
    @property
    def files(self) -> HandlesFiles: ...
    @property
    def navigation(self) -> Navigates: ...
    @property
    def tools(self) -> ReadsCluster: ...

    def run_command(self, name: str) -> None: ...
    def tell(self, text: str, style: str = "good") -> None: ...
    def from_thread(self, deliver: Callable[[], None]) -> None: ...
    def set_timer(self, delay: float, callback: Callable[[], object]) -> object: ...
    def copy_to_clipboard(self, text: str) -> None: ...
    def action_suspend_process(self) -> None: ...
    def exit(self) -> None: ...

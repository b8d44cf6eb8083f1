"""Saving, opening and quitting, without ever losing work silently."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from llmplan.catalogs.text import in_file
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Outcome, Picker, Prompt, Viewer
from llmplan.tui.app.document import Document
from llmplan.tui.app.pages import Extras
from llmplan.tui.files import state
from llmplan.tui.files.atomic import user_path
from llmplan.tui.files.scenarios import read_scenario
from llmplan.tui.views.blocks import say

if TYPE_CHECKING:
    from llmplan.tui.app.app import Planner

DRAFT_DELAY_S = 0.5
_MOST_FILES_LISTED = 5000


def nearby(folder: Path, *suffixes: str) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in islice(folder.iterdir(), _MOST_FILES_LISTED) if path.suffix.lower() in suffixes)
    return []


def _nothing() -> None:
    pass


class Files(Group):
    def __init__(self, app: "Planner") -> None:
        super().__init__(app)
        self._keeper = state.DraftKeeper()
        self._lock = RLock()  # signals and the hang-up watcher keep the draft too
        self._drafted: object = None
        self._is_draft_due = False
        self.is_discarded = False

    def note_edit(self) -> None:
        if self.document.texts is not self._drafted and not self._is_draft_due:
            self._is_draft_due = True
            self.app.set_timer(DRAFT_DELAY_S, self.keep_draft)

    def keep_draft(self) -> bool:
        """Whether there is unsaved work, and it is now on disk."""
        with self._lock:
            document = self.document
            self._is_draft_due, self._drafted = False, document.texts
            if self.is_discarded or not document.is_modified:
                self._keeper.clear()
                return False
            return self._keeper.keep(
                document.texts, document.file.path if document.file else None, document.file_digest
            )

    def _restore(self, draft: state.Draft) -> None:
        file = None
        with suppress(InputError):
            file = read_scenario(draft.file) if draft.file else None
        document = Document(self.document.catalog, file)
        if document.file and document.file_digest != draft.file_digest:
            document.is_behind_file = True
        document.replace(draft.texts)
        self._switch_to(document)
        if self.keep_draft() or not document.is_modified:
            state.discard(draft.location)
        self.app.tell("Recovered. It is not saved yet.")

    def offer_recovery(self) -> None:
        self.note_edit()
        if drafts := state.abandoned_drafts():
            draft = drafts[0]
            age = fmt.duration(max(1, time.time() - draft.modified))
            settings = ", ".join(f"{key} = {text[:40]}" for key, text in draft.texts.items())
            more = [say(f"{len(drafts) - 1} older: ^P, Recover unsaved work.", "dim")] * (len(drafts) > 1)
            restore = partial(self._after_asking, partial(self._restore, draft))
            self.app.dialog = Viewer(
                "Recover unsaved work?",
                [
                    say(f"{draft.file or 'An untitled scenario'} was left unsaved {age} ago:"),
                    say(settings, "bold"),
                    *more,
                ],
                {
                    "enter": ("recover", restore),
                    "y": ("", restore),
                    "r": ("", restore),
                    "d": ("discard", partial(state.discard, draft.location)),
                },
            )

    def do_recover(self) -> None:
        if not state.abandoned_drafts():
            raise InputError("There is no unsaved work to recover.")
        self.offer_recovery()

    def _switch_to(self, document: Document) -> None:
        self.app.document = document
        self.app.form.load(document)

    def _write(self, path: Path, then: Outcome) -> None:
        try:
            self.document.save(path)
        except InputError as error:
            raise InputError(f"Not saved: {error}") from None
        self.app.form.load(self.document)
        self.keep_draft()
        state.remember(path)
        self.app.tell(f"Saved {path}.")
        then()

    def confirm_overwrite(self, why: str, overwrite: Outcome, rename: Outcome) -> None:
        self.app.dialog = Viewer(
            "Overwrite?", [say(why)], {"y": ("overwrite", overwrite), "n": ("use another name", rename)}
        )

    def _save_to(self, path: Path, then: Outcome) -> None:
        file = self.document.file
        is_ours = file is not None and os.path.realpath(path) == os.path.realpath(file.path)
        has_changed = file is not None and is_ours and (file.changed_on_disk() or self.document.is_behind_file)
        if has_changed or (not is_ours and os.path.exists(path)):  # noqa: PTH110 (never raises)
            why = f"{path} has changed on disk since it was opened." if is_ours else f"{path} already exists."
            self.confirm_overwrite(why, partial(self._write, path, then), partial(self.do_save_as, then))
        else:
            self._write(path, then)

    def do_save(self, then: Outcome = _nothing) -> None:
        self._save_to(self.document.file.path, then) if self.document.file else self.do_save_as(then)

    def do_save_as(self, then: Outcome = _nothing) -> None:
        def accept(name: str) -> None:
            self._save_to(user_path(name if name.lower().endswith(".toml") else f"{name}.toml"), then)

        file = self.document.file  # saving needs no answer, so it doesn't wait for Slurm
        suggested = str(file.path) if file else f"{self.checked_document.job.model.id or 'scenario'}.toml"
        self.app.dialog = Prompt(
            "Save as", "A file name. Type over this one, or press End to change it.", accept, suggested
        )

    def _after_asking(self, then: Outcome, discard: Outcome | None = None, **more: tuple[str, Outcome]) -> None:
        if not self.document.is_modified:
            then()
            return
        save, drop = partial(self.do_save, then), discard or then
        actions: dict[str, tuple[str, Outcome]] = {
            "s": ("save", save),
            "y": ("", save),
            "ctrl+s": ("", save),
            "d": ("discard", drop),
            "n": ("", drop),
            **more,
        }
        self.app.dialog = Viewer("Unsaved changes", [say("This scenario has changes that are not saved.")], actions)

    def pick_scenario(self, title: str, choose: Callable[[Path], object]) -> None:
        here = {
            os.path.realpath(path): path for path in nearby(self.document.folder, ".toml") + nearby(Path(), ".toml")
        }
        recent = {os.path.realpath(path): path for path in state.recent_files()}
        options = [
            Option(
                str(here.get(real, path)),
                "recent" if real in recent else "nearby",
                partial(choose, here.get(real, path)),
            )
            for real, path in (recent | here).items()
            if path.name != "pyproject.toml"
        ]
        self.app.dialog = Picker(
            title,
            lambda: options,
            other=lambda text: [Option(text, "as a path", lambda: choose(user_path(text)))],
            empty=lambda: "No scenario files here. Type a path.",
        )

    def named_job(self, path: Path) -> tuple[str, Job]:
        document = Document(self.document.catalog, read_scenario(path))
        if document.problem:
            raise in_file(path, document.problem)
        return document.job.scenario.name or path.stem, self.settled_job(document)

    def _open(self, path: Path) -> None:
        def switch() -> None:  # read after any save, which may be to this very file
            self._switch_to(Document(self.document.catalog, read_scenario(path)))
            state.remember(path)

        read_scenario(path)
        self._after_asking(switch)

    def do_open(self) -> None:
        self.pick_scenario("Open a scenario", self._open)

    def do_new(self) -> None:
        def start() -> None:
            self._switch_to(Document(self.document.catalog))
            self.app.extras = Extras()

        self._after_asking(start)

    def do_quit(self) -> None:
        def discard() -> None:
            self.is_discarded = True
            self.app.exit()

        keep = {key: ("keep for next time" if key == "k" else "", self.app.exit) for key in ("k", "ctrl+q", "ctrl+c")}
        self._after_asking(self.app.exit, discard, **keep)

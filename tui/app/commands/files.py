"""Saving, opening and quitting, without ever losing work silently."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import RLock

from llmplan.catalogs.scenarios.files import ScenarioFile, read_scenario
from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.catalogs.text import in_file
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Outcome, Picker, Prompt, Viewer
from llmplan.tui.app.document import Document
from llmplan.tui.app.host import Host
from llmplan.tui.app.pages import Extras
from llmplan.tui.app.sheets import Sheets, merged, stage_versions
from llmplan.tui.files import state
from llmplan.tui.files.atomic import locked
from llmplan.tui.files.paths import examples, nearby, user_path
from llmplan.tui.files.scenarios import OPENABLE_SUFFIXES
from llmplan.tui.views.blocks import Block, Heading, say
from llmplan.tui.views.difference import difference_view

DRAFT_DELAY_S = 0.5


def _nothing() -> None:
    pass


def _differences(opened: Sheets, theirs: Sheets, mine: Sheets) -> list[Block]:
    shared = difference_view(opened=opened.shared, on_disk=theirs.shared, yours=mine.shared)
    if theirs.stages == mine.stages:
        return shared
    blocks = [Heading("The shared keys"), *shared[:1]] if theirs.shared != mine.shared else []
    for was, on_disk, here in stage_versions(opened, theirs, mine):
        name = (here or on_disk or {}).get("name", "A stage with no name")
        if on_disk is None or here is None:
            blocks.append(say(f"{name} is only {'here' if on_disk is None else 'on disk'}."))
        elif on_disk != here:
            blocks += [Heading(name), *difference_view(opened=was or {}, on_disk=on_disk, yours=here)[:1]]
    both = merged(opened, theirs, mine)
    names = ", ".join(map(both.name, range(len(both.stages)))) or "none"
    return [*blocks, say(f"Keeping both gives these stages: {names}. Where both changed a key, yours wins.", "dim")]


def _draft_view(draft: state.Draft) -> list[Block]:
    age = fmt.duration(max(1, time.time() - draft.modified))
    settings = ", ".join(f"{key} = {text[:40]}" for key, text in draft.texts.items())
    stages = fmt.counted(len(draft.stages), "stage") if draft.stages else ""
    return [
        say(f"{draft.file or 'An untitled scenario'} was left unsaved {age} ago:"),
        say("; ".join(filter(None, (settings, stages))), "bold"),
    ]


class Files(Group):
    def __init__(self, app: Host) -> None:
        super().__init__(app)
        self._keeper = state.DraftKeeper()
        self._lock = RLock()  # signals and the hang-up watcher keep the draft too
        self._drafted: object = None
        self._is_draft_due = False
        self.is_discarded = False

    def note_edit(self) -> None:
        if self.document.sheets is not self._drafted and not self._is_draft_due:
            self._is_draft_due = True
            self.app.set_timer(DRAFT_DELAY_S, self.keep_draft)

    def keep_draft(self) -> bool:
        """Whether there is unsaved work, and it is now on disk."""
        with self._lock:
            document = self.document
            self._is_draft_due, self._drafted = False, document.sheets
            if self.is_discarded or not document.is_modified:
                self._keeper.clear()
                return False
            path = document.file.path if document.file else None
            (shared, stages), opened = document.sheets, document.opened
            return self._keeper.keep(
                shared, path, document.file_digest, opened.shared, stages=stages, opened_stages=opened.stages
            )

    def _read(self, path: Path) -> ScenarioFile:
        file = read_scenario(path, self.document.catalog)
        return file._replace(is_template=True) if path in examples() else file

    def _restore(self, draft: state.Draft) -> None:
        file = ScenarioFile(draft.file, None, Scenario()) if draft.file else None  # it may never have been saved
        with suppress(InputError):
            file = self._read(draft.file) if draft.file else None
        document = Document(self.document.catalog, file)
        if file and file.content is not None and document.file_digest != draft.file_digest:
            document.is_behind_file, document.opened = True, Sheets(draft.opened, draft.opened_stages)
        document.replace(Sheets(draft.texts, draft.stages))
        self._switch_to(document)
        if self.keep_draft() or not document.is_modified:
            state.discard(draft.location)
        self.app.tell("Recovered. It is not saved yet.")

    def _is_of_this_start(self, draft: state.Draft) -> bool:
        """A draft of the open file; or any, where nothing was opened or set."""
        if (file := self.document.file) is None:
            return not self.document.texts or draft.file is None
        return draft.file is not None and os.path.realpath(draft.file) == os.path.realpath(file.path)

    def offer_recovery(self) -> None:
        """Someone who came to work on another file is not stopped."""
        self.note_edit()
        drafts = state.abandoned_drafts()
        if own := next(filter(self._is_of_this_start, drafts), None):
            self._offer(own, len(drafts) - 1)
        elif drafts:
            name = drafts[0].file.name if drafts[0].file else "An untitled scenario"
            self.app.tell(f"{name} has unsaved work: ^P, Recover unsaved work.", "warn")

    def _offer(self, newest: state.Draft, others: int) -> None:
        blocks = _draft_view(newest)
        if others:
            blocks.append(say(f"{others} more: ^P, Recover unsaved work.", "dim"))
        restore = partial(self._after_asking, partial(self._restore, newest))
        actions: dict[str, tuple[str, Outcome]] = {
            "enter": ("recover", restore),
            "y": ("", restore),
            "r": ("", restore),
            "d": ("discard", partial(state.discard, newest.location)),
        }
        self.app.dialog = Viewer("Recover unsaved work?", blocks, actions)

    def do_recover(self) -> None:
        if not (drafts := state.abandoned_drafts()):
            raise InputError("There is no unsaved work to recover.")
        self._offer(drafts[0], len(drafts) - 1)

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

    def _reconcile(self, path: Path, then: Outcome) -> None:
        """Saving over a file that has changed on disk."""
        document, why = self.document, f"{path.name} has changed on disk since it was opened."
        overwrite, rename = partial(self._write, path, then), partial(self.do_save_as, then)
        try:
            on_disk = read_scenario(path)
        except InputError as error:
            self.confirm_overwrite(f"{why} It can't be read now: {error}", overwrite, rename)
            return

        def keep_both() -> None:
            document.merge(on_disk)
            self.app.form.load(document)
            self._save_to(path, then)

        self.app.dialog = Viewer(
            "Keep both sides' changes?",
            [say(why), *_differences(document.opened, Sheets.of(on_disk.programme), document.settled_sheets)],
            {"b": ("keep both", keep_both), "y": ("overwrite", overwrite), "n": ("use another name", rename)},
        )

    def _save_to(self, path: Path, then: Outcome) -> None:
        file = self.document.file
        if file and not file.is_template and os.path.realpath(path) == os.path.realpath(file.path):
            with locked(path):
                if not (is_stale := file.changed_on_disk() or self.document.is_behind_file):
                    self._write(path, _nothing)
            if is_stale:
                self._reconcile(path, then)
            else:
                then()
        elif os.path.exists(path):  # noqa: PTH110 (never raises)
            overwrite, rename = partial(self._write, path, then), partial(self.do_save_as, then)
            self.confirm_overwrite(f"{path} already exists.", overwrite, rename)
        else:
            self._write(path, then)

    def do_save(self, then: Outcome = _nothing) -> None:
        file = self.document.file
        if file and not file.is_template:
            self._save_to(file.path, then)
        else:
            self.do_save_as(then)

    def _suggested_name(self) -> str:
        """Saving needs no answer, so it doesn't wait for Slurm."""
        if (file := self.document.file) is None:
            document = self.checked_document
            return "programme.toml" if document.sheets.stages else f"{document.job.model.id or 'scenario'}.toml"
        if file.imported and file.path.suffix == ".toml":
            return f"{file.path.stem}-plan.toml"
        return f"{file.path.stem}.toml" if file.is_template else str(file.path)

    def do_save_as(self, then: Outcome = _nothing) -> None:
        def accept(name: str) -> None:
            self._save_to(user_path(name if name.lower().endswith(".toml") else f"{name}.toml"), then)

        about = "A file name. Type over this one, or press End to change it."
        self.app.dialog = Prompt("Save as", about, accept, self._suggested_name(), is_path=True)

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
        folders = (self.document.folder, Path())
        here = {os.path.realpath(path): path for folder in folders for path in nearby(folder, *OPENABLE_SUFFIXES)}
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
        options += [Option(path.name, f"example: {about}", partial(choose, path)) for path, about in examples().items()]
        self.app.dialog = Picker(
            title,
            lambda: options,
            other=lambda text: [Option(text, "as a path", lambda: choose(user_path(text)))],
            empty=lambda: "Nothing matches. Type a path.",
        )

    def named_source(self, path: Path) -> tuple[str, ProgrammeSource]:
        document = Document(self.document.catalog, self._read(path))
        if document.problem:
            raise in_file(path, document.problem)
        return document.sheets.shared.get("name") or path.stem, self.settled_source(document)

    def _open(self, path: Path) -> None:
        def switch() -> None:  # read after any save, which may be to this very file
            self._switch_to(Document(self.document.catalog, self._read(path)))
            if path not in examples():
                state.remember(path)
            if self.document.imported:
                self.app.run_command("open_config")

        self._read(path)
        self._after_asking(switch)

    def do_open(self) -> None:
        self.pick_scenario("Open a scenario or a trainer's config", self._open)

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

"""Adding, removing, reordering and choosing stages."""

from collections.abc import Callable, Sequence
from functools import partial

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.inputs.schedule_kinds import STAGE_NAME
from llmplan.engine.inputs.stages import NOT_INHERITED, name_key
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import LIST_MOVES, Dialog, Drawn, Option, Outcome, Picker, Prompt, list_line
from llmplan.tui.app.sheets import Sheets, Texts
from llmplan.tui.render.spans import wrapped
from llmplan.tui.views.blocks import Span

_NAME_WIDTH = 24
_MOVES = LIST_MOVES | {"home": -999, "end": 999}
_NO_STAGES = "This is one run. Press a to add a stage after it: the model, the GPUs and the prices become shared keys."


def _settings(texts: Texts) -> str:
    return ", ".join(f"{key} {text[:30]}" for key, text in texts.items() if key not in NOT_INHERITED)


class StageList(Dialog):
    """The cursor is the document's own, so the answer and the total above follow it."""

    title = "Stages"
    hints = "Enter edit  a add  c copy  r rename  d remove  [ ] move  ^Z undo"

    def __init__(self, stages: "StageCommands") -> None:
        self._stages = stages

    def handle(self, key: str, typed: str) -> Outcome | None:
        stages, run = self._stages, self._stages.app.run_command
        asking = {"a": stages.do_add_stage, "c": stages.do_copy_stage, "r": stages.do_rename_stage, "/": stages.find}
        commands = {
            **dict.fromkeys(("d", "delete"), "remove_stage"),
            **dict.fromkeys(("[", "shift+up"), "move_stage_up"),
            **dict.fromkeys(("]", "shift+down"), "move_stage_down"),
            **{"ctrl+z": "undo", "ctrl+y": "redo", "ctrl+r": "redo"},
        }
        if key in ("enter", "f12"):
            return partial(setattr, stages.app, "is_in_results", False)
        if key == "ctrl+s":
            return partial(run, "save")
        if typed in asking:
            return asking[typed]
        if key in _MOVES:
            stages.step(_MOVES[key])
        elif name := commands.get(typed) or commands.get(key):
            run(name)
        return None

    def lines(self, width: int, most_height: int) -> Drawn:
        document = self._stages.document
        sheets = document.sheets
        if not sheets.stages:
            return wrapped([Span(_NO_STAGES)], width)
        here, count = self._stages.row, len(sheets.stages) + 1
        top = max(0, min(here - most_height // 2, count - most_height))
        lines: list[list[Span]] = []
        for row in range(top, min(count, top + most_height)):
            if row:
                label = Span(f"{row:>{len(str(count - 1))}} {sheets.name(row - 1)}")
                texts = sheets.stages[row - 1]
            else:
                label = Span("Shared keys", "bold")
                texts = sheets.shared
            lines.append(list_line(label, _NAME_WIDTH, _settings(texts), is_here=row == here))
        return lines


class StageCommands(Group):
    @property
    def row(self) -> int:
        """0 for the shared keys, and then the stages."""
        return 0 if self.document.edited is None else self.document.edited + 1

    @property
    def _index(self) -> int:
        if self.document.stage is None:
            raise InputError("There are no stages yet. F12, then a, adds one.")
        if self.document.edited is None:
            raise InputError("These are the shared keys; choose a stage first.")
        return self.document.edited

    def _show(self, row: int) -> None:
        document = self.document
        document.show(row - 1 if row > 0 else document.stage, edits_shared=row <= 0)
        self.app.form.load(document)
        self.app.reuse_stage_plan()

    def step(self, rows: int) -> None:
        self._show(self.row + rows)

    def _replace(self, sheets: Sheets, stage: int) -> None:
        self.document.replace(sheets, stage)
        self.app.form.load(self.document)

    def do_stages(self) -> None:
        self.app.dialog = StageList(self)

    def _step_or_offer_stages(self, rows: int) -> None:
        if self.document.sheets.stages:
            self.step(rows)
        else:
            self.do_stages()

    def do_next_stage(self) -> None:
        self._step_or_offer_stages(1)

    def do_previous_stage(self) -> None:
        self._step_or_offer_stages(-1)

    def do_edit_stage(self, index: str) -> None:
        self._show(int(index) + 1)
        self.app.is_in_results = False

    def find(self) -> None:
        sheets = self.document.sheets
        options: Sequence[Option] = [
            Option(sheets.name(index), _settings(texts), partial(self.do_edit_stage, str(index)))
            for index, texts in enumerate(sheets.stages)
        ]
        self.app.dialog = Picker("Go to a stage", lambda: options)

    def _ask_name(self, title: str, others: Sheets, suggested: str, accept: Callable[[str], None]) -> None:
        def check(name: str) -> None:
            if name_key(others.unused_name(STAGE_NAME.parse(name, "name"))) != name_key(name):
                raise InputError(f"there is a stage named {quoted(name)} already")
            accept(name)
            self.app.is_in_results = False

        self.app.dialog = Prompt(title, "Its name, by which other stages can wait for it.", check, suggested)

    def _add(self, title: str, wish: str, texts: Texts) -> None:
        sheets = self.document.sheets.staged()
        index = len(sheets.stages) if self.document.edited is None else self.document.edited + 1

        def accept(name: str) -> None:
            self._replace(sheets.inserted(index, texts | {"name": name}), index)
            self.app.tell(f"Added {name} as stage {index + 1}. What you type now is its own.")

        self._ask_name(title, sheets, sheets.unused_name(wish), accept)

    def do_add_stage(self) -> None:
        self._add("Add a stage", f"stage {len(self.document.sheets.staged().stages) + 1}", {})

    def do_copy_stage(self) -> None:
        sheets = self.document.sheets.staged()
        index = self._index if self.document.sheets.stages else 0
        self._add("Copy this stage", sheets.name(index), sheets.stages[index])

    def do_rename_stage(self) -> None:
        sheets, index = self.document.sheets, self._index
        others = sheets.changed(index, {"name": ""})
        self._ask_name(
            "Rename this stage",
            others,
            sheets.name(index),
            lambda name: self._replace(sheets.changed(index, {"name": name}), index),
        )

    def do_remove_stage(self) -> None:
        sheets, index = self.document.sheets, self._index
        self._replace(sheets.removed(index), index)
        self.app.tell(f"Removed {sheets.name(index)}. ^Z brings it back.")

    def _move(self, rows: int) -> None:
        sheets, index = self.document.sheets, self._index
        if not 0 <= index + rows < len(sheets.stages):
            raise InputError(f"{sheets.name(index)} is already the {'first' if rows < 0 else 'last'} stage.")
        self._replace(sheets.moved(index, index + rows), index + rows)

    def do_move_stage_up(self) -> None:
        self._move(-1)

    def do_move_stage_down(self) -> None:
        self._move(1)

    def do_share_key(self) -> None:
        """Moves the stage's own value to the shared keys, or gives the stage its own copy of a shared one."""
        document, index, key = self.document, self._index, self.app.form.cursor.key or ""
        sheets = document.sheets
        if key in NOT_INHERITED or not (document.is_own(key) or document.inherited(key)):
            raise InputError("Go to a field that is set, other than a name or notes.")
        if not document.is_own(key):
            self._replace(sheets.changed(index, {key: sheets.shared[key]}), index)
            self.app.tell(f"{key} is now this stage's own.")
            return
        shared = sheets.changed(None, {key: sheets.stages[index][key]})
        self._replace(shared.changed(index, {key: ""}), index)
        self.app.tell(f"{key} is now shared by every stage that doesn't set its own.")

"""The app: it routes each key, in order, and redraws what changed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from llmplan.catalogs import load_catalog
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.tui.app.answers import Answers, Computed
from llmplan.tui.app.commands.editing import Editing
from llmplan.tui.app.commands.exporting import Exporting
from llmplan.tui.app.commands.files import Files
from llmplan.tui.app.commands.importing import Importing
from llmplan.tui.app.commands.measuring import Measuring
from llmplan.tui.app.commands.navigation import Navigation
from llmplan.tui.app.commands.probing import Trials
from llmplan.tui.app.commands.stages import StageCommands
from llmplan.tui.app.commands.tools import Tools
from llmplan.tui.app.dialogs import Dialog
from llmplan.tui.app.document import Document
from llmplan.tui.app.internals import KeysInOrder
from llmplan.tui.app.keymap import COMMAND_OF_KEY, TABS
from llmplan.tui.app.lookups import Lookups
from llmplan.tui.app.pages import Extras, solves_for_model
from llmplan.tui.app.totals import Totals
from llmplan.tui.app.widgets import bars
from llmplan.tui.app.widgets.form import Form
from llmplan.tui.app.widgets.lines import Lines
from llmplan.tui.app.widgets.overlay import Overlay
from llmplan.tui.app.widgets.page import Page
from llmplan.tui.render.spans import wrapped
from llmplan.tui.views.blocks import Block, Span

# These agree with app.tcss. Below WIDE_COLUMNS the fields go above the results, not beside them.
WIDE_COLUMNS = 110
FORM_COLUMNS = 38
GRID_ROWS = 4
_ROOMY_ROWS = 30  # from this height, a blank line follows the headline
_MOST_STATUS_LINES = 3


class Planner(KeysInOrder, inherit_bindings=False):
    CSS_PATH = "app.tcss"
    TITLE = "llmplan"
    BINDINGS: ClassVar[list[BindingType]] = []
    ENABLE_COMMAND_PALETTE = False  # ours is a picker like the others, and works in 16 colours

    def __init__(self, document: Document | None = None, *, is_ascii: bool = False, logs: Sequence[Path] = ()) -> None:
        super().__init__(ansi_color=True)
        self.set_class(is_ascii, "ascii", update=False)
        self.document = document or Document(load_catalog())
        self.answers = Answers(self)
        self.extras = Extras()
        self.tab = TABS[0]
        self.totals = Totals(self)
        self._lookups = Lookups(self)
        self.dialog: Dialog | None = None
        self.is_in_results = False
        self.message = Span("")
        self.farewell: list[str] = []  # left in the scrollback at the end
        self.form, self.page, self._overlay = Form(), Page(), Overlay()
        self._top, self._bottom = Lines("top"), Lines("bottom")
        self.editing = Editing(self)
        self.files = Files(self)
        self.navigation = Navigation(self)
        self.tools = Tools(self)
        others = (Exporting(self), Importing(self), Measuring(self), StageCommands(self), Trials(self))
        self._groups = (self.editing, self.files, self.navigation, self.tools, *others)
        self._first_logs = logs
        self._is_redraw_due = False
        self._arranged = (0, 0, 0)

    def compose(self) -> ComposeResult:
        yield from (self._top, self._bottom, self.form, self.page, self._overlay)

    def on_mount(self) -> None:
        self.form.load(self.document)
        if self.document.imported:
            self.run_command("open_config")
        elif self.document.file and self.document.stage is None and solves_for_model(job := self.document.job):
            # The other tabs are of a model that the file never named.
            self.navigation.do_open_tab("Cost" if job.scenario.has("utilization", "purchase_usd_per_gpu") else "Solve")
        if self._first_logs:
            self.tools.track_logs(self._first_logs)
        self.files.offer_recovery()
        self._redraw()

    def on_resize(self) -> None:
        self.redraw_soon()

    def on_unmount(self) -> None:
        self.answers.stop()
        self.totals.stop()

    def on_computed(self, message: Computed) -> None:
        if not message.stale.is_set():
            message.deliver()
            self.redraw_soon()

    def handle_paste(self, text: str) -> None:
        """Terminals send a line break as a carriage return. Only notes may have several lines."""
        is_in_notes = self.dialog is None and self.form.cursor.key == "notes"
        self.handle_key("paste", ("\n" if is_in_notes else " ").join(text.splitlines()).strip())

    def run_command(self, name: str) -> None:
        """Any words after the name are the command's arguments."""
        if not self.document.problem:  # whatever the command does with a value, Esc must not drop it afterwards
            self.document.end_typing()
        method, *words = f"do_{name}".split()
        next(getattr(group, method) for group in self._groups if hasattr(group, method))(*words)

    def reuse_stage_plan(self) -> None:
        """The schedule has searched every stage already, so that switching between them waits for nothing."""
        schedule, stage = self.totals.schedule, self.document.stage
        is_known = schedule and self.totals.is_current and schedule.programme == self.document.programme
        if schedule and is_known and stage is not None:
            self.answers.plan = schedule.stages[stage].plan

    def _handle_in_dialog(self, dialog: Dialog, key: str, typed: str) -> None:
        dialog.error = dialog.remark = ""
        if (outcome := dialog.handle(key, typed)) is not None:
            self.dialog = None
            try:
                outcome()
            except InputError as error:
                self.dialog, dialog.error = dialog, str(error)
        elif key in ("escape", "ctrl+c"):
            self.dialog = None
        elif key == "ctrl+q":
            self.run_command("quit")

    def handle_key(self, key: str, typed: str) -> None:
        self.message = Span("")
        try:
            if self.dialog:
                self._handle_in_dialog(self.dialog, key, typed)
            elif key in COMMAND_OF_KEY:
                self.run_command(COMMAND_OF_KEY[key])
            elif not self.navigation.handle_key(key, typed):
                self.editing.handle_key(key, typed)
        except InputError as error:
            self.tell(str(error), "bad")
        self.files.note_edit()
        self.redraw_soon()

    def tell(self, text: str, style: str = "good") -> None:
        self.message = Span(text, style)

    def from_thread(self, deliver: Callable[[], None]) -> None:
        self.call_later(deliver)
        self.call_later(self.redraw_soon)

    def redraw_soon(self) -> None:
        """After the keys that are already waiting, so a held key builds no backlog."""
        if not self._is_redraw_due:
            self._is_redraw_due = True
            self.call_later(self._redraw)

    def _status(self) -> list[Span]:
        lookup = self._lookups.status()
        if self.message.text:
            return [self.message]
        if lookup:
            return [Span(lookup, "warn")]
        if self.answers.news:
            return [Span(f"{self.answers.news}… ", "warn"), Span("Esc stops it", "dim")]
        if self.is_in_results and not self.document.problem:
            return [Span(f"{self.tab.name}: ", "bold"), Span(self.tab.about, "dim")]
        status = bars.field_status(self.document, self.form.cursor)
        key = self.form.cursor.key
        if key and self.document.stage is not None and not self.document.problem:
            from llmplan.tui.app.widgets.stage_bars import with_whose

            return with_whose(status, self.document, key)
        return status

    def _stage_lines(self, width: int) -> list[list[Span]]:
        if self.document.stage is None:
            return []
        from llmplan.tui.app.widgets.stage_bars import edit_line, stage_line, total_line

        document, totals = self.document, self.totals
        lines = [total_line(document, totals, width), edit_line(document, totals), stage_line(document, width)]
        return lines if self.size.height >= _ROOMY_ROWS else [line for line in lines if line]

    def _ask(self) -> None:
        document = self.document
        if (self.extras.source, self.extras.stage) != (document.source, document.source_stage):
            self.extras = self.extras._replace(
                source=document.source, stage=document.source_stage, imported=document.imported
            )
        self.answers.ask(document.job, self.tab.name, self.extras)
        self.totals.ask(document)

    def _page_blocks(self) -> list[Block]:
        blocks = self.answers.blocks if self.document.has_answer else []
        return self.totals.overview(self.document, blocks) if self.tab == TABS[0] else blocks

    def _headline(self, waiting: str, width: int) -> list[list[Span]]:
        if not self.document.has_answer:
            return [[Span(f"No answer yet. {self._lookups.status() or self.document.problem}", "bad")], [], []]
        planned, is_working = self.answers.plan, self.answers.is_working
        if self.tab.name == "Solve" and self.document.stage is None and solves_for_model(self.document.job):
            return bars.solved_lines(self.answers.solved, is_working=is_working)
        if self.tab.name == "Cost" and self.document.stage is None and (job := self.document.job).scenario.only_rents:
            return [[Span(f"{job.cluster.label} for {fmt.duration(job.scenario.duration or 0)}", "accent")], [], []]
        return bars.headline_lines(self.document, planned, self.extras.pinned, waiting, width, is_working=is_working)

    def _config_lines(self) -> list[list[Span]]:
        if (imported := self.document.imported) is None:
            return []
        from llmplan.tui.views.imported import config_line

        scenario = self.document.scenario or imported.scenario
        return [config_line(imported, scenario, self.document.config_changes(self.answers.plan))]

    def _hints(self) -> list[str]:
        if self.is_in_results:
            return bars.page_hints(self.page.action, self.page.hotkeys)
        return bars.field_hints(self.form.cursor, self.editing.has_list)

    def _arrange(self, is_wide: bool, top_rows: int, bottom_rows: int) -> None:
        if (is_wide, top_rows, bottom_rows) != self._arranged:
            self._arranged = is_wide, top_rows, bottom_rows
            self.screen.set_class(is_wide, "wide")
            self._top.styles.height, self._bottom.styles.height = top_rows, bottom_rows

    def _redraw(self) -> None:
        self._is_redraw_due = False
        if not self.is_running or not self.screen_stack:
            return
        document, answers = self.document, self.answers
        width, height = self.size
        waiting = self.tools.read_cluster_if_needed(document) or "Measuring the data" * bool(document.unmeasured_file)
        self._ask()
        is_wide = width >= WIDE_COLUMNS
        top = [bars.title_line(document, self.tab, width), *self._stage_lines(width)]
        top += [*self._headline(waiting, width), *self._config_lines()]
        if height >= _ROOMY_ROWS:
            top.append([])
        status = self._status()
        is_vital = bool(self.message.text or (document.problem and not is_wide))
        status_lines = wrapped(status, width)[:_MOST_STATUS_LINES] if is_vital else [status]
        self._arrange(is_wide, len(top), len(status_lines) + 1)
        room = max(1, height - len(top) - len(status_lines) - 1)
        form_size = (FORM_COLUMNS - 2, room) if is_wide else (width, GRID_ROWS)
        page_size = (width - FORM_COLUMNS, room) if is_wide else (width, max(1, room - GRID_ROWS))
        planned = answers.plan_of(document.job)
        prediction = planned.prediction if planned else None
        is_free = self.dialog is None
        self._top.show(top, width)
        self.form.draw(
            document,
            prediction.layout if prediction else None,
            form_size,
            is_active=is_free and not self.is_in_results,
            is_grid=not is_wide,
        )
        self.page.lay_out(self._page_blocks(), page_size)
        is_stale = bool(document.problem or waiting) or answers.is_page_old(document.job)
        self.page.draw(is_active=is_free and self.is_in_results, is_stale=is_stale)
        self._bottom.show([*status_lines, bars.hint_line(document, self._hints(), width) if is_free else []], width)
        self._overlay.draw(self.dialog, len(top), (width, room))

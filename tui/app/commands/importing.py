"""A trainer's config that is open in place of a scenario."""

from functools import partial

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.planning import Plan
from llmplan.tui.app.background import with_plan
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Outcome, Viewer
from llmplan.tui.views.blocks import Block, say

_MEASURED_KEYS = ("examples", "tokens_per_example")


class Importing(Group):
    def do_show_config(self) -> None:
        if self.document.imported and self.document.sheets != self.document.opened and not self.document.problem:
            with_plan(self.app, self.document.job, self._show_config)
        else:
            self._show_config(self.app.answers.plan)

    def _show_config(self, planned: Plan | None) -> None:
        """How it was read and what to change in it, with a key for the next thing that it leaves open."""
        document = self.document
        if (imported := document.imported) is None:
            raise InputError("No trainer's config is open. ^O opens one.")
        from llmplan.tui.views.imported import changes_view, reading_view, still_missing

        changes = document.config_changes(planned)
        blocks: list[Block] = [say(str(document.problem), "bad")] if document.problem else []
        blocks += changes_view(imported, changes) + reading_view(imported, None if document.problem else document.job)
        missing = still_missing(imported, document.scenario or imported.scenario)
        actions: dict[str, tuple[str, Outcome]] = {"enter": ("", lambda: None)}
        measure = partial(self.app.run_command, "measure_data")
        field = document.problem.key if document.problem else next(iter(missing), None)
        if field in _MEASURED_KEYS and not document.problem:
            actions["enter"] = ("measure the data", measure)
        elif field in KEYS:
            actions["enter"] = (f"set {field}", partial(self.app.navigation.go_to, field))
            actions["m"] = ("" if document.problem else "measure the data", measure)
        if changes:
            actions["c"] = ("copy the changes", partial(self.copy, "\n".join(changes) + "\n"))
        self.app.dialog = Viewer(imported.path.name, blocks, actions)

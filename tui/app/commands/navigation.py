"""Getting about: tabs, the results, the palette and help."""

from functools import partial

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.aliases import ALIASES, help_with_aliases
from llmplan.engine.inputs.keys import KEYS, default_text, keys_in
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Picker, Viewer
from llmplan.tui.app.keymap import COMMANDS, MOVES, TABS, Tab, key_label
from llmplan.tui.views.blocks import Action, Apply, Block, Explain, GoTo, Heading, facts, say
from llmplan.tui.views.fields import changes_text

_TAB_OF_KEY = {tab.key: tab for tab in TABS}
_SECOND_ROUTES = {"?": "help", ":": "palette"}


class Navigation(Group):
    def handle_key(self, key: str, typed: str) -> bool:
        """Whether the key was used."""
        app = self.app
        field = None if app.is_in_results else app.form.cursor.key
        is_mid_text = field is not None and bool(app.form.editor.text) and not app.form.editor.is_selected
        if key in _TAB_OF_KEY:
            self.open_tab(_TAB_OF_KEY[key])
        elif typed in _SECOND_ROUTES and not is_mid_text and field not in keys_in("About"):
            app.run_command(_SECOND_ROUTES[typed])
        elif key == "escape" and app.answers.news:
            app.answers.cancel()
        elif app.is_in_results:
            self._handle_in_results(key, typed)
        else:
            return False
        return True

    def _handle_in_results(self, key: str, typed: str) -> None:
        page = self.app.page
        if key in ("escape", "tab", "shift+tab"):
            self.do_switch()
        elif key in ("left", "right"):
            self.do_next_tab(1 if key == "right" else -1)
        elif typed == "q":
            self.app.run_command("quit")
        elif key == "enter":
            self._act(page.action)
        elif typed.isdigit() or typed in page.hotkeys:
            self._act(page.action_for(typed))
        elif not page.scroller.handle(key) and typed:
            self.app.tell("The cursor is in the results. Tab goes back to the fields.", "warn")

    def _act(self, action: Action | None) -> None:
        app = self.app
        if isinstance(action, Apply | Explain) and not app.answers.is_current(self.job, app.tab.name):
            raise InputError("These results are out of date; wait for the new ones.")
        if action is None:
            app.tell("No such row here. Tab goes back to the fields.", "warn")
        elif isinstance(action, Apply):
            app.editing.apply(action.changes)
            set_keys = {key: value for key, value in action.changes.items() if value is not None}
            app.tell(f"Applied {changes_text(set_keys or action.changes)}. ^Z undoes it.")
        elif isinstance(action, Explain):
            app.dialog = Viewer(action.title, [say(line) for line in action.lines])
        elif isinstance(action, GoTo):
            self.go_to(action.key)
        else:
            app.run_command(action.command)

    def open_tab(self, tab: Tab) -> None:
        app = self.app
        app.answers.forget_page()
        app.page.clear()
        app.tab, app.is_in_results = tab, True

    def do_open_tab(self, name: str) -> None:
        self.open_tab(next(tab for tab in TABS if tab.name == name))

    def do_tables(self) -> None:
        app = self.app
        app.extras = app.extras._replace(shows_tables=not app.extras.shows_tables or app.tab != TABS[0])
        self.open_tab(TABS[0])

    def go_to(self, key: str) -> None:
        self.app.form.go_to(self.document, key)
        self.app.is_in_results = False

    def do_switch(self) -> None:
        self.app.is_in_results = not self.app.is_in_results
        self.app.form.load(self.document)

    def do_next_tab(self, step: int = 1) -> None:
        self.open_tab(TABS[(TABS.index(self.app.tab) + step) % len(TABS)])

    def _field_options(self) -> list[Option]:
        return [Option(key, help_with_aliases(key), partial(self.go_to, key), ALIASES.get(key, ())) for key in KEYS]

    def do_find_field(self) -> None:
        self.app.dialog = Picker("Go to a field", self._field_options)

    def do_palette(self) -> None:
        options = [
            Option(
                command.title,
                " ".join(map(key_label, command.keys)),
                partial(self.app.run_command, command.name),
            )
            for command in COMMANDS
            if command.name != "palette"
        ]
        options += [
            Option(f"{tab.name} tab", f"{key_label(tab.key)}  {tab.about}", partial(self.open_tab, tab)) for tab in TABS
        ]
        options += self._field_options()
        self.app.dialog = Picker("Commands and fields", lambda: options)

    def do_help(self) -> None:
        blocks: list[Block] = []
        if (name := self.app.form.cursor.key) and not self.app.is_in_results:
            key = KEYS[name]
            blocks += [
                Heading(name),
                say(help_with_aliases(name)),
                facts(("Takes", key.kind.wanted), ("Default", default_text(name) or "none")),
            ]
        commands = [(" ".join(map(key_label, command.keys)), command.title) for command in COMMANDS if command.keys]
        blocks += [Heading("Keys"), facts(*MOVES, *commands)]
        blocks += [Heading("Tabs"), facts(*((f"{key_label(tab.key)} {tab.name}", tab.about) for tab in TABS))]
        self.app.dialog = Viewer(
            "Help",
            [
                *blocks,
                say("Dim values are defaults, or what the search chose. Type over one to set it.", "dim"),
            ],
        )

    def do_suspend(self) -> None:
        self.app.files.keep_draft()
        self.app.action_suspend_process()

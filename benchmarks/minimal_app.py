"""The least that a Textual app can cost: the yardstick for benchmarks/app.py."""

from textual.app import App, ComposeResult
from textual.widgets import Input


class Minimal(App[None]):
    def compose(self) -> ComposeResult:
        field = Input(placeholder="READY")
        field.cursor_blink = False
        yield field


Minimal().run()

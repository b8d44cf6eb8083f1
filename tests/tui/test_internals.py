"""What tui/app/internals.py assumes of Textual. After an upgrade, a failure here names what has moved."""

import ast
import inspect

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver

from llmplan.tui.app import internals
from support.app import app_with, drive
from support.plans import ROOT

MOVED = "Textual has changed; put tui/app/internals.py right"
PUBLIC = {"textual.app", "textual.binding", "textual.geometry", "textual.message", "textual.strip", "textual.widget"}


def test_the_driver_still_decodes_with_the_function_that_is_replaced():
    source = inspect.getsource(linux_driver.LinuxDriver)
    assert hasattr(linux_driver, "getincrementaldecoder"), MOVED
    assert 'getincrementaldecoder("utf-8")().decode' in source, MOVED


def test_the_parser_still_takes_the_added_sequence_as_the_end_of_a_lone_esc():
    def keys(text):
        return [event.key for event in XTermParser().feed(text) if isinstance(event, events.Key)]

    assert keys(internals._KeyDecoder().decode(b"\x1b\r\xff5")) == ["escape", "enter", "5"], MOVED


def test_keys_and_pastes_still_reach_the_app_first():
    async def script(keys):
        heard = []
        keys.app.handle_key = lambda key, typed: heard.append(key)
        for event in (events.Key("tab", "\t"), events.Paste("8B"), events.Key("ctrl+q", None)):
            keys.app.post_message(event)
        await keys.pilot.pause()
        assert heard == ["tab", "paste", "ctrl+q"], MOVED

    drive(app_with(), script)


def test_the_kitty_protocol_still_has_its_switch():
    assert "TEXTUAL_DISABLE_KITTY_KEY" in inspect.getsource(constants), "see tui/app/launch.py"


def test_no_other_file_imports_more_than_textuals_public_modules():
    imported = set()
    for path in set((ROOT / "tui").rglob("*.py")) - {ROOT / "tui/app/internals.py"}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    assert {name for name in imported if name.startswith("textual")} <= PUBLIC

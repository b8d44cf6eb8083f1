"""The only file that relies on how Textual works inside. tests/tui/test_internals.py says when that has changed."""

import codecs
import re

from textual import events
from textual.app import App
from textual.drivers import linux_driver

_AFTER_LONE_ESC = re.compile(r"(?<=\x1b)(?=[^\[O\x1b])")
_HARMLESS_SEQUENCE = "\x1b[I"  # "the window has focus"; its start tells the parser that the Esc stood alone


class KeysInOrder(App[None], inherit_bindings=False):
    """Takes each key as it reaches the app. Passed down the widgets' queues, a burst of keys would lose its order."""

    def handle_key(self, key: str, typed: str) -> None:
        raise NotImplementedError

    def handle_paste(self, text: str) -> None:
        raise NotImplementedError

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Paste):
            self.handle_paste(event.text)
        elif isinstance(event, events.Key):
            self.handle_key(event.key, event.character if event.character and event.is_printable else "")
        else:
            await super().on_event(event)


class _KeyDecoder:
    """Cleans the terminal's bytes before Textual parses them.

    One byte that is not UTF-8, such as a mouse report after tmux reattaches, would end the app. And tmux holds
    Esc back until the next key, which Textual then reads as one: Esc and Enter would confirm a dialog.
    """

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._last = ""

    def decode(self, data: bytes, final: bool = False) -> str:
        before, text = self._last, self._utf8.decode(data, final)
        self._last = text[-1:] or before
        return _AFTER_LONE_ESC.sub(_HARMLESS_SEQUENCE, before + text)[len(before) :]


def clean_input() -> None:
    setattr(linux_driver, "getincrementaldecoder", lambda encoding: _KeyDecoder)  # noqa: B010 (only imported there)

"""Remedies for what a login node does to a terminal app."""

import asyncio
import atexit
import os
import select
import signal
from functools import partial
from threading import Thread, Timer
from types import FrameType

from llmplan.tui.app.app import Planner

# A terminal that has stopped reading blocks Textual's shut-down for ever.
EXIT_GRACE_S = 2


def _abandon(app: Planner, status: int) -> None:
    app.files.keep_draft()
    atexit._run_exitfuncs()  # stops a sinfo that is still waiting
    os._exit(status)


def _watch_for_hang_up(app: Planner) -> None:
    """When the connection drops and no SIGHUP comes, Textual spins on the dead terminal."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    while os.isatty(0):
        if poller.poll(2000) and os.isatty(0):  # macOS can't poll a terminal
            select.select([], [], [], 2)
    _abandon(app, 128 + signal.SIGHUP)


def guard(app: Planner, loop: asyncio.AbstractEventLoop) -> None:
    def on_signal(number: int, frame: FrameType | None) -> None:
        app.files.keep_draft()
        timer = Timer(EXIT_GRACE_S, _abandon, (app, 128 + number))
        timer.daemon = True
        timer.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(partial(app.exit, return_code=128 + number))

    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, on_signal)
    Thread(target=_watch_for_hang_up, args=(app,), daemon=True).start()

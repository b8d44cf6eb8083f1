"""What every thread of the app does at the engine's heartbeat: stop if it is no longer wanted, and report progress."""

import time
from collections.abc import Callable

# Work that ends sooner than this needs no news.
_SLOW_S = 0.25


class UnwantedError(Exception):
    """Unwinds a thread whose question has changed, or that the user has stopped."""


class Watch:
    def __init__(self, is_wanted: Callable[[], bool], tell: Callable[[str], None], task: str = "") -> None:
        """While `task` is empty, nothing is told."""
        self._is_wanted, self._tell = is_wanted, tell
        self._started = time.monotonic()
        self._task, self._detail, self._told = task, "", ""

    def begin(self, task: str) -> None:
        self._task, self._detail = task, ""

    def __call__(self, detail: str | None = None) -> None:
        if not self._is_wanted():
            raise UnwantedError
        self._detail = detail or self._detail
        seconds = time.monotonic() - self._started
        if not self._task or seconds < _SLOW_S:
            return
        news = f"{self._task}: {self._detail}" if self._detail else self._task
        if seconds >= 1:
            news += f", {seconds:.0f} s"
        if news != self._told:
            self._told = news
            self._tell(news)

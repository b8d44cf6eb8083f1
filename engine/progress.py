"""Lets a caller watch or stop long work, without the engine knowing about threads or clocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher` often inside this block, with news or None. It stops the work by raising."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def heartbeat(news: str | None = None) -> None:
    if watcher := _watcher.get():
        watcher(news)

"""Commands that search or read files do so in a thread, behind a dialog that shows progress and that Esc closes."""

from collections.abc import Callable
from functools import partial
from threading import Thread
from typing import TypeVar

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.progress import watching
from llmplan.tui.app.answers import searched
from llmplan.tui.app.dialogs import Viewer, Waiting
from llmplan.tui.app.host import Host
from llmplan.tui.app.watch import UnwantedError, Watch
from llmplan.tui.views.blocks import say

Result = TypeVar("Result")


def in_background(app: Host, title: str, work: Callable[[], Result], then: Callable[[Result], object]) -> None:
    """`work` runs in a thread, so it must change nothing. `then` runs on the keys' thread, unless Esc came first."""
    waiting = Waiting(title, "Working…")

    def refuse(error: InputError) -> None:
        """The keys typed ahead were meant for what did not happen, so they are dropped."""
        app.dialog = Viewer(title, [say(str(error), "bad")])

    def finish(result: Result) -> None:
        app.dialog = None
        try:
            then(result)
        except InputError as error:
            refuse(error)
            return
        for key, typed in waiting.typed_ahead:
            app.handle_key(key, typed)

    def deliver(step: Callable[..., None], *values: object) -> None:
        app.from_thread(lambda: step(*values) if app.dialog is waiting else None)

    def run() -> None:
        watch = Watch(lambda: app.dialog is waiting, partial(deliver, waiting.show), "Working")
        try:
            with watching(watch):
                deliver(finish, work())
        except InputError as error:
            deliver(refuse, error)
        except UnwantedError:
            pass
        except Exception as error:  # a bug: it ends the app, as on any other thread, and leaves nobody waiting
            deliver(_raise, error)

    app.dialog = waiting
    Thread(target=run, daemon=True).start()  # a daemon, so that a slow disk can't hold up quitting


def _raise(error: Exception) -> None:
    raise error


def with_plan(app: Host, job: Job, then: Callable[[Plan], object]) -> None:
    """At once if the plan on screen is this job's."""
    if planned := app.answers.plan_of(job):
        then(planned)
    else:
        in_background(app, "Searching for the best layout", partial(searched, job, app.answers.plan), then)

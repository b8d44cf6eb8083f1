"""The schedule of the whole programme, kept up to date in a thread beside the answer for one stage."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from textual.app import App

from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.errors import InputError
from llmplan.engine.programme.searches import Searches
from llmplan.engine.progress import watching
from llmplan.tui.app.answers import SEARCH_DELAY_S, post_computed
from llmplan.tui.app.document import Document
from llmplan.tui.app.sheets import Sheets
from llmplan.tui.app.watch import UnwantedError, Watch
from llmplan.tui.views.blocks import Block, Heading, marked_old, notes

if TYPE_CHECKING:
    from llmplan.engine.programme.schedule import Schedule, Total

_TOTALS_KEPT = 8


class Totals:
    def __init__(self, app: App[None]) -> None:
        self.app = app
        self.schedule: Schedule | None = None  # of an earlier programme, until `is_current`
        self.before_edit: Total | None = None
        self.problem: InputError | None = None  # in a stage that is not the one on screen
        self.is_current = self.is_working = False
        self.news = ""
        self._asked: ProgrammeSource | None = None
        self._searches = Searches()
        self._recent: deque[tuple[ProgrammeSource, Total]] = deque(maxlen=_TOTALS_KEPT)
        self._details: list[Block] = []
        self._page: tuple[tuple[object, ...], list[Block]] = ((), [])
        self._stale = Event()

    def stop(self) -> None:
        self._stale.set()
        self.is_working, self.news = False, ""

    def ask(self, document: Document) -> None:
        source = document.source if document.stage is not None and not document.awaits_cluster else None
        if source is self._asked:
            return
        self.stop()
        if source is None or self._asked is None or source.resolver is not self._asked.resolver:
            self._searches, self.schedule = Searches(), None  # another file, or other facts
        self._asked, self.is_current, self.problem = source, False, None
        if source and source.programme.stages:
            self._stale, self.is_working = Event(), True
            work = partial(self._work, self._stale, source, document.before_edit, self._searches, list(self._recent))
            self.app.run_worker(work, thread=True, description="totals")

    def _got(
        self, source: ProgrammeSource, schedule: Schedule, details: list[Block], before_edit: Total | None
    ) -> None:
        self.schedule, self._details, self.before_edit, self.is_current = schedule, details, before_edit, True
        self._recent.append((source, schedule.total))
        self._searches = Searches([stage.plan for stage in schedule.stages])

    def _work(
        self,
        stale: Event,
        source: ProgrammeSource,
        before: Sheets | None,
        searches: Searches,
        recent: list[tuple[ProgrammeSource, Total]],
    ) -> None:
        """Runs in a thread, and touches nothing of the app's but through messages."""
        from llmplan.tui.views.schedule import months_view, totals_view

        post = partial(post_computed, self.app, stale)
        try:
            with watching(Watch(lambda: not stale.is_set(), partial(post, setattr, self, "news"), "Adding up")):
                if stale.wait(SEARCH_DELAY_S):
                    return
                schedule = source.schedule(searches)
                details = [*totals_view(schedule), *months_view(schedule), *notes(schedule.warnings)]
                post(self._got, source, schedule, details, _total_of(before, source, searches, recent))
        except InputError as error:
            post(setattr, self, "problem", error)
        except UnwantedError:
            return
        post(self.stop)

    def overview(self, document: Document, of_stage: list[Block]) -> list[Block]:
        """The calendar, above the stage's own page. The same list comes back until either changes."""
        if self.schedule is None or document.stage is None:
            return of_stage
        parts = (self.schedule, of_stage, document.stage, self.is_current)
        if len(parts) != len(self._page[0]) or any(a is not b for a, b in zip(parts, self._page[0], strict=True)):
            from llmplan.tui.views.schedule import calendar_view

            calendar = calendar_view(self.schedule, document.stage, is_windowed=True)
            whole = [Heading("The calendar"), *calendar, *self._details]
            self._page = parts, [*(whole if self.is_current else marked_old(whole)), *of_stage]
        return self._page[1]


def _total_of(
    sheets: Sheets | None, like: ProgrammeSource, searches: Searches, recent: list[tuple[ProgrammeSource, Total]]
) -> Total | None:
    """None if there was no edit, or no total before it."""
    with suppress(InputError):
        if sheets is not None:
            source = like._replace(programme=sheets.programme())
            known = (total for other, total in recent if other.resolver is source.resolver and other == source)
            return next(known, None) or source.schedule(searches).total
    return None

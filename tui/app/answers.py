"""The plan and the open tab's page, kept up to date without ever holding up a key."""

import time
from collections.abc import Callable
from functools import partial
from threading import Event

from textual.app import App
from textual.message import Message

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job, replanned
from llmplan.engine.progress import watching
from llmplan.engine.rules import per_gpu_table
from llmplan.engine.search.counts import fewest_on
from llmplan.tui.app.pages import SLOW_PAGES, Extras, instant_page
from llmplan.tui.views.blocks import Block, say

# Longer than the gap between repeats of a held key, so that no search starts until it is let go.
SEARCH_DELAY_S = 0.04
# The per-GPU table's last column waits for a real pause in typing.
PAUSE_S = 0.3
_SLOW_S = 0.25


class Computed(Message):
    """A worker's result. It is dropped if its question has since changed."""

    def __init__(self, stale: Event, deliver: Callable[[], None]) -> None:
        super().__init__()
        self.stale, self.deliver = stale, deliver


class _StaleError(Exception):
    pass


def _fit_question(job: Job) -> tuple[object, ...]:
    """The fewest GPUs of each type depend on neither the type nor the count that is chosen."""
    return job.work, job.pins, job.scenario.global_batch, job.scenario.gpus_per_node, job.partition


class Answers:
    def __init__(self, app: App[None]) -> None:
        self.app = app
        self.plan: Plan | None = None  # of an earlier job, until the search for this one ends
        self.blocks: list[Block] = []
        self.is_page_current = False
        self.is_working = False
        self.news = ""  # what slow work is doing
        self._asked: tuple[Job, str, Extras] | None = None
        self._fewest: tuple[object, dict[str, int | None]] = (None, {})
        self._stale = Event()

    def stop(self) -> None:
        self._stale.set()
        self.is_working, self.news = False, ""

    def cancel(self) -> None:
        self.stop()
        self.blocks = [say("Stopped. Change a value, or choose the tab again, to start over.", "dim")]

    def forget_page(self) -> None:
        self.stop()
        self._asked, self.is_page_current = None, False

    def is_current(self, job: Job, tab: str) -> bool:
        return self.is_page_current and self._asked is not None and self._asked[0] is job and self._asked[1] == tab

    def ask(self, job: Job, tab: str, extras: Extras) -> None:
        before, self._asked = self._asked, (job, tab, extras)
        if before and before[0] is job and before[1] == tab and before[2] is extras:
            return
        self.stop()
        if self.plan and self.plan.job is not job:
            self.plan = replanned(self.plan, job) or self.plan
        if self._fewest[0] != (question := _fit_question(job)):
            self._fewest = question, {}
        is_new_tab = before is None or before[1] != tab
        self.blocks, self.is_page_current = [] if is_new_tab else self.blocks, False
        self._make_instant_page()
        planned = self.plan if self.plan and self.plan.job is job else None
        missing = (
            [row.gpu.id for row in per_gpu_table(job) if row.gpu.id not in self._fewest[1]] if tab == "Overview" else []
        )
        if planned is None or missing or not self.is_page_current:
            self._stale, self.is_working = Event(), True
            work = partial(
                self._work,
                self._stale,
                job,
                planned,
                tab,
                extras,
                missing,
                0 if is_new_tab else SEARCH_DELAY_S,
            )
            self.app.run_worker(work, thread=True, description="answers")

    def _make_instant_page(self) -> None:
        if self._asked:
            job, tab, _ = self._asked
            if (blocks := instant_page(tab, job, self.plan, self._fewest[1])) is not None:
                self.blocks, self.is_page_current = blocks, True

    def _got_plan(self, planned: Plan) -> None:
        self.plan = planned
        self._make_instant_page()

    def _got_fewest(self, counts: dict[str, int | None]) -> None:
        self._fewest[1].update(counts)
        self._make_instant_page()

    def _got_page(self, blocks: list[Block]) -> None:
        self.blocks, self.is_page_current, self.news = blocks, True, ""

    def _got_news(self, news: str) -> None:
        self.news = "" if self.is_page_current else news

    def _work(
        self,
        stale: Event,
        job: Job,
        planned: Plan | None,
        tab: str,
        extras: Extras,
        missing: list[str],
        delay_s: float,
    ) -> None:
        """Runs in a thread, and touches nothing of the app's but through messages."""
        started, told = time.monotonic(), ""

        def post(deliver: Callable[[], None]) -> None:
            self.app.post_message(Computed(stale, deliver))

        def watch(news: str | None) -> None:
            nonlocal told
            if stale.is_set():
                raise _StaleError
            if (news := news or told or "Working") != told and time.monotonic() - started > _SLOW_S:
                post(partial(self._got_news, told := news))

        try:
            with watching(watch):
                if stale.wait(delay_s):
                    return
                if planned is None:
                    planned = plan_job(job)
                    _ = planned.warnings  # it may search, so it is done here and kept
                    post(partial(self._got_plan, planned))
                for blocks in SLOW_PAGES[tab](planned, extras) if tab in SLOW_PAGES else ():
                    post(partial(self._got_page, blocks))
                if missing and not stale.wait(PAUSE_S):
                    post(partial(self._got_fewest, {gpu: fewest_on(job, gpu) for gpu in missing}))
        except InputError as error:
            post(partial(self._got_page, [say(str(error), "bad")]))
        except _StaleError:
            return
        post(self.stop)

"""The plan and the open tab's page, kept up to date without ever holding up a key."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from threading import Event
from typing import Any, NamedTuple

from textual.app import App
from textual.message import Message

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan, plan_job, replanned
from llmplan.engine.progress import watching
from llmplan.engine.questions.beside_the_rule import predicted_gpu_s, predicted_pretraining_s
from llmplan.engine.rules import chinchilla_table, per_gpu_table
from llmplan.engine.search.counts import fewest_on
from llmplan.tui.app.pages import SLOW_PAGES, Extras, Figures, has_tables, instant_page
from llmplan.tui.app.watch import UnwantedError, Watch
from llmplan.tui.views.blocks import Block, say

# Longer than the gap between repeats of a held key, so that no search starts until it is let go.
SEARCH_DELAY_S = 0.04
# The tables' searched columns wait for a real pause in typing.
PAUSE_S = 0.3
STOPPED = "Stopped. Change a value, or press a tab's key, to start again."


_Figure = tuple[dict[str, Any], str, Callable[[], object]]  # where it goes, its key there, and how to work it out


class Computed(Message):
    """A worker's result. It is dropped if its question has since changed."""

    def __init__(self, stale: Event, deliver: Callable[[], None]) -> None:
        super().__init__()
        self.stale, self.deliver = stale, deliver


def post_computed(app: App[None], stale: Event, deliver: Callable[..., None], *values: object) -> None:
    """From a thread: has `deliver` called with these values on the keys' thread."""
    app.post_message(Computed(stale, partial(deliver, *values)))


class _Question(NamedTuple):
    job: Job
    tab: str
    extras: Extras


def _fit_alike(job: Job, other: Job) -> bool:
    """The fewest GPUs of each type depend on neither the type nor the count that is chosen."""
    ours, theirs = ((each.scenario.global_batch, each.scenario.gpus_per_node, each.partition) for each in (job, other))
    return ours == theirs and job.on_cluster_of(other) == other.workload


def searched(job: Job, earlier: Plan | None) -> Plan:
    """For a thread: a plan that the keys' thread can then show without setting off any search."""
    if earlier and earlier.job is job:
        return earlier
    planned = (replanned(earlier, job) if earlier else None) or plan_job(job)
    _ = planned.warnings  # they may search, and are kept
    return planned


class Answers:
    def __init__(self, app: App[None]) -> None:
        self.app = app
        self.plan: Plan | None = None  # of an earlier job, until the search for this one ends
        self.solved: Plan | None = None  # by the Solve tab
        self.blocks: list[Block] = []
        self.is_page_current = False
        self.is_working = False
        self.news = ""  # what slow work is doing
        self._asked: _Question | None = None
        self._job_of_page: Job | None = None
        self._figures = Figures({}, {})
        self._job_of_figures: Job | None = None
        self._stale = Event()

    def plan_of(self, job: Job) -> Plan | None:
        return self.plan if self.plan and self.plan.job is job else None

    def is_current(self, job: Job, tab: str) -> bool:
        return self.is_page_current and self._job_of_page is job and self._asked is not None and self._asked.tab == tab

    def is_page_old(self, job: Job) -> bool:
        return bool(self.blocks) and self._job_of_page is not job

    def stop(self) -> None:
        self._stale.set()
        self.is_working, self.news = False, ""

    def cancel(self) -> None:
        """Nothing is on its way to replace an old answer now, so it goes."""
        self.stop()
        if self._asked is None:
            return
        self.plan = self.plan_of(self._asked.job)
        if not self._make_instant_page():
            finished = self.blocks if self.is_page_current else []
            self._got_page([*finished, say(STOPPED, "warn")])

    def forget_page(self) -> None:
        self.stop()
        self._asked, self.is_page_current = None, False

    def ask(self, job: Job, tab: str, extras: Extras) -> None:
        before, self._asked = self._asked, _Question(job, tab, extras)
        if before and before.job is job and before.tab == tab and before.extras is extras:
            return
        self.stop()
        # The notes on a plan that doesn't fit take a search, so only one that fits is carried over here.
        if self.plan and self.plan.job is not job and self.plan.fitting:
            self.plan = replanned(self.plan, job) or self.plan
        if (earlier := self._job_of_figures) is not job:
            self._figures = Figures(self._figures.fewest if earlier and _fit_alike(job, earlier) else {}, {})
        self._job_of_figures, self.solved = job, None
        is_new_tab = before is None or before.tab != tab
        if is_new_tab:
            self.blocks = []
        self.is_page_current = False
        self._make_instant_page()
        missing = self._missing_figures(job) if has_tables(job, tab, extras) else []
        if self.plan_of(job) is None or missing or not self.is_page_current:
            self._stale, self.is_working = Event(), True
            delay_s = 0 if is_new_tab else SEARCH_DELAY_S
            work = partial(self._work, self._stale, self._asked, self.plan, missing, delay_s)
            self.app.run_worker(work, thread=True, description="answers")

    def _missing_figures(self, job: Job) -> list[_Figure]:
        (fewest, predicted), gpus = self._figures, [row.gpu.id for row in per_gpu_table(job)]
        wanted: list[_Figure] = [(predicted, gpu, partial(predicted_gpu_s, job, gpu)) for gpu in gpus]
        wanted += [(fewest, gpu, partial(fewest_on, job, gpu)) for gpu in gpus]
        wanted += [
            (predicted, row.model.id, partial(predicted_pretraining_s, job, row)) for row in chinchilla_table(job)
        ]
        return [(table, key, work_out) for table, key, work_out in wanted if key not in table]

    def _make_instant_page(self) -> bool:
        """Whether the tab has one."""
        if self._asked is None:
            return False
        blocks = instant_page(self._asked.tab, self._asked.job, self._asked.extras, self.plan, self._figures)
        if blocks is not None:
            self._got_page(blocks)
        return blocks is not None

    def _got_plan(self, planned: Plan | None) -> None:
        self.plan, self.news = planned, ""
        self._make_instant_page()

    def _got_figures(self, table: dict[str, Any], figures: dict[str, Any]) -> None:
        table.update(figures)
        self._make_instant_page()

    def _got_part(self, part: list[Block] | Plan) -> None:
        if isinstance(part, Plan):
            self.solved = part
        else:
            self._got_page(part)

    def _got_page(self, blocks: list[Block]) -> None:
        self.blocks, self.is_page_current = blocks, True
        self._job_of_page = self._asked.job if self._asked else None

    def _got_news(self, news: str) -> None:
        self.news = news

    def _work(
        self, stale: Event, asked: _Question, earlier: Plan | None, missing: list[_Figure], delay_s: float
    ) -> None:
        """Runs in a thread, and touches nothing of the app's but through messages."""
        post = partial(post_computed, self.app, stale)
        job, tab, extras = asked
        planned = None
        watch = Watch(lambda: not stale.is_set(), partial(post, self._got_news), "Searching for the best layout")
        try:
            with watching(watch):
                if stale.wait(delay_s):
                    return
                if (planned := searched(job, earlier)) is not earlier:
                    post(self._got_plan, planned)
                watch.begin(f"Working out {tab}")
                for part in SLOW_PAGES[tab](planned, extras) if tab in SLOW_PAGES else ():
                    post(self._got_part, part)
                watch.begin("")  # the column's dots say that it is coming
                if missing and not stale.wait(PAUSE_S):
                    for _, group in groupby(missing, key=lambda figure: id(figure[0])):
                        column = list(group)
                        post(self._got_figures, column[0][0], {key: work_out() for _, key, work_out in column})
        except InputError as error:
            post(self._got_plan, planned)
            post(self._got_page, [say(str(error), "bad")])
        except UnwantedError:
            return
        post(self.stop)

"""What-ifs, the cluster and logs. Their code is imported when first used, to keep the start quick."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock, Thread
from typing import TYPE_CHECKING

from llmplan.catalogs.data.loading import with_runs_read
from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.facts.site_runs import SiteRuns
from llmplan.engine.inputs.sweep import read_sweep
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import Plan
from llmplan.engine.progress import heartbeat
from llmplan.tui.app.background import in_background, with_plan
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Picker, Prompt
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import TABS
from llmplan.tui.app.pages import Extras, Measure
from llmplan.tui.views.fields import choices_of

if TYPE_CHECKING:
    from llmplan.tui.files.logs import Measured

_MOST_POLL_S = 10
_TAB = {tab.name: tab for tab in TABS}


def _card_text(partition: Partition, gpu: str | None) -> str:
    if not gpu:
        return f"unknown ({partition.gres_type or 'no type'}: set gpu)"
    return gpu if partition.gpu else f"{gpu} (if that is the card)"


class Tools(Group):
    _is_cluster_asked = False
    _cluster_problem = "Asking Slurm…"

    def _show(self, tab: str, extras: Extras) -> None:
        self.app.extras = extras
        self.app.navigation.open_tab(_TAB[tab])

    def do_pin(self) -> None:
        app = self.app
        if app.extras.pinned:
            app.extras = app.extras._replace(pinned=None, pinned_source=None)
            return
        with_plan(app, self.job, self._pin)

    def _pin(self, planned: Plan) -> None:
        self.app.extras = self.app.extras._replace(pinned=planned, pinned_source=self.document.source)
        self.app.tell("Pinned. Each change now shows as a difference; F7 has them side by side, and ^L unpins.")

    def do_compare_file(self) -> None:
        def add(path: Path) -> None:
            extras = self.app.extras
            self._show("Compare", extras._replace(files=(*extras.files, self.app.files.named_source(path))))

        self.app.files.pick_scenario("Compare with", add)

    def do_clear_comparison(self) -> None:
        self.app.extras = Extras(measure=self.app.extras.measure)

    def do_sweep(self) -> None:
        key, gpus = self.app.form.cursor.key, self.job.cluster.gpus
        suggested = f"gpus={gpus},{2 * gpus},{4 * gpus}"
        if key and key not in ("model", "gpu") and (choices := choices_of(key, self.job.catalog)):
            suggested = f"{key}={','.join(choices)}"

        def accept(text: str) -> None:
            self._show("Compare", self.app.extras._replace(sweep=read_sweep(text)))

        self.app.dialog = Prompt("Sweep", "A key and its values, such as seq_len=4k,8k,32k.", accept, suggested)

    def _read_cluster(self) -> None:
        """Once, and only when wanted. A daemon thread, so that a dead controller can't hold up quitting."""
        if self._is_cluster_asked:
            return
        self._is_cluster_asked, catalog = True, self.document.catalog

        def deliver(partitions: tuple[Partition, ...], problem: str) -> None:
            self._cluster_problem = f"No cluster to show: {problem}." if problem else "Nothing matches."
            self.document.catalog = replace(self.document.catalog, partitions=partitions, cluster_problem=problem)
            self.document.evaluate()

        def read() -> None:
            from llmplan.catalogs.readers.cluster.discovery import discover

            self.app.from_thread(partial(deliver, *discover(catalog)))

        Thread(target=read, daemon=True).start()

    def read_cluster_if_needed(self, document: Document) -> str:
        """What the answer is waiting for, if anything."""
        if document.awaits_cluster or document.job.scenario.partition:
            self._read_cluster()
        return "Asking Slurm" if document.awaits_cluster else ""

    def _partition_options(self) -> list[Option]:
        from llmplan.tui.views.listings import limit_of

        options, rows = [], self.document.catalog.partitions or ()
        for row in rows:
            nodes = f"{row.nodes_up} up, {row.nodes_idle} idle, {limit_of(row)}"
            is_alone = sum(other.name == row.name for other in rows) == 1
            names_the_gpu = row.gpu and is_alone and "gpu" not in self.document.texts
            for gpu in row.candidates or (None,):
                changes = {"partition": row.name}
                if gpu and not names_the_gpu:
                    changes["gpu"] = gpu
                detail = f"{row.gpus_per_node} × {_card_text(row, gpu)}, {nodes}"
                options.append(Option(row.name, detail, partial(self.app.editing.apply, changes)))
        return options

    def do_choose_partition(self) -> None:
        self._read_cluster()
        self.app.dialog = Picker("Choose a partition", self._partition_options, empty=lambda: self._cluster_problem)

    def _track(self, measure: Measure, has_changed: Callable[[], bool] | None = None) -> None:
        self._show("Run", self.app.extras._replace(measure=measure))
        if has_changed:
            Thread(target=self._follow, args=(measure, has_changed), daemon=True).start()

    def _follow(self, measure: Measure, has_changed: Callable[[], bool]) -> None:
        """In a thread, as a file system may stall. While the Run tab is not open, it does nothing."""
        from llmplan.tui.files.logs import poll_interval_s

        app = self.app
        used_s = time.process_time()
        poll_s = poll_interval_s(0)

        def refresh() -> None:
            app.extras = app.extras._replace()  # a new question, so the page is made again

        while app.is_running and app.extras.measure is measure:
            time.sleep(poll_s)
            is_waiting = app.tab.name == "Run" and app.answers.is_page_current and not app.answers.is_working
            if is_waiting and has_changed():
                app.from_thread(refresh)
            # What the app has used since the last look stands for what an update costs.
            poll_s = min(_MOST_POLL_S, poll_interval_s(time.process_time() - used_s))
            used_s = time.process_time()

    def track_logs(self, paths: Sequence[Path]) -> None:
        from llmplan.catalogs.readers.logs.files import LogFiles
        from llmplan.tui.files.logs import measure_files
        from llmplan.tui.render.spans import progress_bar

        files, lock = LogFiles(paths), Lock()

        def measure(job: Job) -> "Measured":
            with lock:  # a worker that has been replaced may still be reading
                return measure_files(job, files, lambda *counts: heartbeat(f"Reading {progress_bar(*counts)}"))

        self._track(measure, files.has_changed)

    def do_track_log(self) -> None:
        from llmplan.tui.files.logs import logs_nearby, typed_paths

        options = [Option(name, about, partial(self.track_logs, paths)) for name, about, paths in logs_nearby(Path())]
        self.app.dialog = Picker(
            "Read a log, or a folder of them",
            lambda: options,
            other=lambda text: [Option(text, "as a path or a pattern", lambda: self.track_logs(typed_paths(text)))],
            empty=lambda: "No logs here. Type a path, or a pattern such as logs/run-*.out.",
        )

    def do_track_job(self) -> None:
        from llmplan.catalogs.readers.cluster.jobs import SlurmJob, find_job

        def show(job: SlurmJob) -> None:
            self.track_logs(job.logs)
            if job.script and self.document.file is None:
                self.app.tell(
                    f"It is held against the scenario on screen. Its own script is {job.script}; ^O opens it."
                )

        def accept(text: str) -> None:
            in_background(self.app, "Asking Slurm", partial(find_job, text.strip()), show)

        self.app.dialog = Prompt("Track a Slurm job", "Its number.", accept)

    def do_remember_run(self) -> None:
        """In a thread, as it reads the log, plans, and may wait for another process's lock."""
        app, job, folder, measure = self.app, self.job, self.document.folder, self.app.extras.measure
        if measure is None:
            raise InputError("There is no run to remember yet. On the Run tab (F9), read a log or type a step time.")

        def deliver(site_runs: SiteRuns, news: str) -> None:
            self.document.catalog = replace(self.document.catalog, site_runs=site_runs)
            self.document.evaluate()
            app.answers.plan = None  # its layout was chosen without what this run says of memory
            app.tell(news)

        def work() -> None:
            from llmplan.engine.tracking.progress import progress_of
            from llmplan.tui.files.remembered import remember, remembered_text

            try:
                measured = measure(job)
                progress = progress_of(job, measured.measurement)
                path = remember(progress, measured, folder, is_config=bool(self.document.imported))
                news = remembered_text(progress, path)
                app.from_thread(partial(deliver, with_runs_read(job.catalog).site_runs, news))
            except InputError as error:
                app.from_thread(partial(app.tell, str(error), "bad"))

        Thread(target=work, daemon=True).start()

    def do_track_step_time(self) -> None:
        from llmplan.tui.files.logs import typed_step_time

        def accept(text: str) -> None:
            measured = typed_step_time(text)
            self._track(lambda job: measured)

        self.app.dialog = Prompt("Step time", "Seconds for one optimizer step.", accept)

    def do_track_speed(self) -> None:
        from llmplan.tui.files.logs import typed_speed

        def accept(text: str) -> None:
            measured = typed_speed(text)
            self._track(lambda job: measured)

        self.app.dialog = Prompt("Speed", "Tokens a second on each GPU.", accept)

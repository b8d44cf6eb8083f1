"""What-ifs, the cluster and logs. Their code is imported when first used, to keep the start quick."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from llmplan.engine.facts.hardware import Partition
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.sweep import read_sweep
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_job
from llmplan.engine.progress import heartbeat
from llmplan.tui.app.commands.files import nearby
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Picker, Prompt
from llmplan.tui.app.document import Document
from llmplan.tui.app.keymap import TABS
from llmplan.tui.app.pages import Extras, Measure
from llmplan.tui.files.atomic import user_path

if TYPE_CHECKING:
    from llmplan.engine.questions.tracking import Measurement

_TAB = {tab.name: tab for tab in TABS}


class Tools(Group):
    _is_cluster_asked = False
    _cluster_problem = "Asking Slurm…"

    def _show(self, tab: str, extras: Extras) -> None:
        self.app.extras = extras
        self.app.navigation.open_tab(_TAB[tab])

    def do_pin(self) -> None:
        app = self.app
        if app.extras.pinned:
            app.extras = app.extras._replace(pinned=None)
            return
        planned = app.answers.plan
        app.extras = app.extras._replace(pinned=planned if planned and planned.job is self.job else plan_job(self.job))
        app.tell("Pinned. Each change now shows as a difference; F7 has them side by side, and ^L unpins.")

    def do_compare_file(self) -> None:
        def add(path: Path) -> None:
            extras = self.app.extras
            self._show("Compare", extras._replace(files=(*extras.files, self.app.files.named_job(path))))

        self.app.files.pick_scenario("Compare with", add)

    def do_clear_comparison(self) -> None:
        self.app.extras = Extras(measure=self.app.extras.measure)

    def do_sweep(self) -> None:
        key, gpus = self.app.form.cursor.key, self.job.cluster.gpus
        suggested = f"gpus={gpus},{2 * gpus},{4 * gpus}"
        if key and key != "model" and (choices := KEYS[key].kind.choices):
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
            self.document.catalog = replace(self.document.catalog, partitions=partitions)
            self.document.evaluate()

        def read() -> None:
            from llmplan.catalogs.cluster.discovery import discover

            self.app.from_thread(partial(deliver, *discover(catalog)))

        Thread(target=read, daemon=True).start()

    def read_cluster_if_needed(self, document: Document) -> str:
        """What the answer is waiting for, if anything."""
        if not document.awaits_cluster:
            return ""
        self._read_cluster()
        return "Asking Slurm"

    def _partition_options(self) -> list[Option]:
        from llmplan.tui.views.listings import limit_of

        options, rows = [], self.document.catalog.partitions or ()
        for row in rows:
            nodes = f"{row.nodes_up} up, {row.nodes_idle} idle, {limit_of(row)}"
            is_alone = sum(other.name == row.name for other in rows) == 1
            for gpu in row.candidates or (None,):
                doubt = (
                    "" if row.gpu else " (if that is the card)" if gpu else f" ({row.gres_type or 'no type'}: set gpu)"
                )
                changes = {"partition": row.name} | (
                    {"gpu": gpu} if gpu and not (row.gpu and is_alone and "gpu" not in self.document.texts) else {}
                )
                detail = f"{row.gpus_per_node} × {gpu or 'unknown'}{doubt}, {nodes}"
                options.append(Option(row.name, detail, partial(self.app.editing.apply, changes)))
        return options

    def do_choose_partition(self) -> None:
        self._read_cluster()
        self.app.dialog = Picker("Choose a partition", self._partition_options, empty=lambda: self._cluster_problem)

    def _track(self, measure: Measure) -> None:
        self._show("Run", self.app.extras._replace(measure=measure))

    def _track_log(self, path: Path) -> None:
        from llmplan.tui.files.logs import measure_file
        from llmplan.tui.render.spans import progress_bar

        read: dict[object, tuple[Measurement, str]] = {}

        def measure(job: Job) -> "tuple[Measurement, str]":
            """The log is read again only if what turns its steps into tokens has changed."""
            question = (job.data.global_batch, job.data.seq_len, job.cluster.gpus)
            if question not in read:
                measurement, form = measure_file(
                    job, path, lambda *counts: heartbeat(f"Reading {progress_bar(*counts)}")
                )
                read.clear()
                read[question] = measurement, f"{path.name}, a {form} log"
            return read[question]

        self._track(measure)

    def do_track_log(self) -> None:
        options = [
            Option(str(path), "", partial(self._track_log, path))
            for path in nearby(Path(), ".out", ".log", ".err", ".txt")
        ]
        self.app.dialog = Picker(
            "Read a log",
            lambda: options,
            other=lambda text: [Option(text, "as a path", lambda: self._track_log(user_path(text)))],
            empty=lambda: "No logs here. Type a path.",
        )

    def do_track_step_time(self) -> None:
        from llmplan.tui.files.logs import typed_step_time

        def accept(text: str) -> None:
            typed_step_time(self.job, text)
            self._track(lambda job: (typed_step_time(job, text), "your step time"))

        self.app.dialog = Prompt("Step time", "Seconds for one optimizer step.", accept)

    def do_track_speed(self) -> None:
        from llmplan.tui.files.logs import typed_speed

        def accept(text: str) -> None:
            measurement = typed_speed(text)
            self._track(lambda job: (measurement, "your speed"))

        self.app.dialog = Prompt("Speed", "Tokens a second on each GPU.", accept)

"""What a scenario names and the keys' thread must not wait for: a model on the hub, or a data file to measure."""

from collections.abc import Callable
from functools import partial
from threading import Thread

from llmplan.catalogs.readers.huggingface.hub import fetch_config
from llmplan.catalogs.scenarios.datasets import measure
from llmplan.engine.errors import InputError
from llmplan.tui.app.host import Host

PAUSE_S = 0.8  # so that the start of a name is not sent


class Lookups:
    def __init__(self, app: Host) -> None:
        self._app = app
        self._wanted = ""
        self._failures: dict[str, str] = {}

    def _needed(self) -> tuple[str, Callable[[], object], float] | None:
        document = self._app.document
        if hub_id := document.unfetched_model:
            return f"Looking for {hub_id} on the hub", partial(fetch_config, hub_id, document.catalog), PAUSE_S
        if path := document.unmeasured_file:
            return (
                f"Measuring {path} for {document.job.model.name}",
                partial(measure, path, document.job, document.folder),
                0.01,
            )
        return None

    def status(self) -> str:
        """Of what the document lacks, whose lookup this starts. Empty if it lacks nothing."""
        wanted, work, pause_s = self._needed() or ("", None, 0)
        if work and wanted != self._wanted and wanted not in self._failures:
            self._app.set_timer(pause_s, partial(self._start, wanted, work))
        self._wanted = wanted
        return self._failures.get(wanted, f"{wanted}…") if wanted else ""

    def _start(self, wanted: str, work: Callable[[], object]) -> None:
        if wanted == self._wanted:
            Thread(target=self._look_up, args=(wanted, work), daemon=True).start()

    def _look_up(self, wanted: str, work: Callable[[], object]) -> None:
        try:
            work()
        except InputError as error:
            self._failures[wanted] = str(error)
        self._app.from_thread(self._app.document.evaluate)

"""Looks a model up on the hub once typing pauses, and off the keys' thread."""

from functools import partial
from threading import Thread

from llmplan.catalogs.readers.huggingface.hub import fetch_config
from llmplan.engine.errors import InputError
from llmplan.tui.app.host import Host

PAUSE_S = 0.8  # so that the start of a name is not sent


class HubLookups:
    def __init__(self, app: Host) -> None:
        self._app = app
        self._wanted: str | None = None
        self._failures: dict[str, str] = {}

    def status(self) -> str:
        """Of the model that the document lacks, whose lookup this starts. Empty if it lacks none."""
        wanted = self._app.document.unfetched_model
        if wanted and wanted != self._wanted and wanted not in self._failures:
            self._app.set_timer(PAUSE_S, partial(self._start, wanted))
        self._wanted = wanted
        return self._failures.get(wanted, f"Looking for {wanted} on the hub…") if wanted else ""

    def _start(self, hub_id: str) -> None:
        if hub_id == self._wanted:
            Thread(target=self._fetch, args=(hub_id,), daemon=True).start()

    def _fetch(self, hub_id: str) -> None:
        try:
            fetch_config(hub_id, self._app.document.catalog)
        except InputError as error:
            self._failures[hub_id] = str(error)
        self._app.from_thread(self._app.document.evaluate)

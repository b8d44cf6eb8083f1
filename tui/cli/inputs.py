"""From a command's files and flags to jobs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from llmplan.catalogs import load_catalog, with_model_of
from llmplan.catalogs.text import in_file
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.tui.files.scenarios import read_scenario


class Inputs:
    """The catalog is loaded once, and Slurm asked at most once, however many files there are."""

    def __init__(self, flags: Mapping[str, object]) -> None:
        self._flagged = Scenario(**flags)
        self.flags = self._flagged.given()
        self.catalog = load_catalog()

    @cached_property
    def _catalog_with_cluster(self) -> Catalog:
        from llmplan.catalogs.cluster.discovery import discover

        return replace(self.catalog, partitions=discover(self.catalog).partitions)

    def model_folder(self, file: str | None) -> Path:
        """A model's path is relative to the file that names it; one in a flag, to the working folder."""
        return Path() if file is None or "model" in self.flags else Path(file).parent

    def job(self, file: str | None, /, **changes: object) -> Job:
        scenario = read_scenario(Path(file)).scenario if file is not None else Scenario()
        folder = Path() if "model" in changes else self.model_folder(file)
        try:
            scenario = scenario.overridden_by(self._flagged).changed(**changes)
            catalog = self._catalog_with_cluster if scenario.partition else self.catalog
            return resolve(scenario, with_model_of(scenario, catalog, folder))
        except InputError as error:
            raise (error if file is None or error.key in self.flags else in_file(file, error)) from None


def title_of(job: Job, file: str | None) -> str:
    return job.scenario.name or (Path(file).stem if file else job.model.name)

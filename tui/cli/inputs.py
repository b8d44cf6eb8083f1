"""From a command's files and flags to jobs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from llmplan.catalogs import load_catalog, with_model_of
from llmplan.catalogs.text import in_file
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.tui.cli.output import tell
from llmplan.tui.files.scenarios import ScenarioFile, read_scenario

if TYPE_CHECKING:
    from llmplan.catalogs.trainers import Imported

# Flags that say how much data there is, so that a config's own data files are not measured.
_DATA_KEYS = ("tokens", "tokens_per_param", "tokens_per_example")


class Inputs:
    """The catalog is loaded once, each file read once, and Slurm asked at most once."""

    def __init__(self, flags: Mapping[str, object], *, data: str | None = None, explains_configs: bool = True) -> None:
        """`data` is a file to measure, in place of any that a trainer's config names."""
        self._flagged = Scenario(**flags)
        self.flags = self._flagged.given()
        self.catalog = load_catalog()
        self._data, self._explains_configs = data, explains_configs
        self._files: dict[str, ScenarioFile] = {}
        self._measured: dict[str | None, dict[str, object]] = {}

    @cached_property
    def _catalog_with_cluster(self) -> Catalog:
        from llmplan.catalogs.cluster.discovery import discover

        return replace(self.catalog, partitions=discover(self.catalog).partitions)

    def _read(self, file: str) -> ScenarioFile:
        if file not in self._files:
            self._files[file] = read_scenario(Path(file), self.catalog)
        return self._files[file]

    def imported(self, file: str | None) -> "Imported | None":
        return None if file is None else self._read(file).imported

    def model_folder(self, file: str | None) -> Path:
        """A model's path is relative to the file that names it; one in a flag, to the working folder."""
        return Path() if file is None or "model" in self.flags else self._read(file).folder

    def unmeasured_job(self, file: str | None, /, **changes: object) -> Job:
        scenario = self._read(file).scenario if file is not None else Scenario()
        folder = Path() if "model" in changes else self.model_folder(file)
        try:
            scenario = scenario.overridden_by(self._flagged).changed(**changes)
            catalog = self._catalog_with_cluster if scenario.partition else self.catalog
            return resolve(scenario, with_model_of(scenario, catalog, folder))
        except InputError as error:
            raise (error if file is None or error.key in self.flags else in_file(file, error)) from None

    def _measure(self, file: str | None, job: Job) -> dict[str, object]:
        imported = self.imported(file)
        named = imported.data_files if imported and not self._flagged.has(*_DATA_KEYS) else ()
        if not (paths := (Path(self._data),) if self._data else named):
            return {}
        from llmplan.tui.cli.measuring import measured_keys

        try:
            keys = measured_keys(paths, job, self.model_folder(file), imported.max_examples if imported else None)
        except InputError as error:
            if self._data:
                raise
            tell(f"Note: The data was not measured. {error}")
            return {}
        return {key: value for key, value in keys.items() if not self._flagged.has(key, *rivals_of(key))}

    def job(self, file: str | None, /, **changes: object) -> Job:
        """Flags override what was measured, which overrides the file."""
        job = self.unmeasured_job(file, **changes)
        is_first = file not in self._measured
        if is_first:
            self._measured[file] = self._measure(file, job)
        if measured := self._measured[file]:
            job = job.changed(**measured).changed(**changes)
        if is_first and self._explains_configs and (imported := self.imported(file)):
            from llmplan.tui.views.imported import gaps, reading_notes

            for note in (*gaps(imported, job), *reading_notes(imported)):
                tell(f"Note: {note}")
        return job


def title_of(job: Job, file: str | None) -> str:
    return job.scenario.name or (Path(file).stem if file else job.model.name)

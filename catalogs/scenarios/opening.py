"""Opening files as jobs: for the commands, with their flags, and for the Python API."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from llmplan.catalogs.data.loading import load_catalog
from llmplan.catalogs.file_kinds import names_a_file
from llmplan.catalogs.readers.huggingface.outside import with_model_of
from llmplan.catalogs.scenarios.datasets import dataset_file, published_keys
from llmplan.catalogs.scenarios.files import (
    DATA_KEYS,
    ScenarioFile,
    less_flagged,
    moved_model_path,
    read_scenario,
    with_model_moved,
)
from llmplan.catalogs.scenarios.programmes import ProgrammeSource, Resolver
from llmplan.catalogs.text import in_file
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import LENGTH_KEYS, PATH_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.site_defaults import site_keys_for

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported
    from llmplan.engine.questions.data_set import DataSet


class Opener:
    """The catalog is loaded once, each file read once, and Slurm asked at most once."""

    def __init__(
        self,
        flags: Mapping[str, object],
        stage: str | None = None,
        *,
        data: str | None = None,
        catalog: Catalog | None = None,
        reads_cluster: bool = False,
    ) -> None:
        """`data` is a file to measure, in place of any that a trainer's config names.

        Slurm is asked if a scenario names a partition, or with `reads_cluster`.
        """
        self.stage, self._reads_cluster = stage, reads_cluster
        self.flagged = Scenario(**flags)
        self.flags = self.flagged.given()
        self.catalog = catalog or load_catalog()
        self.data_file = data
        self._with_cluster: Catalog | None = None
        self._files: dict[str, ScenarioFile] = {}
        self._programmes: dict[str, Programme] = {}
        self._jobs: dict[str | None, Job] = {}
        self._measured: dict[str | None, dict[str, object]] = {}

    def _catalog_for(self, *scenarios: Scenario) -> Catalog:
        """Where the site's catalog names the GPU, the answer doesn't wait long for Slurm."""
        filled = [site_keys_for(each, self.catalog) | each.given() for each in scenarios]
        if not self._reads_cluster and not any("partition" in keys for keys in filled):
            return self.catalog
        if self._with_cluster is None:
            from llmplan.catalogs.readers.cluster.discovery import with_cluster
            from llmplan.catalogs.readers.cluster.programs import BRIEF_TIMEOUT_S, TIMEOUT_S

            described = self.catalog.partition_defaults or self.catalog.defaults.gpu
            is_optional = described and not self._reads_cluster and all("gpu" in keys for keys in filled)
            self._with_cluster = with_cluster(self.catalog, BRIEF_TIMEOUT_S if is_optional else TIMEOUT_S)
        return self._with_cluster

    def _read(self, file: str) -> ScenarioFile:
        if file not in self._files:
            self._files[file] = read_scenario(Path(file), self.catalog)
        return self._files[file]

    def imported(self, file: str | None) -> "Imported | None":
        return None if file is None else self._read(file).imported

    def max_examples(self, file: str | None) -> int | None:
        """The cap that a trainer's config puts on its data."""
        imported = self.imported(file)
        return imported.max_examples if imported else None

    def column_roles(self, file: str | None) -> Mapping[str, str]:
        imported = self.imported(file)
        return imported.columns if imported else {}

    def has_stages(self, file: str | None) -> bool:
        return file is not None and bool(self._read(file).stages)

    def is_whole(self, file: str | None) -> bool:
        """Whether the file has stages, and none was chosen."""
        return self.stage is None and self.has_stages(file)

    @contextmanager
    def naming(self, file: str | None) -> Iterator[None]:
        """Errors inside it name the file, unless a flag is at fault."""
        try:
            yield
        except InputError as error:
            raise (error if file is None or error.key in self.flags else in_file(file, error)) from None

    def index(self, file: str | None) -> int | None:
        """Of the stage that was chosen. None for a file that has no stages."""
        written = self._read(file).programme if file is not None else Programme(Scenario())
        with self.naming(file):
            if self.stage is not None:
                return written.index(self.stage)
            if len(written.stages) > 1:
                raise InputError(f"this takes one stage, so add --stage NAME; the stages are {written.some_names}")
        return 0 if written.stages else None

    def programme(self, file: str | None) -> Programme:
        """With the flags, and checked. A file that has no stages is a programme of none."""
        if file is None or not self.has_stages(file):
            return Programme(self.job(file).scenario)
        if file not in self._programmes:
            flagged = with_model_moved(self.flagged, Path(), self._read(file).folder)
            index = None if self.stage is None else self.index(file)
            with self.naming(file):
                programme = self._read(file).programme.overridden_by(flagged, index)
                programme.check()
            self._programmes[file] = programme
        return self._programmes[file]

    def _resolver(self, file: str | None) -> Resolver:
        programme = self.programme(file)
        return Resolver(self._catalog_for(programme.shared, *programme.stages), self.model_folder(file), fetches=True)

    def source(self, file: str | None) -> ProgrammeSource:
        self.jobs(file)  # so that what is wrong with one is said with the file's name
        return ProgrammeSource(self.programme(file), self._resolver(file))

    def jobs(self, file: str | None) -> list[Job]:
        if not self.has_stages(file):
            return [self.job(file)]
        programme, resolver = self.programme(file), self._resolver(file)
        with self.naming(file):
            return resolver.jobs(programme)

    def _folder_of(self, key: str, file: str | None) -> Path:
        """A path is relative to the file that names it; one in a flag, to the working folder."""
        is_flagged = key in self.flags and not self.has_stages(file)  # for stages, the flag's path is moved
        return Path() if file is None or is_flagged else self._read(file).folder

    def model_folder(self, file: str | None) -> Path:
        """What a job's model is relative to. The other models' paths are made to start there too."""
        return self._folder_of("model", file)

    def unmeasured_job(self, file: str | None, /, **changes: object) -> Job:
        if (index := self.index(file)) is None:
            written = self._read(file).scenario if file is not None else Scenario()
            programme = Programme(written.overridden_by(self.flagged))
        else:
            programme = self.programme(file)
        folder = Path() if "model" in changes else self.model_folder(file)
        with self.naming(file), programme.naming(index):
            scenario = programme.scenario(index).changed(**changes)
            for key in PATH_KEYS[1:]:
                if (name := getattr(scenario, key)) and not self.catalog.has_model(name):
                    own_folder = Path() if key in changes else self._folder_of(key, file)
                    scenario = scenario.changed(**{key: moved_model_path(name, own_folder, folder)})
            if imported := self.imported(file):
                scenario = imported.settled(scenario)
            return resolve(scenario, with_model_of(scenario, self._catalog_for(scenario), folder))

    def measured_keys(self, paths: Sequence[Path], job: Job, file: str | None) -> dict[str, object]:
        from llmplan.catalogs.readers.datasets.measuring import measure_files
        from llmplan.catalogs.readers.datasets.tokens import counter_of

        data = measure_files(paths, counter_of(job, self.model_folder(file)), roles=self.column_roles(file))
        return self.keys_for(data, job, file)

    def keys_for(self, data: "DataSet", job: Job, file: str | None) -> dict[str, object]:
        """With any sets that the config names and that are not on disk."""
        imported = self.imported(file)
        others = imported.published_sizes if imported and not (self.data_file or job.scenario.dataset) else ()
        return data.keys_for(job.scenario, self.max_examples(file), others)

    def explain(self, file: str | None, job: Job) -> None:
        """Called once for each file, when its job is first made."""

    def _measure(self, file: str | None, job: Job) -> dict[str, object]:
        imported, scenario = self.imported(file), job.scenario
        if self.data_file:
            return less_flagged(self.measured_keys([Path(self.data_file)], job, file), self.flags)
        if scenario.dataset:
            said = self.flags if imported else scenario.given()
            if not said.keys().isdisjoint(DATA_KEYS):
                return {}
            path = dataset_file(scenario, self.model_folder(file))
            if path is None and "dataset" in self.flags and names_a_file(scenario.dataset):
                raise InputError(f"no such file: {quoted(str(self.flags['dataset']))}", "dataset")
            return less_flagged(self.measured_keys([path], job, file) if path else published_keys(scenario), said)
        named = imported.data_files if imported and not self.flagged.has(*DATA_KEYS) else ()
        return less_flagged(self.measured_keys(named, job, file), self.flags) if named else {}

    def job(self, file: str | None, /, **changes: object) -> Job:
        """Flags override what was measured, which overrides the file."""
        if not changes and file in self._jobs:
            return self._jobs[file]
        job = self.unmeasured_job(file, **changes)
        is_first = file not in self._measured
        if is_first:
            self._measured[file] = self._measure(file, job)
        if measured := self._measured[file]:
            job = job.changed(**measured).changed(**changes)
            if (imported := self.imported(file)) and imported.never_cuts and not job.scenario.seq_len:
                job = job.changed(seq_len=job.scenario.longest_example)
        if is_first:
            self.explain(file, job)
        if not changes:
            self._jobs[file] = job
        return job

    def data_notes(self, file: str | None) -> Sequence[str]:
        """On the data sets that a config names and that are not on disk, unless a flag has said how much there is."""
        imported = self.imported(file)
        return (
            imported.data_notes
            if imported and not self.data_file and not self.flagged.has("dataset", *LENGTH_KEYS)
            else ()
        )

    def named_jobs(self, file: str | None) -> list[tuple[str, Job]]:
        """Each stage of the file, or the one that was chosen, or the file's one scenario."""
        if self.is_whole(file):
            if self.data_file:
                raise InputError("--data is for one stage; add --stage NAME")
            return list(zip(self.programme(file).names, self.jobs(file), strict=True))
        job = self.job(file)
        return [(self.stage_name(file) or self.title(file), job)]

    def stage_name(self, file: str | None) -> str:
        """Of the stage that was chosen. Empty for a file that has no stages."""
        index = self.index(file)
        return "" if index is None else self.programme(file).names[index]

    def title(self, file: str | None) -> str:
        return self.programme(file).shared.name or (Path(file).stem if file else self.job(file).model.name)


class OpenedScenario(NamedTuple):
    scenario: Scenario
    catalog: Catalog  # with the model and any partitions that the file names
    notes: tuple[str, ...]  # for a trainer's config: what was assumed, and what was left out


def open_scenario(
    path: str | Path, /, *, stage: str | None = None, catalog: Catalog | None = None, **keys: object
) -> OpenedScenario:
    """A scenario file or a trainer's config, as `llmplan plan` reads it. `keys` override it, as flags do."""
    opener, file = Opener(keys, stage, catalog=catalog), str(path)
    job, imported = opener.job(file), opener.imported(file)
    notes = (*imported.assumed, *imported.ignored, *opener.data_notes(file)) if imported else ()
    return OpenedScenario(job.scenario, job.catalog, notes)

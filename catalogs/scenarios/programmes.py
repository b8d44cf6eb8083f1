"""A programme with what its stages need to become jobs: the catalog, and the folder that its paths start from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from llmplan.catalogs.readers.huggingface.outside import with_model_of
from llmplan.catalogs.scenarios.datasets import with_dataset
from llmplan.catalogs.scenarios.files import moved_model_path
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.budgets import GPU_HOURS, NODE_HOURS, Grant
from llmplan.engine.inputs.keys import MODEL_KEYS, PATH_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.jobs.objective import NO_REWARD_MODEL
from llmplan.engine.jobs.site_defaults import NAMES_OF_THE_SITE
from llmplan.engine.programme.searches import Searches
from llmplan.engine.progress import heartbeat

if TYPE_CHECKING:
    from llmplan.engine.programme.schedule import Schedule


def filled_by_site(job: Job) -> dict[str, object]:
    scenario = job.scenario
    keys = {key: getattr(scenario, key) for key in job.site_keys if key not in NAMES_OF_THE_SITE}
    if job.partition:
        of_slurm = {"gpu": job.cluster.gpu.id, "gpus_per_node": job.cluster.gpus_per_node, "job_limit": job.job_limit_s}
        keys |= {key: value for key, value in of_slurm.items() if value and not scenario.has(key)}
    grant, tariff = scenario.budget, job.budget_tariff
    if isinstance(grant, Grant) and tariff and grant.unit not in (GPU_HOURS, NODE_HOURS):
        rate, unit = (tariff.per_gpu_hour, GPU_HOURS) if tariff.per_gpu_hour else (tariff.per_node_hour, NODE_HOURS)
        keys["budget"] = Grant(grant.amount / rate, unit)
    return keys


@dataclass(frozen=True, eq=False)
class Resolver:
    catalog: Catalog
    folder: Path
    fetches: bool = False  # from the hub and from data files, which the keys' thread must not wait for
    # Kept, so that a config.json is not read again for each stage, or at each key.
    _with_models: dict[tuple[str, ...], Catalog] = field(default_factory=dict)

    def _catalog_for(self, scenario: Scenario) -> Catalog:
        names = tuple(name for key in MODEL_KEYS if (name := getattr(scenario, key)) not in (None, NO_REWARD_MODEL))
        if (catalog := self._with_models.get(names)) is None:
            catalog = with_model_of(scenario, self.catalog, self.folder, fetches=self.fetches)
            # A name that is not known is looked for again, as its file may yet appear.
            if all(name in catalog.outside_models or catalog.has_model(name) for name in names):
                self._with_models[names] = catalog
        return catalog

    def job(self, programme: Programme, index: int | None) -> Job:
        with programme.naming(index):
            scenario = programme.scenario(index)
            job = resolve(scenario, self._catalog_for(scenario))
            return with_dataset(job, self.folder, waits=self.fetches)

    def jobs(self, programme: Programme) -> list[Job]:
        jobs = []
        for index in programme.indices:
            heartbeat()
            jobs.append(self.job(programme, index))
        return jobs

    def self_contained(self, programme: Programme) -> Programme:
        """With what this site filled in, so that it means the same anywhere."""
        filled = []
        for index in programme.indices:
            try:
                filled.append(filled_by_site(self.job(programme, index)))
            except InputError:  # work in progress is saved as it is
                filled.append({})
        agreed = {key: value for key, value in filled[0].items() if all(each.get(key) == value for each in filled)}
        stages = (
            stage.with_read_values({key: value for key, value in keys.items() if key not in agreed})
            for stage, keys in zip(programme.stages, filled, strict=False)
        )
        return Programme(programme.shared.with_read_values(agreed), tuple(stages))

    def moved(self, programme: Programme, to_folder: Path) -> Programme:
        """For saving elsewhere: each path to a model or to data still leads to it."""

        def moved(scenario: Scenario) -> Scenario:
            paths = {
                key: moved_model_path(name, self.folder, to_folder)
                for key in PATH_KEYS
                if (name := getattr(scenario, key)) and (key not in MODEL_KEYS or self._is_outside(key, name))
            }
            return scenario.changed(**paths) if paths else scenario

        return Programme(moved(programme.shared), tuple(map(moved, programme.stages)))

    def _is_outside(self, key: str, name: str) -> bool:
        return not self.catalog.has_model(name) or name in self._catalog_for(Scenario(**{key: name})).outside_models


class ProgrammeSource(NamedTuple):
    """All that a thread needs to plan a file's stages, or its one scenario."""

    programme: Programme
    resolver: Resolver

    def jobs(self) -> list[Job]:
        return self.resolver.jobs(self.programme)

    def schedule(self, searches: Searches | None = None) -> "Schedule":
        from llmplan.engine.programme.schedule import schedule_of  # a plain scenario's start doesn't pay for it

        return schedule_of(self.programme, self.jobs(), searches)

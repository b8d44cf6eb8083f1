"""A programme with what its stages need to become jobs: the catalog, and the folder that its paths start from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from llmplan.catalogs import with_model_of
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import NOT_INHERITED, OF_THE_WHOLE, Programme, programme_of
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.planning import Plan
from llmplan.engine.programme.searches import Searches
from llmplan.engine.progress import heartbeat
from llmplan.tui.files.scenarios import MODEL_KEYS, moved_model_path

if TYPE_CHECKING:
    from llmplan.engine.programme.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Resolver:
    catalog: Catalog
    folder: Path
    # Kept, so that a config.json is not read again for each stage, or at each key.
    _with_models: dict[tuple[str | None, str | None], Catalog] = field(default_factory=dict)

    def _catalog_for(self, scenario: Scenario) -> Catalog:
        names = scenario.model, scenario.teacher
        if (catalog := self._with_models.get(names)) is None:
            catalog = with_model_of(scenario, self.catalog, self.folder)
            # A name that is not known is looked for again, as its file may yet appear.
            if all(name in catalog.outside_models or catalog.has_model(name) for name in names if name):
                self._with_models[names] = catalog
        return catalog

    def job(self, programme: Programme, index: int | None) -> Job:
        with programme.naming(index):
            scenario = programme.scenario(index)
            return resolve(scenario, self._catalog_for(scenario))

    def jobs(self, programme: Programme) -> list[Job]:
        jobs = []
        for index in programme.indices:
            heartbeat()
            jobs.append(self.job(programme, index))
        return jobs

    def moved(self, programme: Programme, to_folder: Path) -> Programme:
        """For saving elsewhere: each path to a model still leads to it."""

        def moved(scenario: Scenario) -> Scenario:
            paths = {
                key: moved_model_path(name, self.folder, to_folder)
                for key in MODEL_KEYS
                if (name := getattr(scenario, key)) and self._is_outside(key, name)
            }
            return scenario.changed(**paths) if paths else scenario

        return Programme(moved(programme.shared), tuple(map(moved, programme.stages)))

    def _is_outside(self, key: str, name: str) -> bool:
        return not self.catalog.has_model(name) or name in self._catalog_for(Scenario(**{key: name})).outside_models


class Source(NamedTuple):
    """All that a thread needs to plan a file's stages, or its one scenario."""

    programme: Programme
    resolver: Resolver

    def jobs(self) -> list[Job]:
        return self.resolver.jobs(self.programme)

    def schedule(self, searches: Searches | None = None) -> "Schedule":
        from llmplan.engine.programme.schedule import schedule_of  # a plain scenario's start doesn't pay for it

        return schedule_of(self.programme, self.jobs(), searches)


def _as_items(title: str, programme: Programme, *, is_alone: bool) -> list[tuple[str, Scenario]]:
    """Each stage with all its keys, and with what it waits for spelt out."""
    if not programme.stages:
        return [(title, programme.shared.changed(after=None))]
    names = [name if is_alone else f"{title}: {name}"[:200] for name in programme.names]
    return [
        (name, programme.scenario(index).changed(after=[names[other] for other in programme.waits[index]]))
        for index, name in enumerate(names)
    ]


def request_items(titled: Sequence[tuple[str, Source]]) -> tuple[list[tuple[str, Plan]], list[tuple[str, "Schedule"]]]:
    """An allocation request's items, one for each scenario or stage, and the calendars that go with them."""
    items: list[tuple[str, Plan]] = []
    calendars, searches = [], Searches()
    for title, source in titled:
        programme, jobs = source.programme, source.jobs()
        names = [f"{title}: {name}" if len(titled) > 1 else name for name in programme.names] or [title]
        items += zip(names, searches.plans(jobs), strict=True)
        if programme.has_calendar:
            calendars.append((title, source.schedule(searches)))
    return items, calendars


def joined(sources: Sequence[tuple[str, Source]], folder: Path) -> Programme:
    """The files of an allocation request as one file of stages, to be saved in that folder."""
    titled = [(title, source.resolver.moved(source.programme, folder)) for title, source in sources]
    if len(titled) == 1 and titled[0][1].stages:
        return titled[0][1]
    staged = [programme for _, programme in titled if programme.stages]
    items = [item for title, programme in titled for item in _as_items(title, programme, is_alone=len(staged) == 1)]
    programme = programme_of(items)
    return _under_limits_of(staged[0].shared, programme) if len(staged) == 1 else programme


def _under_limits_of(top: Scenario, programme: Programme) -> Programme:
    """What one file said of its whole stays at the top, where its stages had each been given a copy."""
    whole = {key: value for key, value in top.given().items() if key in (*NOT_INHERITED, *OF_THE_WHOLE)}
    if top.max_gpus and any(programme.scenario(index).gpus > top.max_gpus for index in programme.indices):
        del whole["max_gpus"]
    stages = (
        stage.changed(**{key: None for key in OF_THE_WHOLE if key in whole and getattr(stage, key) == whole[key]})
        for stage in programme.stages
    )
    return Programme(programme.shared.overridden_by(Scenario.model_construct(**whole)), tuple(stages))

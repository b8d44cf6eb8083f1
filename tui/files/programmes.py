"""The files of an allocation request: as its items, and joined into one file of stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llmplan.catalogs.scenarios.programmes import ProgrammeSource
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import NOT_INHERITED, OF_THE_WHOLE, Programme, programme_of
from llmplan.engine.planning import Plan
from llmplan.engine.programme.searches import Searches

if TYPE_CHECKING:
    from llmplan.engine.programme.schedule import Schedule


def _as_items(title: str, programme: Programme, *, is_alone: bool) -> list[tuple[str, Scenario]]:
    """Each stage with all its keys, and with what it waits for spelt out."""
    if not programme.stages:
        return [(title, programme.shared.changed(after=None))]
    names = [name if is_alone else f"{title}: {name}"[:200] for name in programme.names]
    return [
        (name, programme.scenario(index).changed(after=[names[other] for other in programme.waits[index]]))
        for index, name in enumerate(names)
    ]


def request_items(
    titled: Sequence[tuple[str, ProgrammeSource]],
) -> tuple[list[tuple[str, Plan]], list[tuple[str, "Schedule"]]]:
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


def joined(sources: Sequence[tuple[str, ProgrammeSource]], folder: Path) -> Programme:
    """The files of an allocation request as one file of stages, to be saved in that folder."""
    titled = [
        (title, resolver.moved(resolver.self_contained(programme), folder)) for title, (programme, resolver) in sources
    ]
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

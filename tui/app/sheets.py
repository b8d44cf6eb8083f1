"""A document's text as it was typed: a table of shared keys, and one for each stage. Changes make a new one."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS, keys_in, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.schedule_kinds import MAX_STAGES, STAGE_NAMES
from llmplan.engine.inputs.stages import Programme, check_count, in_stage, name_key, stage_name, unused_name
from llmplan.tui.files.matching import origins

Texts = dict[str, str]

# What a scenario takes with it on becoming the first stage. A stage can't unset a shared key, so these,
# which seldom suit a second stage, are not left among them.
_OF_ONE_RUN = {
    *(key for panel in ("Data", "Batch", "Objective", "Layout") for key in keys_in(panel)),
    *("method", "framework", "repeat", "measured_tokens_per_s_per_gpu", "speed_factor"),
}


def texts_of(values: Mapping[str, object]) -> Texts:
    return {key: KEYS[key].kind.text(value) for key, value in values.items()}


def changed_texts(texts: Texts, changes: Mapping[str, str]) -> Texts:
    """Empty text unsets a key. Any other clears its rivals."""
    gone = {*changes, *(rival for key, text in changes.items() if text for rival in rivals_of(key))}
    kept = {key: text for key, text in texts.items() if key not in gone}
    return kept | {key: text for key, text in changes.items() if text}


@lru_cache(maxsize=4 * MAX_STAGES)
def _scenario_of(texts: tuple[tuple[str, str], ...]) -> Scenario:
    """Kept, so that a key in one stage doesn't have all the others read again."""
    return Scenario(**dict(texts))


def _awaited(texts: Texts) -> tuple[str, ...]:
    with suppress(InputError):
        return tuple(STAGE_NAMES.parse(texts.get("after", "")))
    return ()


def _redirected(texts: Texts, name: str, to_names: Sequence[str]) -> Texts:
    """With `to_names` in the place of that name in its `after`."""
    if "after" not in texts or name_key(name) not in map(name_key, awaited := _awaited(texts)):
        return texts
    names = [each for old in awaited for each in (to_names if name_key(old) == name_key(name) else [old])]
    with suppress(InputError):  # a name that is too long is reported in its own field
        return texts | {"after": STAGE_NAMES.text(names)}
    return texts


class Sheets(NamedTuple):
    shared: Texts
    stages: tuple[Texts, ...] = ()

    @classmethod
    def of(cls, programme: Programme) -> "Sheets":
        return cls(texts_of(programme.shared.given()), tuple(texts_of(stage.given()) for stage in programme.stages))

    def programme(self) -> Programme:
        shared, stages = Scenario(**self.shared), []
        for index, texts in enumerate(self.stages):
            with in_stage(index, texts.get("name")):
                stages.append(_scenario_of(tuple(texts.items())))
        return Programme(shared, tuple(stages))

    def name(self, index: int) -> str:
        return stage_name(index, self.stages[index].get("name"))

    def unused_name(self, wish: str) -> str:
        return unused_name(wish, {name_key(self.name(index)) for index in range(len(self.stages))})

    def table(self, index: int | None) -> Texts:
        return self.shared if index is None else self.stages[index]

    def _redirecting(self, name: str, to_names: Sequence[str]) -> "Sheets":
        stages = tuple(_redirected(texts, name, to_names) for texts in self.stages)
        return Sheets(_redirected(self.shared, name, to_names), stages)

    def changed(self, index: int | None, changes: Mapping[str, str]) -> "Sheets":
        """Those that wait for a stage go on doing so under its new name."""
        texts = changed_texts(self.table(index), changes)
        if index is None:
            return Sheets(texts, self.stages)
        sheets = Sheets(self.shared, (*self.stages[:index], texts, *self.stages[index + 1 :]))
        return sheets._redirecting(self.name(index), [sheets.name(index)]) if "name" in changes else sheets

    def staged(self) -> "Sheets":
        """A plain scenario as a programme of one stage."""
        own = {key: text for key, text in self.shared.items() if key in _OF_ONE_RUN}
        shared = {key: text for key, text in self.shared.items() if key not in own}
        return self if self.stages else Sheets(shared, ({"name": "main", **own},))

    def _named_where_awaited(self) -> "Sheets":
        """A stage that is waited for by its number keeps that as its name, since its place is about to change."""
        awaited = {name for texts in (self.shared, *self.stages) if "after" in texts for name in _awaited(texts)}
        sheets = self
        for index, texts in enumerate(self.stages):
            if (number := str(index + 1)) in awaited and "name" not in texts:
                sheets = sheets.changed(index, {"name": f"stage {number}"})
            elif number in awaited and all(other.get("name") != number for other in self.stages):
                sheets = sheets._redirecting(number, [self.name(index)])
        return sheets

    def inserted(self, index: int, texts: Texts) -> "Sheets":
        check_count(len(self.stages) + 1)
        shared, stages = self._named_where_awaited()
        return Sheets(shared, (*stages[:index], texts, *stages[index:]))

    def removed(self, index: int) -> "Sheets":
        """Those that waited for it wait for what it waited for."""
        sheets = self._named_where_awaited()
        before = [sheets.name(index - 1)] if index and "after" not in sheets.shared else []
        has_own = "after" in sheets.stages[index]
        awaited = _awaited(sheets.stages[index]) if has_own else before
        shared, stages = sheets._redirecting(sheets.name(index), awaited)
        later = list(stages[index + 1 :])
        if has_own and later and "after" not in later[0] and "after" not in shared:
            later[0] = later[0] | {"after": stages[index]["after"]}
        return Sheets(shared, (*stages[:index], *later))._named_where_awaited()

    def moved(self, index: int, to_index: int) -> "Sheets":
        shared, stages = self._named_where_awaited()
        others = [*stages[:index], *stages[index + 1 :]]
        return Sheets(shared, (*others[:to_index], stages[index], *others[to_index:]))


def _merged_texts(opened: Texts, theirs: Texts, mine: Texts) -> Texts:
    return changed_texts(theirs, {key: mine.get(key, "") for key in opened | mine if mine.get(key) != opened.get(key)})


def _by_origin(opened: Sheets, side: Sheets, label: str) -> dict[Hashable, Texts]:
    """A stage's key is its index when the file was opened; a new one's is its name."""
    found: dict[Hashable, Texts] = {}
    for at, (source, texts) in enumerate(zip(origins(opened.stages, side.stages), side.stages, strict=True)):
        key = texts.get("name") if source is None else source
        found[(label, at) if key is None or key in found else key] = texts
    return found


def stage_versions(opened: Sheets, theirs: Sheets, mine: Sheets) -> list[tuple[Texts | None, ...]]:
    """Each stage as opened, on disk and here, with None where it is absent. If both sides reordered, mine leads."""
    sides = _by_origin(opened, theirs, "theirs"), _by_origin(opened, mine, "mine")
    kept_here = [key for key in sides[1] if isinstance(key, int)]
    leading, other = sides if kept_here == sorted(kept_here) else sides[::-1]
    order, place = list(leading), 0
    for key in other:
        if key not in leading:
            order.insert(place, key)
        place = order.index(key) + 1
    return [(opened.stages[key] if isinstance(key, int) else None, *(side.get(key) for side in sides)) for key in order]


def merged(opened: Sheets, theirs: Sheets, mine: Sheets) -> Sheets:
    """Both sides' changes. Mine wins a key that both changed; a stage that one removed stays if the other edited it."""
    stages = []
    for was, on_disk, here in stage_versions(opened, theirs, mine):
        if on_disk is not None and here is not None:
            stages.append(_merged_texts(was or {}, on_disk, here))
        elif (only := here if on_disk is None else on_disk) is not None and only != was:
            stages.append(only)
    return Sheets(_merged_texts(opened.shared, theirs.shared, mine.shared), tuple(stages))

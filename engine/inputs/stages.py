"""A programme: shared keys, and stages that each override them. With no stages, it is one plain scenario."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.formatting import first_of, listed
from llmplan.engine.inputs.keys import rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.schedule_kinds import MAX_STAGES

# At the top of a file these describe the whole, so no stage takes them over.
NOT_INHERITED = ("name", "notes")
# A flag, or a field of the app, puts these at the top, whichever stage is chosen.
OF_THE_WHOLE = ("max_gpus", "start", "budget", "deadline", "duration", "safe", "report_unit", "contingency")
_MOST_NAMES_LISTED = 8


class StageError(InputError):
    """A fault in one stage, which the message names."""

    def __init__(self, index: int, name: str, fault: InputError) -> None:
        super().__init__(f"stage {quoted(name)}: {fault}")
        self.index, self.fault = index, fault


@contextmanager
def in_stage(index: int, name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise StageError(index, stage_name(index, name), error) from None


def stage_name(index: int, name: object) -> str:
    """A stage that has no name goes by its number."""
    return str("" if name is None else name).strip() or str(index + 1)


def name_key(name: str) -> str:
    """Names that differ only in case or spacing are one name."""
    return " ".join(name.casefold().split())


def check_count(count: int) -> None:
    if count > MAX_STAGES:
        raise InputError(f"{count:,} stages are more than the limit of {MAX_STAGES}")


def read_stages(tables: Sequence[Mapping[str, object]]) -> tuple[Scenario, ...]:
    check_count(len(tables))
    stages = []
    for index, table in enumerate(tables):
        with in_stage(index, table.get("name")):
            stages.append(Scenario(**table))
    return tuple(stages)


def _without(scenario: Scenario, keys: Sequence[str]) -> Scenario:
    return scenario.changed(**dict.fromkeys(keys)) if scenario.has(*keys) else scenario


@dataclass(frozen=True)
class Programme:
    shared: Scenario
    stages: tuple[Scenario, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(stage_name(index, stage.name) for index, stage in enumerate(self.stages))

    @cached_property
    def _index_of(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for index, name in enumerate(self.names):
            if (first := found.setdefault(name_key(name), index)) != index:
                fault = InputError(f"stages {first + 1} and {index + 1} have the same name; change one", "name")
                raise StageError(index, name, fault)
        return found

    @property
    def some_names(self) -> str:
        return listed(first_of([quoted(name) for name in self.names], _MOST_NAMES_LISTED), "and")

    def index(self, name: str, key: str | None = None) -> int:
        """A stage by its name or, failing that, its number. `key` is what an error should name."""
        if not self.stages:
            raise InputError(f"there is no stage {quoted(name)}, as there are no [[stage]] tables", key)
        if (found := self._index_of.get(name_key(name))) is not None:
            return found
        if name in map(str, range(1, len(self.stages) + 1)):
            return int(name) - 1
        hint = did_you_mean(name, self._index_of, f"the stages are {self.some_names}")
        raise InputError(f"no stage is named {quoted(name)}; {hint}", key)

    @property
    def indices(self) -> Sequence[int | None]:
        """Of the stages. None stands for the one scenario of a file that has no stages."""
        return range(len(self.stages)) or (None,)

    def naming(self, index: int | None) -> AbstractContextManager[None]:
        """Errors inside it name the stage, if there is one."""
        return in_stage(index, self.names[index]) if self.stages and index is not None else nullcontext()

    def scenario(self, index: int | None) -> Scenario:
        """All that holds for a stage."""
        if index is None:
            return self.shared
        return _without(self.shared, NOT_INHERITED).overridden_by(self.stages[index])

    def _waits_of(self, index: int) -> tuple[int, ...]:
        own = self.stages[index].after
        if own is not None:
            with self.naming(index):
                return tuple(self.index(name, "after") for name in own)
        if self.shared.after is None:
            return (index - 1,) if index else ()
        awaited = tuple(self.index(name, "after") for name in self.shared.after)
        return () if index in awaited else awaited

    @cached_property
    def waits(self) -> tuple[tuple[int, ...], ...]:
        """For each stage, those that it waits for."""
        waits = tuple(map(self._waits_of, range(len(self.stages))))
        try:
            TopologicalSorter(dict(enumerate(waits))).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            path = ", which waits for ".join(quoted(self.names[index]) for index in circle[1:][:_MOST_NAMES_LISTED])
            if len(circle) > _MOST_NAMES_LISTED + 1:
                path += ", and so on"
            reason = f"goes in a circle: {quoted(self.names[circle[0]])} waits for {path}"
            if any(self.stages[index].after is None for index in circle):
                reason += ". A stage with no after waits for the one before it"
            culprit = next((index for index in circle if self.stages[index].after), circle[0])
            raise StageError(culprit, self.names[culprit], InputError(reason, "after")) from None
        return waits

    @property
    def has_calendar(self) -> bool:
        """Whether anything says when its stages run. Those of a saved allocation request are only a list."""
        is_placed = any(each.has("start", "max_gpus", "queue_wait") for each in (self.shared, *self.stages))
        return bool(self.stages) and (is_placed or any(self.waits))

    def most_gpus(self, index: int | None) -> int | None:
        """A stage's own max_gpus can only tighten the shared one."""
        own = None if index is None else self.stages[index].max_gpus
        return min(filter(None, (own, self.shared.max_gpus)), default=None)

    def check(self) -> None:
        """Raises InputError for a repeated or unknown name, a circle, or a stage that could never start."""
        _ = self._index_of, self.waits
        for index, stage in enumerate(self.stages):
            with self.naming(index):
                check_gpus(stage.gpus if stage.has("gpus") else self.shared.gpus, self.most_gpus(index))

    def changed(self, index: int | None, changes: Mapping[str, object]) -> "Programme":
        """With keys of one stage changed, or shared ones."""
        if index is None:
            return Programme(self.shared.changed(**changes), self.stages)
        return self._with_stage(index, self.stages[index].changed(**changes))

    def _with_stage(self, index: int, stage: Scenario) -> "Programme":
        return Programme(self.shared, (*self.stages[:index], stage, *self.stages[index + 1 :]))

    def overridden_by(self, flags: Scenario, index: int | None = None) -> "Programme":
        """Flags hold for every stage, whatever it sets itself; or, with an index, for that stage alone."""
        if index is not None:
            whole = _without(flags, [key for key in flags.given() if key not in OF_THE_WHOLE])
            stage = self.stages[index].overridden_by(_without(flags, OF_THE_WHOLE))
            return Programme(self.shared.overridden_by(whole), self._with_stage(index, stage).stages)
        keys = [key for key in flags.given() if key not in (*NOT_INHERITED, *OF_THE_WHOLE)]
        cleared = [*keys, *(rival for key in keys for rival in rivals_of(key))]
        return Programme(self.shared.overridden_by(flags), tuple(_without(stage, cleared) for stage in self.stages))


def check_gpus(gpus: int, most_gpus: int | None) -> None:
    if most_gpus and gpus > most_gpus:
        raise InputError(f"{gpus:,} is more than max_gpus ({most_gpus:,}), so it could never start", "gpus")


def programme_of(named: Sequence[tuple[str, Scenario]]) -> Programme:
    """Separate scenarios as stages that wait for nothing. Keys on which they all agree are shared."""
    first, *others = (scenario.given() for _, scenario in named)
    agreed = [key for key, value in first.items() if all(other.get(key) == value for other in others)]
    agreed = [key for key in agreed if key not in (*NOT_INHERITED, "after", "repeat")]
    stages, taken = [], set[str]()
    for name, scenario in named:
        taken.add(name_key(unique := unused_name(name, taken)))
        stages.append(_without(scenario, agreed).changed(name=unique, after=scenario.after or ()))
    check_count(len(stages))
    return Programme(_without(named[0][1], [key for key in first if key not in agreed]), tuple(stages))


def unused_name(name: str, taken_keys: set[str]) -> str:
    names = (name if number == 1 else f"{name[:190]} {number}" for number in range(1, len(taken_keys) + 2))
    return next(each for each in names if name_key(each) not in taken_keys)

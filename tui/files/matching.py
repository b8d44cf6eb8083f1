"""Which stage of an earlier version each stage of a later one came from, through renaming and reordering."""

from collections.abc import Callable, Hashable, Mapping, Sequence

Table = Mapping[str, Hashable]


def _likeness(one: Table, other: Table) -> float:
    """The share of their keys, other than the name, on which they agree."""
    keys = {*one, *other} - {"name"}
    return sum(one.get(key) == other.get(key) for key in keys) / len(keys) if keys else 1


def origins(earlier: Sequence[Table], later: Sequence[Table]) -> list[int | None]:
    """For each later stage, an index into `earlier`, or None for a new stage."""
    found: list[int | None] = [None] * len(later)
    free = dict(enumerate(earlier))

    def pair_by(key_of: Callable[[Table], Hashable]) -> None:
        waiting: dict[Hashable, list[int]] = {}
        for index in reversed(free):
            waiting.setdefault(key_of(free[index]), []).append(index)
        for at, table in enumerate(later):
            if found[at] is None and (key := key_of(table)) is not None and waiting.get(key):
                found[at] = index = waiting[key].pop()
                del free[index]

    pair_by(lambda table: frozenset(table.items()))
    pair_by(lambda table: table.get("name"))
    for at, table in enumerate(later):
        if found[at] is None and free:
            likeness, _, index = max((_likeness(table, old), -abs(at - index), index) for index, old in free.items())
            # Two stages that have no names and stand in the same place are one, however much was changed.
            if likeness >= 0.5 or (index == at and "name" not in {*table, *free[index]}):
                found[at] = index
                del free[index]
    return found

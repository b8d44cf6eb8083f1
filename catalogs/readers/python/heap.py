"""Every change to a cell is logged, so that both ways through a branch can be followed and then joined."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llmplan.catalogs.readers.python.values import ITEMS, OTHERS, Cell, CodePlace, Unknown, births, is_plain

ABSENT = object()
_MOST_MERGED_DEPTH = 8
_Slot = tuple[Cell, Any]


class HeapMark(NamedTuple):
    logged: int
    born: int


class Way(NamedTuple):
    """One path from a mark."""

    changes: dict[_Slot, Any]
    end: int  # cells that are born after it don't exist on this path
    elsewhere: tuple[range, ...]  # nor do those that were born on another

    def has(self, cell: Cell) -> bool:
        return cell.born < self.end and not any(cell.born in span for span in self.elsewhere)


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is tuple:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return not isinstance(one, Cell) and (is_plain(one) or not isinstance(one, tuple)) and bool(one == other)


def merged(values: Sequence[Any], since: HeapMark, unknown: Unknown, depth: int = 0) -> Any:
    """What is true of all of them. Like cells that were made on different paths become one."""
    first = values[0]
    if all(_is_same(first, value) for value in values):
        return first
    if depth > _MOST_MERGED_DEPTH:
        return unknown
    if all(type(value) is tuple and len(value) == len(first) for value in values):
        return tuple(merged(items, since, unknown, depth + 1) for items in zip(*values, strict=True))
    if not all(isinstance(value, Cell) and value.born > since.born for value in values):
        return next((value for value in values if isinstance(value, Unknown)), unknown)
    if len({(cell.kind, cell.made_by, cell.parents) for cell in values}) > 1:
        return unknown
    keys = dict.fromkeys(key for cell in values for key in cell.slots)
    slots = {key: merged([cell.slots.get(key, ABSENT) for cell in values], since, unknown, depth + 1) for key in keys}
    receiver = merged([cell.receiver for cell in values], since, unknown, depth + 1)
    return Cell(first.kind, first.place, slots, dict(first.places), first.made_by, receiver, first.parents)


class Heap:
    def __init__(self) -> None:
        self._log: list[tuple[Cell, Any, Any]] = []
        self._elsewhere: list[range] = []

    def store(self, cell: Cell, key: Any, value: Any, place: CodePlace | None = None) -> None:
        """ABSENT deletes it."""
        self._log.append((cell.view_of or cell, key, cell.slots.get(key, ABSENT)))
        cell.slots[key] = value
        if value is ABSENT:
            del cell.slots[key]
        if place:
            cell.places[key] = place

    def forget(self, value: Any, unknown: Unknown) -> None:
        """All that can be reached from it may have been changed."""
        waiting, seen = [value], set()
        while waiting:
            if type(each := waiting.pop()) is tuple:
                waiting += each
            elif isinstance(each, Cell) and each.kind != "class" and each not in seen:
                seen.add(each)
                waiting += each.slots.values() if each.kind != "scope" else ()
                inherited = (key for cell in each.lineage() for key, held in cell.slots.items() if is_plain(held))
                keys = [*each.slots, OTHERS] if each.kind == "dict" else [*inherited, OTHERS]
                for key in [ITEMS] if each.kind == "list" else keys:
                    self.store(each, key, unknown)

    def mark(self) -> HeapMark:
        return HeapMark(len(self._log), next(births))

    def way_from(self, mark: HeapMark) -> Way:
        changes = {(cell, key): cell.slots.get(key, ABSENT) for cell, key, _ in self._log[mark.logged :]}
        return Way(changes, next(births), tuple(self._elsewhere))

    def changed_since(self, mark: HeapMark) -> list[_Slot]:
        """The slots that had a value then, and another at any time since."""
        values: dict[_Slot, list[Any]] = {}
        for cell, key, old in self._log[mark.logged :]:
            values.setdefault((cell, key), [old]).extend((old, cell.slots.get(key, ABSENT)))
        return [
            (cell, key)
            for (cell, key), (first, *later) in values.items()
            if cell.born < mark.born
            and (first is not ABSENT or cell.kind != "scope")
            and not all(_is_same(first, value) for value in later)
        ]

    def undo(self, mark: HeapMark) -> None:
        while len(self._log) > mark.logged:
            self.store(*self._log.pop())
            self._log.pop()

    @contextmanager
    def forking(self) -> Iterator[HeapMark]:
        known = len(self._elsewhere)
        try:
            yield self.mark()
        finally:
            del self._elsewhere[known:]

    def leave_way(self, fork: HeapMark) -> None:
        self.undo(fork)
        self._elsewhere.append(range(fork.born, next(births)))

    def join(self, ways: Sequence[Way], mark: HeapMark, unknown: Unknown) -> bool:
        """Whether anything differs from what it was at the mark."""
        self.undo(mark)
        versions = {
            (cell, key): [way.changes.get((cell, key), cell.slots.get(key, ABSENT)) for way in ways if way.has(cell)]
            for way in ways
            for cell, key in way.changes
        }
        has_changed = False
        # A cell of one path gets its contents back before it is merged with another's.
        for (cell, key), values in sorted(versions.items(), key=lambda pair: len(pair[1])):
            # A variable that one path leaves unset can be used only after the other.
            present = [value for value in values if value is not ABSENT or cell.kind != "scope"]
            value = merged(present, mark, unknown) if present else ABSENT
            has_changed |= cell.born < mark.born and not _is_same(value, cell.slots.get(key, ABSENT))
            self.store(cell, key, value)
        return has_changed

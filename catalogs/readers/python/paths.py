"""Following every way through a script that can't be ruled out, within a budget."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llmplan.catalogs.readers.python.heap import Heap, HeapMark, Way, merged
from llmplan.catalogs.readers.python.values import Cell, CodePlace, Unknown, unknown_at
from llmplan.engine.errors import InputError

MAX_STEPS = 100_000  # expressions and statements that are worked out
_MOST_ROUNDS = 6  # of a loop of unknown length. Two usually leave nothing more to change


class ScriptJumpError(Exception):
    """return, break, continue, or exit for anything that ends the script."""

    def __init__(self, kind: str, value: object = None, *, is_recorded: bool = False) -> None:
        self.kind, self.value, self.is_recorded = kind, value, is_recorded


class _Landing(NamedTuple):
    kind: str
    mark: HeapMark
    ways: list[Way]
    values: list[Any]


class Paths:
    def __init__(self) -> None:
        self.heap = Heap()
        self.place = CodePlace("")
        self.scope = Cell("scope", self.place)
        self.surprises = 0  # the times that something was met which could raise an exception
        self._steps = 0
        self._landings: list[_Landing] = []

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(f"following the script takes more than the limit of {MAX_STEPS:,} steps")

    def place_of(self, node: ast.AST) -> CodePlace:
        return CodePlace(self.place.file, getattr(node, "lineno", self.place.line), node)

    def unknown(self) -> Unknown:
        self.surprises += 1
        return unknown_at(self.place)

    def _record(self, jump: ScriptJumpError) -> None:
        landing = next((each for each in reversed(self._landings) if each.kind == jump.kind), None)
        if landing and not jump.is_recorded:
            landing.ways.append(self.heap.way_from(landing.mark))
            landing.values.append(jump.value)
            self.spend(len(landing.ways[-1].changes) // 4)
        jump.is_recorded = True

    def _fork(self, ways: Sequence[Callable[[], Any]]) -> tuple[Any, bool]:
        """What they give, and whether any of them changed anything."""
        unknown, ends, values, jumps = self.unknown(), [], [], []
        with self.heap.forking() as fork:
            for way in ways:
                try:
                    values.append(way())
                    ends.append(self.heap.way_from(fork))
                    self.spend(len(ends[-1].changes) // 4)
                except ScriptJumpError as jump:
                    self._record(jump)
                    jumps.append(jump)
                self.heap.leave_way(fork)
        if not ends:
            raise jumps[-1]
        has_changed = self.heap.join(ends, fork, unknown)
        return merged(values, fork, unknown), has_changed

    def any_of(self, *ways: Callable[[], Any]) -> Any:
        return self._fork(ways)[0]

    def either(self, test: bool | None, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if test is None:
            return self.any_of(then, otherwise)
        return then() if test else otherwise()

    def any_number_of(self, one_round: Callable[[], Any]) -> None:
        for _ in range(_MOST_ROUNDS):
            if not self._fork((one_round, lambda: None))[1]:
                return

    def until(self, kind: str, run: Callable[[], Any]) -> Any:
        """Runs it up to a jump of this kind, and joins the paths that get there."""
        unknown_place = self.place
        self._landings.append(landing := _Landing(kind, self.heap.mark(), [], []))
        try:
            raise ScriptJumpError(kind, run())
        except ScriptJumpError as jump:
            if not landing.ways:
                if jump.kind != kind:
                    raise
                return jump.value
            self._record(jump)
        finally:
            self._landings.pop()
        self.heap.join(landing.ways, landing.mark, unknown_at(unknown_place))
        return merged(landing.values, landing.mark, unknown_at(unknown_place))

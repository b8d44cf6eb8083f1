"""Follows a Python script or a notebook, with its arguments and its hardware, to the runs that it starts."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from llmplan.catalogs.readers.python.builtins import BUILTINS
from llmplan.catalogs.readers.python.inputs import INPUTS, give_inputs
from llmplan.catalogs.readers.python.statements import PythonScript, parsed
from llmplan.catalogs.readers.python.values import Cell, CodePlace, unknown_at
from llmplan.catalogs.trainers.python.runs import ScriptRun, Watcher
from llmplan.catalogs.trainers.python.stand_ins import LIBRARIES, hardware_tests
from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Gpu

T = TypeVar("T")


class Followed(NamedTuple):
    script: PythonScript
    runs: list[ScriptRun]
    faults: list[str]

    @property
    def environment(self) -> dict[str, Any]:
        """As the script leaves it."""
        variables: Cell = self.script.library_values["os.environ"]
        return {name: value for name, value in variables.slots.items() if isinstance(value, str)}


def _run_cell(script: PythonScript, name: str, text: str) -> str | None:
    """A cell that is not Python makes every name that it may set unknown. Gives the fault."""
    try:
        tree = parsed(text)
    except InputError as error:
        for variable in re.findall(r"(?m)(?:^|,)\s*([A-Za-z_]\w*)(?=[\w.\[\]'\" ,]{0,80}[-+*]?=(?!=))", text):
            script.heap.forget(script.scope.get(variable), unknown := unknown_at(CodePlace(name)))
            script.assign(ast.Name(variable), unknown, CodePlace(name))
        return f"In {name}, {error}."
    script.run(tree, name)
    return None


class _Surroundings:
    """All that a script can see of the machine and the disk. It notes each question, with its answer."""

    def __init__(self, reading: ConfigReading) -> None:
        self._reading = reading
        self._asked: list[tuple[Callable[[ConfigReading], object], object]] = []
        self.environment = dict(reading.environment)

    def _ask(self, question: Callable[[ConfigReading], T]) -> T:
        answer = question(self._reading)
        self._asked.append((question, answer))
        return answer

    def gpu(self) -> Gpu:
        return self._ask(ConfigReading.gpu)

    def gpu_count(self) -> int:
        return self._ask(ConfigReading.gpu_count)

    def text_at(self, path: str) -> str | None:
        return self._ask(lambda reading: reading.text_at(path, by_name_too=False))

    def are_the_same_in(self, other: ConfigReading) -> bool:
        """Asking also tells that reading which files and hardware it depends on."""
        return other.environment == self.environment and all(ask(other) == answer for ask, answer in self._asked)


def _follow_in(surroundings: _Surroundings, cells: Mapping[str, str], words: Sequence[str]) -> Followed:
    environment, text = dict(surroundings.environment), "".join(cells.values())
    if "WORLD_SIZE" in text and surroundings.gpu_count() > 1:
        environment |= {"WORLD_SIZE": str(surroundings.gpu_count()), "RANK": "0", "LOCAL_RANK": "0"}
    handlers = BUILTINS | INPUTS | LIBRARIES | hardware_tests(surroundings.gpu, surroundings.gpu_count)
    for is_lenient in (False, True):
        watcher, faults = Watcher(), []
        script = PythonScript(words[0], surroundings.text_at, handlers, watcher.watch, is_lenient=is_lenient)
        give_inputs(script, words, environment)
        for name, cell in cells.items():
            if not name.startswith("cell "):
                script.run(parsed(cell), name)
            elif fault := _run_cell(script, name, cell):
                faults.append(fault)
        watcher.finish()
        if watcher.runs:
            break
    return Followed(script, watcher.runs, faults)


def _with_own_options(run: ScriptRun) -> ScriptRun:
    options = run.options
    return run._replace(options=replace(options, settings=dict(options.settings), keywords=dict(options.keywords)))


def follow(reading: ConfigReading, cells: Mapping[str, str], words: Sequence[str]) -> Followed:
    """`cells` holds a script's text under its file's name, or a notebook's cells under theirs.

    A what-if edits the options afterwards, so the script is followed again only if it would see something new.
    """
    command = (*cells.items(), *words)
    surroundings, followed = reading.kept.get(command, (None, None))
    if surroundings is None or not surroundings.are_the_same_in(reading):
        surroundings = _Surroundings(reading)
        followed = _follow_in(surroundings, cells, words)
        reading.kept[command] = surroundings, followed
    return Followed(followed.script, list(map(_with_own_options, followed.runs)), followed.faults)

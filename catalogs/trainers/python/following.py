"""Follows a Python script or a notebook, with its arguments and its hardware, to the runs that it starts."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from llmplan.catalogs.readers.python.builtins import BUILTINS
from llmplan.catalogs.readers.python.inputs import INPUTS, give_inputs
from llmplan.catalogs.readers.python.statements import PythonScript, parsed
from llmplan.catalogs.readers.python.values import Cell, CodePlace, unknown_at
from llmplan.catalogs.trainers.python.runs import ScriptRun, Watcher
from llmplan.catalogs.trainers.python.stand_ins import LIBRARIES, hardware_tests
from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.engine.errors import InputError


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


def follow(reading: ConfigReading, cells: Mapping[str, str], words: Sequence[str]) -> Followed:
    """`cells` holds a script's text under its file's name, or a notebook's cells under theirs."""
    environment, text = dict(reading.environment), "".join(cells.values())
    if "WORLD_SIZE" in text and reading.gpu_count() > 1:
        environment |= {"WORLD_SIZE": str(reading.gpu_count()), "RANK": "0", "LOCAL_RANK": "0"}
    handlers = BUILTINS | INPUTS | LIBRARIES | hardware_tests(reading.gpu, reading.gpu_count)
    for is_lenient in (False, True):
        watcher, faults = Watcher(), []
        text_at = partial(reading.text_at, by_name_too=False)
        script = PythonScript(words[0], text_at, handlers, watcher.watch, is_lenient=is_lenient)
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

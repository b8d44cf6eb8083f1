"""A Jupyter notebook's cells, with IPython's own syntax taken out of them (nbformat 4)."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from llmplan.catalogs.text import MAX_DOCUMENT_BYTES
from llmplan.engine.errors import InputError

_OF_PYTHON = ("time", "timeit", "capture", "prun")  # magics whose argument or cell is Python
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:([\w, ]+=)[ \t]*)?([!%])(?![=\s]*=)(\w*)((?:.*\\\n)*.*)")


class Notebook(NamedTuple):
    cells: dict[str, str]  # Python, by "cell 3". Each line stays where it was
    shell: str  # its shell commands, as one script
    files: dict[str, str]  # that its cells write
    output: str
    gpu_in_metadata: str


def _text(source: object) -> str:
    return "".join(map(str, source)) if isinstance(source, list) else str(source or "")


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _outputs(cell: dict[str, Any]) -> Iterator[str]:
    for output in map(_table, cell["outputs"] if isinstance(cell.get("outputs"), list) else ()):
        yield _text(output.get("text") or _table(output.get("data")).get("text/plain"))
        if "ename" in output:
            yield from map(str, output["traceback"] if isinstance(output.get("traceback"), list) else ())
            yield f"{output['ename']}: {output.get('evalue')}"


def _as_python(found: re.Match[str], shell: list[str]) -> str:
    indent, target, sign, word, rest = found.groups("")
    line = f"{target} get_ipython().system()" if target else "pass"
    if sign == "!":
        shell.append(re.sub(r"(?<!\$)\{(\w+)[^{}]*\}", r"$(\1)", word + rest))  # {name} is a Python variable
    elif word in _OF_PYTHON and rest.strip():
        return f"{indent}{target}{rest.strip()}"
    elif word == "cd":
        shell.append(f"cd {rest}")
    elif word == "env" and (variable := re.fullmatch(r"\s+(\w+)[= ](.*)", rest)):
        shell.append(f"export {variable[1]}={variable[2]}")
        line = f"import os; os.environ[{variable[1]!r}] = {variable[2].strip()!r}"
    return indent + line + "\n" * rest.count("\n")


def read_notebook(text: str) -> Notebook:
    try:
        document = _table(json.loads(text))
    except (ValueError, RecursionError) as error:
        line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"not a whole notebook: its JSON is broken{line}") from None
    if not isinstance(document.get("cells"), list):
        raise InputError("not a notebook of format 4: it has no list of cells")
    cells, files = {}, {}
    outputs: list[str] = []
    shell: list[str] = []
    sources = {number: _table(cell) for number, cell in enumerate(document["cells"], 1)}
    code = {number: _text(cell.get("source")) for number, cell in sources.items() if cell.get("cell_type") == "code"}
    if sum(map(len, code.values())) > MAX_DOCUMENT_BYTES:
        raise InputError(f"its code is longer than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB")
    for number, source in code.items():
        source = source.replace("\r\n", "\n")
        outputs += _outputs(sources[number])
        magic = re.match(r"((?:[ \t]*(?:#.*)?\n)*)%%(\w+)(.*)\n?", source)
        body = source[magic.end() :] if magic else source
        if magic is None or magic[2] in _OF_PYTHON:
            skipped = "\n" * magic[0].count("\n") if magic else ""
            cells[f"cell {number}"] = skipped + _MAGIC.sub(lambda found: _as_python(found, shell), body)
        elif magic[2] in ("bash", "sh", "shell"):
            shell.append(body)
        elif magic[2] == "writefile" and magic[3].split():
            files[magic[3].split()[-1]] = body
    metadata = _table(document.get("metadata"))
    gpu = _table(metadata.get("colab")).get("gpuType") or _table(metadata.get("kaggle")).get("accelerator")
    return Notebook(cells, "\n".join(shell), files, "\n".join(outputs), str(gpu or ""))

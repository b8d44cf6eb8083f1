"""Changes to the arguments of a script's calls, which leave the rest of it as it was."""

import ast
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from llmplan.catalogs.readers.python.values import Cell, CodePlace

_IMPORTS = {
    "BitsAndBytesConfig": "from transformers import BitsAndBytesConfig",
    "LoraConfig": "from peft import LoraConfig",
    "torch": "import torch",
}

_TOP_IMPORTS = re.compile(r"(?m)^(?:from \S+ )?import (?:\([^)]*\))?.*\n")


class Keyword(NamedTuple):
    """Where an option is given, or would be."""

    call: Cell
    name: str

    @property
    def place(self) -> CodePlace:
        return self.call.places.get(self.name, self.call.place)


class CodeEdit(NamedTuple):
    keyword: Keyword
    code: str | None  # None removes it


def _offset(lines: list[str], line: int, column: int) -> int:
    """Python counts columns in bytes."""
    return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())


def _with_imports(text: str, written: str, program: str) -> str:
    """Of the names that the new code uses, and that the program has not imported."""
    used = (name for name in _IMPORTS if re.search(rf"\b{name}[(.]", written))
    lacking = [_IMPORTS[name] for name in used if not _is_imported(name, program)]
    # After the last import at the top, as Unsloth must come first. A cell that has none gets them as it starts.
    last = [0, *(found.end() for found in _TOP_IMPORTS.finditer(text.partition(written)[0]))][-1]
    return text[:last] + "".join(f"{line}\n" for line in lacking) + text[last:]


def _is_imported(name: str, program: str) -> bool:
    names = r"\([^)]*|[^\n(]*"
    return bool(re.search(rf"(?m)^\s*(?:from \S+ )?import (?:{names})\b{name}\b(?!\S* as )", program))


def edited_python(text: str, edits: Iterable[CodeEdit], program: str = "") -> str:
    """It changes an argument where the call gives it, or adds one to the call. `program` is the code before `text`."""
    lines, splices = [f"{line}\n" for line in text.split("\n")], []
    for keyword, code in edits:
        node, is_given = keyword.place.node, keyword.name in keyword.call.places
        if not isinstance(node, ast.expr) or not keyword.name.isidentifier():
            continue
        start, end = (
            _offset(lines, node.lineno, node.col_offset),
            _offset(lines, node.end_lineno or 0, node.end_col_offset or 0),
        )
        if is_given:
            splices.append((start, end, code or "None"))
        elif code and isinstance(node, ast.Call) and node.keywords:
            first = node.keywords[0]
            at = _offset(lines, first.lineno, first.col_offset)
            indent = lines[first.lineno - 1][: first.col_offset]
            splices.append((at, at, f"{keyword.name}={code}," + (" " if indent.strip() else f"\n{indent}")))
        elif code and isinstance(node, ast.Call) and not text[start : end - 1].rstrip().endswith(","):
            splices.append((end - 1, end - 1, f"{', ' * bool(node.args)}{keyword.name}={code}"))
    for start, end, code in sorted(set(splices), reverse=True):
        text = text[:start] + code + text[end:]
    for _, _, code in sorted(set(splices)):
        text = _with_imports(text, code, f"{program}\n{text}")
    return text


def edited_notebook(text: str, edits: Iterable[CodeEdit]) -> str:
    document, edits = json.loads(text), list(edits)
    for number, cell in enumerate(document["cells"], 1):
        if own := [edit for edit in edits if edit.keyword.place.file == f"cell {number}"]:
            earlier = "\n".join("".join(each["source"]) for each in document["cells"][: number - 1])
            cell["source"] = edited_python("".join(cell["source"]), own, earlier).splitlines(keepends=True)
    indent = re.search(r"\n( +)", text)
    return json.dumps(document, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"

"""Finding files: a typed path, those nearby, the examples, and the ends of a half-typed path."""

import os
from contextlib import suppress
from importlib.resources import files
from itertools import islice
from pathlib import Path

from llmplan.engine.errors import InputError

_MOST_FILES_LISTED = 5000  # a folder on a parallel file system may hold millions


def user_path(text: str) -> Path:
    if "\0" in text:
        raise InputError("a file's name can't hold a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:  # ~ of no such user
        return Path(text)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(islice(entries, _MOST_FILES_LISTED), key=lambda entry: entry.name)
    return []


def nearby(folder: Path, *suffixes: str) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.name.lower().endswith(suffixes)]


def completions(typed: str) -> list[str]:
    """As a shell gives them: a folder ends in a slash, and hidden files need their dot."""
    folder, slash, start = typed.rpartition("/")
    found = []
    with suppress(InputError, OSError):
        for entry in _entries(user_path(folder + slash)):
            if entry.name.startswith(start) and (start or not entry.name.startswith(".")):
                name = f"{entry.name}/" if entry.is_dir() else entry.name
                found.append(folder + slash + name)
    return found


def examples() -> dict[Path, str]:
    """Those that ship with the package, each with its opening comment."""
    found = {}
    for path in nearby(Path(str(files("llmplan.examples"))), ".toml", ".yaml"):
        found[path] = path.read_text("utf-8").partition("\n")[0].lstrip("# ")
    return found

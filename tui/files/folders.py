"""Writing a job's folder, and saying how to start it."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from llmplan.catalogs.exports.folder import REQUIREMENTS, RUN_SCRIPT
from llmplan.catalogs.exports.kinds import JOB_SCRIPT
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.engine.errors import InputError
from llmplan.tui.files.atomic import write_atomically


def _holds(path: Path, text: str) -> bool:
    try:
        return path.is_file() and path.read_bytes() == text.encode()
    except OSError:
        return False


def in_the_way(folder: Path, files: Mapping[str, str]) -> list[str]:
    """The files that are there already, and hold something else."""
    return [name for name, text in files.items() if os.path.lexists(folder / name) and not _holds(folder / name, text)]


def write_folder(folder: Path, files: Mapping[str, str], *, never: Iterable[Path] = ()) -> None:
    """`never` are the user's own files, which are not written to even when that is asked for."""
    protected = {os.path.realpath(path) for path in never}
    if own := [name for name in files if os.path.realpath(folder / name) in protected]:
        raise InputError(f"{folder / own[0]} is your own file, which llmplan never writes to; choose another folder")
    for name, text in files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"can't make {(folder / name).parent}: {error.strerror}") from None
        write_atomically(folder / name, text.encode(), mode=0o777 if name.endswith(".sh") else 0o666)


def places_to_fill(folder: Path, files: Mapping[str, str]) -> list[str]:
    script = JOB_SCRIPT if JOB_SCRIPT in files else RUN_SCRIPT
    searched = {name: text for name, text in files.items() if name == script or name not in (RUN_SCRIPT, JOB_SCRIPT)}
    return [
        f"{folder / name}, line {number}: {line.strip()}"
        for name, text in searched.items()
        for number, line in enumerate(text.splitlines(), 1)
        if FILL_IN in line
    ]


def starting_commands(folder: Path, files: Mapping[str, str]) -> list[str]:
    start = ["sbatch", str(folder / JOB_SCRIPT)] if JOB_SCRIPT in files else ["bash", str(folder / RUN_SCRIPT)]
    return [shlex.join(["pip", "install", "-r", str(folder / REQUIREMENTS)]), shlex.join(start)]

"""The user's own table of measured runs."""

import csv
import fcntl
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from llmplan.catalogs.data.loading import user_folder
from llmplan.catalogs.data.runs import MAX_RUNS_BYTES
from llmplan.catalogs.text import decode, naming_file, read_bytes, reason_of
from llmplan.engine.errors import InputError
from llmplan.engine.facts.site_runs import TRIAL
from llmplan.engine.formatting import printable
from llmplan.engine.inputs.keys import MODEL_KEYS
from llmplan.engine.tracking.progress import Progress
from llmplan.engine.tracking.remembering import row_of
from llmplan.tui.files.atomic import write_atomically
from llmplan.tui.files.logs import Measured
from llmplan.tui.files.paths import user_path

FILE_NAME = "remembered.csv"
_MEASURED = ("tokens_per_s_per_gpu", "memory_gib", "memory_kind")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The table is replaced by a rename, so the lock is on a file beside it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f".{FILE_NAME}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise InputError(f"can't write in {folder}: {reason_of(error)}") from None


def _with_row(text: str, row: dict[str, str]) -> str:
    """It replaces any row with its id. Every other cell stays as it is, even in a row that can't be used."""
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        header, *rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)) or [["id"]]
    except csv.Error as error:
        raise InputError(f"not readable as CSV ({error}); put it right, or move it away") from None
    if "id" not in header:
        raise InputError("its first line is no header with an id column; rename the file, and it will still be used")
    at, width = header.index("id"), len(header)
    header += [name for name in row if name not in header]
    rows = [cells for cells in rows if cells[at : at + 1] != [row["id"]]]
    # Cells beyond the old header move out of the way of the new columns.
    rows = [[*cells[:width], *[""] * (len(header) - len(cells[:width])), *cells[width:]] for cells in rows]
    written = io.StringIO()
    writer = csv.writer(written, delimiter=delimiter, lineterminator="\n")
    writer.writerows([header, *rows, [row.get(name, "") for name in header]])
    return written.getvalue()


def _plain(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return printable(text).lstrip("=+-@ ")


def remembered_text(progress: Progress, path: Path) -> str:
    history = progress.measurement.history
    which = " Its speed before it slowed down was kept." if history and history.slowdown else ""
    return f"Remembered in {path}.{which} It now corrects plans for like hardware and software."


def remember(
    progress: Progress, measured: Measured, folder: Path, *, is_trial: bool = False, is_config: bool = False
) -> Path:
    """`folder` is what the scenario's model is relative to. Remembering a log again updates its row."""
    row, job = row_of(progress), progress.job
    if is_config and not job.scenario.has("gpu", "partition"):  # a scenario means its default, and a config doesn't
        raise InputError(f"is only assumed to be the {job.cluster.gpu.label}; set it, to remember this run", "gpu")
    for key in row.keys() & MODEL_KEYS:
        if row[key] in job.catalog.outside_models and (model := folder / user_path(row[key])).exists():
            row[key] = str(model.resolve())
    # A trial is run again once what slowed it is fixed, so the new one replaces the old, in whatever folder.
    origin = TRIAL if is_trial else measured.origin or row["tokens_per_s_per_gpu"]
    same_run = [origin, *(row[key] for key in row if key not in _MEASURED)]
    about = {
        "id": "run-" + hashlib.sha256(repr(same_run).encode()).hexdigest()[:8],
        "label": _plain(job.scenario.name or f"{job.model.name} on {job.cluster.label}"),
        "source_ref": _plain(f"{date.today()}, from {measured.source}"),
    }
    about |= {"source": TRIAL} if is_trial else {}
    path = user_folder() / FILE_NAME
    with _locked(path.parent):
        with naming_file(path):
            text = _with_row(decode(read_bytes(path, MAX_RUNS_BYTES)) if path.exists() else "", about | row)
        write_atomically(path, text.encode())
    return path

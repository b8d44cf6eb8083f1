"""A Slurm job's script and logs: from the controller while it remembers the job, and then from the accounting."""

import os
import re
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.file_kinds import is_log
from llmplan.catalogs.readers.cluster.programs import TIMEOUT_S, output_of
from llmplan.engine.errors import InputError, quoted

_MOST_ENTRIES_LISTED = 20_000
_MOST_WORDS_IN_A_NAME = 8


class SlurmJob(NamedTuple):
    script: Path | None
    logs: list[Path]


def _named_for(job_id: str, folder: Path) -> list[Path]:
    """Slurm before 24.05 keeps no record of where a job wrote, but nearly every log has its job's id in its name."""
    own = re.compile(rf"(?<![0-9]){job_id}(?![0-9])")
    near = (path for pattern in ("*", "*/*") for path in islice(folder.glob(pattern), _MOST_ENTRIES_LISTED))
    with suppress(OSError):
        return sorted(path for path in near if own.search(path.name) and is_log(path))
    return []


def _from_controller(job_id: str) -> SlurmJob:
    text = output_of(["scontrol", "show", "job", job_id], TIMEOUT_S)
    if len(re.findall(r"(?m)^JobId=", text)) > 1:
        raise InputError(f"{job_id} is an array; name one of its runs, such as {job_id}_1", "--job")
    fields = dict(re.findall(r"(?m)^\s+(Command|WorkDir|StdOut|StdErr|JobState)=(.*)$", text))
    if fields.get("JobState", "").startswith("PENDING") and not os.path.isfile(fields.get("StdOut", "")):  # noqa: PTH113
        raise InputError(f"{job_id} is still waiting in the queue, so it has no log yet", "--job")
    folder, command = Path(fields.get("WorkDir", "")), fields.get("Command", "")
    logs = [folder / name for name in dict.fromkeys(fields.get(each) for each in ("StdOut", "StdErr")) if name]
    logs = list(filter(os.path.isfile, logs)) or _named_for(job_id, folder)
    return SlurmJob(_first_file(folder, command.split(" ")), logs)


def _first_file(folder: Path, words: list[str]) -> Path | None:
    """Slurm drops a command's quotes, so a name may be several words."""
    lengths = range(_MOST_WORDS_IN_A_NAME, 0, -1)
    names = (" ".join(words[start : start + length]) for start in range(len(words)) for length in lengths)
    return next(filter(os.path.isfile, (folder / name for name in names)), None)


def _from_accounting(job_id: str) -> SlurmJob:
    query = ["sacct", "--allocations", "--noheader", "--parsable2", "--format=WorkDir,SubmitLine", f"--jobs={job_id}"]
    if not (lines := output_of(query, TIMEOUT_S).splitlines()):
        raise InputError("the accounting has none")
    folder, _, submit_line = lines[-1].partition("|")
    logs = _named_for(job_id, Path(folder))
    words = [word for word in submit_line.split()[1:] if not is_log(Path(word))]
    return SlurmJob(_first_file(Path(folder), words), logs)


def _found(job_id: str) -> SlurmJob:
    try:
        return _from_controller(job_id)
    except InputError as error:
        if "Invalid job id" not in error.reason:
            raise
    try:
        return _from_accounting(job_id)
    except InputError as error:
        raise InputError(f"no job {job_id} is running, and {error.reason}; give its log with --log", "--job") from None


def find_job(job_id: str) -> SlurmJob:
    if not re.fullmatch(r"[0-9]{1,12}(_[0-9]{1,7})?", job_id):
        raise InputError(f"wants a job's number, not {quoted(job_id)}", "--job")
    if not shutil.which("scontrol"):
        raise InputError("needs Slurm, and scontrol is not on the PATH; give the log with --log", "--job")
    if not (job := _found(job_id)).logs:
        raise InputError(f"found no log of job {job_id}; give it with --log", "--job")
    return job

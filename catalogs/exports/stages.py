"""Every stage's export in one shell script, which writes each to a folder of its own."""

import re
import shlex
from collections.abc import Sequence

from llmplan.catalogs.exports.kinds import EXPORTS, export
from llmplan.catalogs.exports.sources import Origin
from llmplan.catalogs.trainers.writing import Export
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.stages import Programme
from llmplan.engine.jobs.job import Job
from llmplan.engine.progress import heartbeat

_OPENING = """\
#!/bin/bash
# Writes {about} for each stage, in a folder of its own. It submits nothing, and overwrites nothing.
# Start a stage once those that it waits for have ended. A long run goes on under new job ids, so a Slurm
# dependency on its first job would start the next stage too soon.
set -euo pipefail -o noclobber
"""


def _folder(programme: Programme, index: int) -> str:
    digits = len(str(len(programme.stages)))
    words = re.sub(r"[^a-z0-9]+", "-", programme.names[index].lower())[:40].strip("-")
    return f"{index + 1:0{digits}}-{words or 'stage'}"


def _writing(programme: Programme, index: int, job: Job, exported: Export) -> str:
    folder, marker = _folder(programme, index), "END_OF_STAGE"
    while marker in exported.text:
        marker += "_"
    awaited = [_folder(programme, other) for other in programme.waits[index]]
    order = f"after {fmt.listed(awaited, 'and')}" if awaited else "at once"
    path = shlex.quote(f"{folder}/{exported.filename}")
    return (
        f"\nmkdir -p {folder}\ncat >{path} <<'{marker}'\n{exported.text.rstrip()}\n{marker}\n"
        f"echo {path} '({fmt.counted(job.scenario.repeat, 'run')}, {order})'\n"
    )


def export_stages(
    programme: Programme, jobs: Sequence[Job], kind: str, title: str = "", origin: Origin | None = None
) -> Export:
    """A stage that this kind can't express is left out, and the script and the notes say so."""
    programme.check()
    parts, notes, refusals = [], [], []
    for index, (name, job) in enumerate(zip(programme.names, jobs, strict=True)):
        heartbeat(f"stage {index + 1} of {len(jobs)}")
        try:
            with programme.naming(index):
                exported = export(job, kind, title, stage=name, origin=origin)
        except InputError as error:
            refusals.append(error)
            notes.append(f"Left out {error}")
            parts.append(f"\necho {shlex.quote(fmt.printable(notes[-1]))} >&2\n")
        else:
            parts.append(_writing(programme, index, job, exported))
            notes += [f"{name}: {note}" for note in exported.notes]
    if len(refusals) == len(jobs):
        raise refusals[0]
    return Export(_OPENING.format(about=EXPORTS[kind].about) + "".join(parts), f"write-{kind}.sh", tuple(notes))

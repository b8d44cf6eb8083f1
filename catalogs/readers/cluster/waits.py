"""How long recent jobs waited in each partition, from Slurm's accounting."""

import os
import re
import shutil
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress

from llmplan.catalogs.data.loading import xdg_folder
from llmplan.catalogs.readers.cluster.programs import BRIEF_TIMEOUT_S, output_of
from llmplan.engine.errors import InputError
from llmplan.engine.units import HOUR_S

_QUERY = ("sacct", "--allusers", "--allocations", "--noheader", "--parsable2", "--starttime=now-7days")
# From Eligible, as a hold or a dependency is no wait for nodes.
_FIELDS = "--format=Partition,NNodes,Eligible,Start,AllocTRES"
_STARTED = re.compile(r"(?m)^([^|\n]+)\|([0-9]{1,7})\|([0-9]{9,11})\|([0-9]{9,11})\|(.*)$")
_MOST_JOBS = 2000  # of a partition: the latest
_KEPT_S = 6 * HOUR_S

Waits = dict[str, list[tuple[int, float]]]


def parse_sacct(text: str) -> Waits:
    """Jobs without GPUs are left out, if the site accounts for GPUs at all."""
    rows, waits = _STARTED.findall(text), Waits()
    tracks_gpus = "gres/gpu" in text
    for partition, nodes, eligible_s, start_s, resources in rows:
        if resources and ("gres/gpu" in resources or not tracks_gpus):
            waits.setdefault(partition, []).append((int(nodes), max(0, int(start_s) - int(eligible_s))))
    return {partition: jobs[-_MOST_JOBS:] for partition, jobs in waits.items()}


def recent_waits(partitions: Sequence[str]) -> Waits:
    """The answer, or the lack of one, is kept for some hours, as every user's every plan would load the database."""
    if not partitions or not shutil.which("sacct"):
        return {}
    command = [*_QUERY, _FIELDS, f"--partition={','.join(partitions)}"]
    which = zlib.crc32(repr((os.uname().nodename, os.environ.get("SLURM_CONF"), partitions)).encode())
    kept, text = xdg_folder("XDG_CACHE_HOME", "~/.cache") / f"waits-{which:08x}.txt", ""
    with suppress(OSError):
        if time.time() - kept.stat().st_mtime < _KEPT_S:
            return parse_sacct(kept.read_text(errors="replace"))
    with suppress(InputError):
        text = output_of(command, BRIEF_TIMEOUT_S)
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(text)
    return parse_sacct(text)

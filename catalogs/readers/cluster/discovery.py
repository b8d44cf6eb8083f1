"""One read-only call to sinfo or, without Slurm, to nvidia-smi. Nothing is ever submitted."""

import atexit
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from llmplan.catalogs.readers.cluster.gpu_names import candidates
from llmplan.catalogs.readers.cluster.sinfo import FORMAT, parse_sinfo
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import LOCAL_PARTITION, Partition

TIMEOUT_S = 5


class Discovery(NamedTuple):
    partitions: tuple[Partition, ...]
    problem: str = ""  # why there are none


def _output(command: list[str], timeout_s: float) -> str:
    # SINFO_PARTITION and its kin would filter the output silently.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=environment, text=True, errors="replace", start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        raise InputError(f"{command[0]} could not be run: {error.strerror}") from None

    def stop() -> None:
        """The whole group, as a site's sinfo is often a wrapper script."""
        with suppress(ProcessLookupError, PermissionError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

    atexit.register(stop)
    with process:
        try:
            output, errors = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise InputError(f"{command[0]} gave no answer in {timeout_s:g} seconds") from None
        finally:
            stop()
            atexit.unregister(stop)
    if process.returncode:
        said = (errors or output).strip().splitlines() or ["no message"]
        raise InputError(f"{command[0]} failed: {said[-1][:200]}")
    return output


def parse_nvidia_smi(text: str, catalog: Catalog) -> tuple[Partition, ...]:
    cards = Counter(re.findall(r"(?m)^(.+?), *(?:([0-9]{1,9})(?: MiB)?|\[N[^\]]*\])\s*$", text))
    partitions = []
    for (name, mib), count in cards.items():
        settled = catalog.gpu_of_gres.get(name.lower())
        found = (settled,) if settled else candidates(catalog, [name], int(mib or 0) / 1024)
        gpu = found[0] if len(found) == 1 else None
        partitions.append(Partition(LOCAL_PARTITION, name, gpu, found, count, nodes=1, nodes_up=1, nodes_idle=1))
    return tuple(partitions)


def discover(catalog: Catalog, timeout_s: float = TIMEOUT_S) -> Discovery:
    try:
        if shutil.which("sinfo"):
            partitions = parse_sinfo(_output(["sinfo", "-h", "-N", "-o", FORMAT], timeout_s), catalog)
            return Discovery(partitions, "" if partitions else "Slurm lists no partition with GPUs")
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
            partitions = parse_nvidia_smi(_output(query, timeout_s), catalog)
            return Discovery(partitions, "" if partitions else "nvidia-smi lists no GPUs")
    except InputError as error:
        return Discovery((), str(error))
    return Discovery((), "neither sinfo nor nvidia-smi is on the PATH")


def with_cluster(catalog: Catalog) -> Catalog:
    return replace(catalog, partitions=discover(catalog).partitions)

"""The partitions, from sinfo and sacct or, without Slurm, from nvidia-smi. Nothing is ever submitted."""

import re
import shutil
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from llmplan.catalogs.readers.cluster.programs import TIMEOUT_S, output_of
from llmplan.catalogs.readers.cluster.sinfo import FORMAT, parse_sinfo
from llmplan.catalogs.readers.cluster.waits import recent_waits
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.gpu_names import candidates
from llmplan.engine.facts.hardware import LOCAL_PARTITION, Partition


class Discovery(NamedTuple):
    partitions: tuple[Partition, ...]
    problem: str = ""  # why there are none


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
            partitions = parse_sinfo(output_of(["sinfo", "-h", "-N", "-o", FORMAT], timeout_s), catalog)
            waits = recent_waits(sorted({row.name for row in partitions}))
            partitions = tuple(row._replace(waits=tuple(waits.get(row.name, ()))) for row in partitions)
            return Discovery(partitions, "" if partitions else "Slurm lists no partition with GPUs")
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
            partitions = parse_nvidia_smi(output_of(query, timeout_s), catalog)
            return Discovery(partitions, "" if partitions else "nvidia-smi lists no GPUs")
    except InputError as error:
        return Discovery((), str(error))
    return Discovery((), "neither sinfo nor nvidia-smi is on the PATH")


def with_cluster(catalog: Catalog, timeout_s: float = TIMEOUT_S) -> Catalog:
    partitions, problem = discover(catalog, timeout_s)
    return replace(catalog, partitions=partitions, cluster_problem=problem)

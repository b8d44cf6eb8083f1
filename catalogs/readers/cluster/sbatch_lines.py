"""What a script's #SBATCH lines ask for."""

import math
import re
from itertools import takewhile
from typing import NamedTuple

from llmplan.catalogs.readers.cluster.sinfo import gpus_in
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.gpu_names import candidates
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S

_SHORT = {"N": "nodes", "t": "time", "G": "gpus", "C": "constraint", "n": "ntasks"}
_OPTION = re.compile(r"(?:^|\s)(?:--([\w-]+)[= \t]+|-([A-Za-z])[ \t]*)[\"']?([^-\s\"'][^\s\"']*)")


class SbatchRequest(NamedTuple):
    nodes: int = 0
    gpus_per_node: int = 0
    gpus: tuple[str, ...] = ()  # the catalog's, that its type may be
    limit_s: float = 0
    tasks_per_node: int = 0

    @property
    def environment(self) -> dict[str, str]:
        """The variables that Slurm would set."""
        sizes = {
            "SLURM_NNODES": self.nodes,
            "SLURM_JOB_NUM_NODES": self.nodes,
            "SLURM_GPUS_ON_NODE": self.gpus_per_node,
            "SLURM_GPUS_PER_NODE": self.gpus_per_node,
            "SLURM_NTASKS": self.nodes * self.tasks_per_node,
            "SLURM_NTASKS_PER_NODE": self.tasks_per_node,
        }
        return {name: str(size) for name, size in sizes.items() if size}


def _count(text: str) -> int:
    """The least of a range such as 2-4."""
    found = re.match("[0-9]{1,7}", text)
    return int(found[0]) if found else 0


def _limit_s(text: str) -> float:
    """Minutes, minutes:seconds or hours:minutes:seconds; after days-, it starts from the hours."""
    if not re.fullmatch(r"([0-9]{1,4}-)?[0-9]{1,6}(:[0-9]{1,2}){0,2}", text):
        return 0
    days, _, clock = text.rpartition("-")
    numbers = [int(part) for part in clock.split(":")]
    units = (HOUR_S, MINUTE_S, 1) if days or len(numbers) == 3 else (MINUTE_S, 1)
    return float(int(days or 0) * DAY_S + sum(number * unit for number, unit in zip(numbers, units, strict=False)))


def _type_and_gpus_per_node(options: dict[str, str], nodes: int, tasks_per_node: int) -> tuple[str, int]:
    """By the first of the four ways of asking that the script uses."""
    for gres_type, count in gpus_in(f"{options.get('gres', '')},gpu:{options.get('gpus-per-node', 0)}"):
        return gres_type, count
    for gres_type, count in gpus_in(f"gpu:{options.get('gpus-per-task', 0)}"):
        return gres_type, count * tasks_per_node
    for gres_type, count in gpus_in(f"gpu:{options.get('gpus', 0)}", nodes):
        return gres_type, count // nodes
    return "", 0


def _nodes(options: dict[str, str]) -> int:
    """Without --nodes, a total and a count for each node give them."""
    for total, each in (("gpus", "gpus-per-node"), ("gpus", "gres"), ("ntasks", "ntasks-per-node")):
        in_all, per_node = (_count(options.get(name, "").rpartition(":")[2]) for name in (total, each))
        if "nodes" not in options and in_all and per_node:
            return math.ceil(in_all / per_node)
    return _count(options.get("nodes", "1"))


def request_in(text: str, catalog: Catalog) -> SbatchRequest:
    """Slurm stops reading at the first line that is neither blank nor a comment (sbatch(1))."""
    heading = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), text.split("\n"))
    lines = (line[len("#SBATCH") :].partition("#")[0] for line in heading if line.startswith("#SBATCH"))
    options = {name or _SHORT.get(short, ""): value for line in lines for name, short, value in _OPTION.findall(line)}
    if not options:
        return SbatchRequest()
    nodes = max(1, _nodes(options))
    tasks = _count(options.get("ntasks-per-node", "")) or math.ceil(_count(options.get("ntasks", "")) / nodes)
    gres_type, per_node = _type_and_gpus_per_node(options, nodes, max(1, tasks))
    gpus = candidates(catalog, (gres_type, options.get("constraint", "")))
    return SbatchRequest(nodes, per_node, gpus, _limit_s(options.get("time", "")), tasks)

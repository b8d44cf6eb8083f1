"""What a script's #SBATCH lines ask for."""

import re
from typing import NamedTuple

from llmplan.catalogs.cluster.gpu_names import candidates
from llmplan.catalogs.cluster.sinfo import gpus_in
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S

_SHORT = {"N": "nodes", "t": "time", "G": "gpus", "C": "constraint"}
_OPTION = re.compile(r"(?:^|\s)(?:--([\w-]+)[= \t]+|-([A-Za-z])[ \t]*)[\"']?([^-\s\"'][^\s\"']*)")


class Request(NamedTuple):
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


def request_in(text: str, catalog: Catalog) -> Request:
    lines = re.findall(r"(?m)^#SBATCH([^#\n]*)", text)
    options = {name or _SHORT.get(short, ""): value for line in lines for name, short, value in _OPTION.findall(line)}
    if not options:
        return Request()
    nodes = _count(options.get("nodes", "1"))
    spelt = [
        options.get("gres", ""),
        *(f"gpu:{options.get(name, 0)}" for name in ("gpus-per-node", "gpus-per-task", "gpus")),
    ]
    at, gres_type, count = next(((at, *found) for at, gres in enumerate(spelt) for found in gpus_in(gres)), (0, "", 0))
    tasks = _count(options.get("ntasks-per-node", ""))
    per_node = (count, count, count * max(1, tasks), count // max(1, nodes))[at]
    gpus = candidates(catalog, (gres_type, options.get("constraint", "")))
    return Request(nodes, per_node, gpus, _limit_s(options.get("time", "")), tasks)

"""Partitions from the text of `sinfo -h -N -o FORMAT`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from llmplan.catalogs.cluster.gpu_names import candidates, is_mig
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.units import DAY_S

# No widths: with one, sinfo cuts a field silently. %a is needed because a down partition's nodes read idle.
# %B is MaxCPUsPerNode: a job that asks for more is refused.
FORMAT = "%N|%P|%G|%f|%l|%t|%a|%c|%m|%s|%B"
_WORKING = ("idle", "mix", "alloc", "comp", "plnd", "cloud", "pow_up", "pow_dn")
_MULTIPLES = {"": 1, "K": 2**10, "M": 2**20}
_COUNT = re.compile(r"[0-9]{1,7}")
_MOST_GPUS_PER_NODE = 1024


class _Kind(NamedTuple):
    partition: str
    gres_type: str
    gpus_per_node: int
    candidates: tuple[str, ...]
    constraint: str


def gpus_in(gres: str, nodes: int = 1) -> Iterator[tuple[str, int]]:
    """Type and count from `name[:type][:no_consume]:count(S:sockets)`. Shards and MPS are not more GPUs."""
    for item in re.sub(r"\([^()]*\)", "", gres).split(","):
        name, *parts = item.strip().replace(":no_consume", "").split(":")
        count = int(parts.pop()) if parts and _COUNT.fullmatch(parts[-1]) else 1
        if name.lower() == "gpu" and 0 < count <= nodes * _MOST_GPUS_PER_NODE:
            yield (parts[0] if parts else ""), count


def limit_s(text: str) -> float | None:
    """sinfo prints 30:00 for thirty minutes."""
    if not (match := re.fullmatch(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{2})", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return days * DAY_S + hours * 3600 + minutes * 60 + seconds or None


def _is_up(state: str) -> bool:
    word = re.sub(r"[^a-z_]+$", "", state)
    return word in _WORKING and not set(state) & set("*$")


def _constraint(catalog: Catalog, gres_type: str, features: list[str]) -> str:
    """The fewest features that say all that the type leaves unsaid: a100-80gb, say, where the type is a100."""
    kept, named = sorted(features, key=len), candidates(catalog, [gres_type, *features])
    for feature in list(kept):
        others = [other for other in kept if other != feature]
        if candidates(catalog, [gres_type, *others]) == named:
            kept = others
    return "&".join(kept)


def _kind(catalog: Catalog, partition: str, gres_type: str, count: int, features: list[str]) -> _Kind:
    settled = catalog.gpu_of_gres.get(gres_type.lower())
    found: tuple[str, ...] = ()
    if not is_mig(gres_type):
        names = [gres_type, *features, partition]
        # A feature or the partition's name may name the card only where the type doesn't name another.
        is_named = re.search("[0-9]", gres_type) and not candidates(catalog, [gres_type])
        found = () if is_named else candidates(catalog, names)
        of_partition = catalog.gpu_of_partition.get(partition.lower())
        settled = of_partition if of_partition and (of_partition in found or not found) else settled
    constraint = _constraint(catalog, gres_type, features) if found else ""
    return _Kind(partition, gres_type, count, (settled,) if settled else found, constraint)


def _least(values: list[str]) -> int | None:
    return min((int(match[0]) for value in values if (match := re.match("[0-9]{1,12}", value))), default=None)


def _most_nodes(job_sizes: str) -> int | None:
    """sinfo prints 1-1024 as 1-1K."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([KM]?)", job_sizes.rpartition("-")[2])
    return round(float(match[1]) * _MULTIPLES[match[2]]) if match else None


def parse_sinfo(text: str, catalog: Catalog) -> tuple[Partition, ...]:
    nodes: dict[_Kind, dict[str, list[str]]] = defaultdict(dict)
    kinds: dict[tuple[str, str, str], list[_Kind]] = {}
    for line in text.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) < 6:
            continue
        node, partition, gres, features = fields[:4]
        if (partition, gres, features) not in kinds:
            listed = [] if features == "(null)" else features.split(",")
            kinds[partition, gres, features] = [
                _kind(catalog, partition.removesuffix("*"), *gpus, listed) for gpus in gpus_in(gres)
            ]
        for kind in kinds[partition, gres, features]:
            nodes[kind][node] = fields + [""] * 5
    partitions = []
    for kind, by_name in nodes.items():
        rows = list(by_name.values())
        _, name, _, _, limit, _, availability, _, _, size = rows[0][:10]
        states = [row[5].lower() for row in rows if _is_up(row[5].lower())]
        partitions.append(
            Partition(
                kind.partition,
                kind.gres_type,
                kind.candidates[0] if len(kind.candidates) == 1 else None,
                kind.candidates,
                kind.gpus_per_node,
                nodes=len(rows),
                nodes_up=len(states),
                nodes_idle=sum(state.startswith("idle") for state in states),
                limit_s=limit_s(limit),
                is_default=name.endswith("*"),
                is_up=availability in ("", "up"),
                cpus_per_node=_least([row[at] for row in rows for at in (7, 10)]),
                memory_mb_per_node=_least([row[8] for row in rows]),
                max_nodes=_most_nodes(size),
                is_mig=is_mig(kind.gres_type),
                constraint=kind.constraint,
            )
        )
    return tuple(sorted(partitions, key=lambda row: (not row.is_default, row.name)))

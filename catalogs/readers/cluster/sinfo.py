"""Partitions from the text of `sinfo -h -N -o FORMAT`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.gpu_names import candidates, is_mig
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.units import DAY_S, HOUR_S, MINUTE_S

# No widths: with one, sinfo cuts a field silently. %a is needed because a down partition's nodes read idle.
# %B is MaxCPUsPerNode: a job that asks for more is refused.
FORMAT = "%N|%P|%G|%f|%l|%t|%a|%c|%m|%s|%B"
_WORKING = ("idle", "mix", "alloc", "comp", "plnd", "cloud", "pow_up", "pow_dn")
_MULTIPLES = {"": 1, "K": 2**10, "M": 2**20}
_COUNT = re.compile(r"[0-9]{1,7}")
_MOST_GPUS_PER_NODE = 1024


class _Node(NamedTuple):
    """A line, with FORMAT's fields."""

    name: str
    partition: str  # the default one ends in *
    gres: str
    features: str
    time_limit: str
    state: str
    availability: str = ""
    cpus: str = ""
    memory_mb: str = ""
    job_sizes: str = ""
    most_cpus: str = ""


_LEAST_FIELDS = len(_Node._fields) - len(_Node._field_defaults)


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
    return days * DAY_S + hours * HOUR_S + minutes * MINUTE_S + seconds or None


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


def _partition(kind: _Kind, nodes: list[_Node]) -> Partition:
    first = nodes[0]
    states_up = [node.state.lower() for node in nodes if _is_up(node.state.lower())]
    return Partition(
        kind.partition,
        kind.gres_type,
        kind.candidates[0] if len(kind.candidates) == 1 else None,
        kind.candidates,
        kind.gpus_per_node,
        nodes=len(nodes),
        nodes_up=len(states_up),
        nodes_idle=sum(state.startswith("idle") for state in states_up),
        limit_s=limit_s(first.time_limit),
        is_default=first.partition.endswith("*"),
        is_up=first.availability in ("", "up"),
        cpus_per_node=_least([cpus for node in nodes for cpus in (node.cpus, node.most_cpus)]),
        memory_mb_per_node=_least([node.memory_mb for node in nodes]),
        max_nodes=_most_nodes(first.job_sizes),
        is_mig=is_mig(kind.gres_type),
        constraint=kind.constraint,
    )


def parse_sinfo(text: str, catalog: Catalog) -> tuple[Partition, ...]:
    @cache  # thousands of nodes are of a few kinds
    def kinds_of(partition: str, gres: str, features: str) -> list[_Kind]:
        listed = [] if features == "(null)" else features.split(",")
        return [_kind(catalog, partition.removesuffix("*"), *gpus, listed) for gpus in gpus_in(gres)]

    nodes: dict[_Kind, dict[str, _Node]] = defaultdict(dict)
    for line in text.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) >= _LEAST_FIELDS:
            node = _Node(*fields[: len(_Node._fields)])
            for kind in kinds_of(node.partition, node.gres, node.features):
                nodes[kind][node.name] = node
    partitions = [_partition(kind, list(by_name.values())) for kind, by_name in nodes.items()]
    return tuple(sorted(partitions, key=lambda row: (not row.is_default, row.name)))

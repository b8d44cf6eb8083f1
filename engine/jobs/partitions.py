"""Which of a partition's nodes a scenario means."""

import re

from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Gpu, Partition
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.scenario import Scenario

_SAME_SIZE = 0.91  # a 48 GB card may be named for the 45 GiB that it shows


def what_it_has(rows: list[Partition]) -> str:
    names = (row.gpu or listed(row.candidates or [f"unknown GPUs ({row.gres_type or 'untyped'})"]) for row in rows)
    return listed(dict.fromkeys(names), "and")


def _named_gb(row: Partition) -> int | None:
    match = re.search(r"(?<![0-9])([0-9]{1,3})gb?(?![a-z0-9])", row.gres_type.lower())
    return int(match[1]) if match else None


def can_stand_for(gpu: Gpu, row: Partition, catalog: Catalog) -> bool:
    """For a card that the catalog lacks: whether its name gives it as much memory, or it is the only type there."""
    if (named_gb := _named_gb(row)) is not None:
        return named_gb >= _SAME_SIZE * gpu.memory_gb
    return all(other.gres_type == row.gres_type for other in catalog.partitions or () if other.name == row.name)


def smaller_lookalikes(chosen: Partition, gpu: Gpu, catalog: Catalog) -> list[str]:
    """Smaller cards that a request for the chosen nodes would match too, for want of a type or a feature."""
    smaller = []
    for row in catalog.partitions or ():
        is_matched = row.name == chosen.name and chosen.gres_type in ("", row.gres_type)
        if is_matched and set(chosen.constraint.split("&")) <= {"", *row.constraint.split("&")} and row.candidates:
            largest = max(map(catalog.gpu, row.candidates), key=lambda other: other.memory_gb)
            if row != chosen and largest.memory_gb < _SAME_SIZE * gpu.memory_gb:
                smaller.append(largest.id)
    return sorted(set(smaller))


def chosen_partition(scenario: Scenario, catalog: Catalog) -> Partition | None:
    """None where no partition is set, or the cluster can't be read from here."""
    if scenario.partition is None or not catalog.partitions:
        return None
    typed = scenario.partition.removesuffix("*")
    names = list(dict.fromkeys(row.name for row in catalog.partitions))
    name = typed if typed in names else next((name for name in names if name.lower() == typed.lower()), None)
    if name is None:
        hint = did_you_mean(typed, names, f"those with GPUs are {listed(names[:12], 'and')}")
        raise InputError(f"no GPU partition {quoted(typed)}; {hint}", "partition")
    rows = [row for row in catalog.partitions if row.name == name]
    if not (rows := [row for row in rows if row.gpu or not row.is_mig]):
        raise InputError(
            f"{name} has only MIG slices; describe one as a GPU in your catalog, under [gres]", "partition"
        )
    everything = rows
    if scenario.gpu is not None:
        gpu = catalog.gpu(scenario.gpu)
        unknown = [row for row in rows if not row.gpu and not row.candidates]
        rows = [row for row in rows if gpu.id in (row.gpu, *row.candidates)]
        rows = rows or [row for row in unknown if can_stand_for(gpu, row, catalog)] or unknown
        if not rows:
            raise InputError(f"{name} has {what_it_has(everything)}, not {gpu.id}; change gpu or unset it", "partition")
    rows = [row for row in rows if row.gpus_per_node == scenario.gpus_per_node] or rows
    largest = max(rows, key=lambda row: (row.nodes * row.gpus_per_node, row.gpu is not None))
    if scenario.gpu is None and largest.gpu is None:
        raise InputError(f"{name} has {what_it_has(everything)}; set gpu to say which", "partition")
    return largest

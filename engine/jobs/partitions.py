"""Which of a partition's nodes a scenario means."""

from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.scenario import Scenario


def _what_it_has(rows: list[Partition]) -> str:
    names = (row.gpu or listed(row.candidates or [f"unknown GPUs ({row.gres_type or 'untyped'})"]) for row in rows)
    return listed(dict.fromkeys(names), "and")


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
        gpu = catalog.gpu(scenario.gpu).id
        rows = [row for row in rows if gpu in (row.gpu, *row.candidates)]
        rows = rows or [row for row in everything if not row.gpu and not row.candidates]
        if not rows:
            raise InputError(f"{name} has {_what_it_has(everything)}, not {gpu}; change gpu or unset it", "partition")
    rows = [row for row in rows if row.gpus_per_node == scenario.gpus_per_node] or rows
    largest = max(rows, key=lambda row: (row.nodes * row.gpus_per_node, row.gpu is not None))
    if scenario.gpu is None and largest.gpu is None:
        raise InputError(f"{name} has {_what_it_has(everything)}; set gpu to say which", "partition")
    return largest

"""The cluster command: the partitions that Slurm offers."""

from argparse import Namespace

from llmplan.catalogs import load_catalog
from llmplan.catalogs.readers.cluster.discovery import discover
from llmplan.tui.cli.output import show, tell
from llmplan.tui.views import records
from llmplan.tui.views.listings import cluster_view


def run_cluster(arguments: Namespace) -> None:
    partitions, problem = discover(load_catalog())
    if not partitions:
        tell(f"No cluster to show: {problem}. Set gpu and gpus_per_node yourself; everything else works.")
        return
    show(arguments.format, lambda: map(records.partition_record, partitions), lambda: cluster_view(partitions))

"""The commands that meet the cluster: partitions in, job scripts out."""

from argparse import Namespace

from llmplan.catalogs import load_catalog
from llmplan.catalogs.exports.kinds import export
from llmplan.catalogs.exports.stages import export_stages
from llmplan.catalogs.readers.cluster.discovery import discover
from llmplan.tui.cli.arguments import only_file, only_stage
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.output import show, tell, write
from llmplan.tui.views import records
from llmplan.tui.views.listings import cluster_view


def run_cluster(arguments: Namespace) -> None:
    partitions, problem = discover(load_catalog())
    if not partitions:
        tell(f"No cluster to show: {problem}. Set gpu and gpus_per_node yourself; everything else works.")
        return
    show(arguments.format, lambda: map(records.partition_record, partitions), lambda: cluster_view(partitions))


def run_export(arguments: Namespace) -> None:
    inputs, file = (
        Inputs(arguments.flags, only_stage(arguments), reads_cluster=arguments.kind == "sbatch"),
        only_file(arguments),
    )
    if inputs.is_whole(file):
        result = export_stages(inputs.programme(file), inputs.jobs(file), arguments.kind, inputs.title(file))
        tell("Note: This script writes each stage's file when bash runs it. --stage NAME prints one stage's.")
    else:
        title = inputs.title(file) if file else ""
        result = export(inputs.job(file), arguments.kind, title, stage=inputs.stage_name(file))
    write(result.text)
    for note in result.notes:
        tell(f"Note: {note}")
    if imported := inputs.imported(file):
        name = imported.path.name
        tell(f"Note: This export does not use {name}. To go on using it, llmplan plan lists the lines to change.")

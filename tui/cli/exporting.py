"""The export command: a job's folder, its script, a trainer's settings, or the user's own config."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from llmplan.catalogs.exports.kinds import OWN_CONFIG, SBATCH, THE_JOB
from llmplan.catalogs.exports.requests import exported
from llmplan.catalogs.exports.sources import Origin
from llmplan.catalogs.exports.stages import export_stages
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.tui.cli.arguments import only_file, only_stage
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.output import show, tell, write_as_it_is
from llmplan.tui.files.folders import in_the_way, places_to_fill, starting_commands, write_folder
from llmplan.tui.views.job_folder import written_view


def write_unless_taken(folder: Path, files: Mapping[str, str], arguments: Namespace) -> None:
    if not arguments.force and (taken := in_the_way(folder, files)):
        raise InputError(f"{folder} already has {fmt.listed(taken[:5], 'and')}; choose another folder, or add --force")
    write_folder(folder, files, never=map(Path, arguments.files))


def run_export(arguments: Namespace) -> None:
    inputs = Inputs(arguments.flags, only_stage(arguments), reads_cluster=arguments.kind in (SBATCH, THE_JOB))
    file, folder = only_file(arguments), Path(arguments.out) if arguments.out else None
    if arguments.diff and (arguments.kind != OWN_CONFIG or folder):
        raise InputError("--diff is for export config, without --out")
    if arguments.kind == THE_JOB and not folder:
        raise InputError("export job writes a folder; add --out DIR")
    origin = Origin(inputs.model_folder(file), inputs.imported(file))
    if inputs.is_whole(file) and not folder and arguments.kind != OWN_CONFIG:
        result = export_stages(inputs.programme(file), inputs.jobs(file), arguments.kind, inputs.title(file), origin)
        tell("Note: This script writes each stage's file when bash runs it. --stage NAME prints one stage's.")
    else:
        job, title, stage = inputs.job(file), inputs.title(file) if file else "", inputs.stage_name(file)
        result = exported(job, arguments.kind, origin, title=title, stage=stage, folder=folder, as_diff=arguments.diff)
    if folder:
        write_unless_taken(folder, result.files, arguments)
    else:
        write_as_it_is(result.text)
    for note in result.notes:
        tell(f"Note: {note}")
    if folder:
        steps = places_to_fill(folder, result.files), starting_commands(folder, result.files)
        show(None, list, lambda: written_view(folder, result.files, *steps))

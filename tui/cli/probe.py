"""The probe command: short trials of a job, written and then read."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from llmplan.catalogs.exports.probe import probing_of
from llmplan.catalogs.exports.sources import Origin
from llmplan.engine.errors import InputError
from llmplan.engine.inputs import kinds
from llmplan.engine.jobs.job import Job
from llmplan.engine.units import MINUTE_S
from llmplan.tui.cli.arguments import only_file, only_stage, same_scenario_words
from llmplan.tui.cli.exporting import write_unless_taken
from llmplan.tui.cli.inputs import Inputs
from llmplan.tui.cli.output import show, tell
from llmplan.tui.files.folders import places_to_fill, starting_commands
from llmplan.tui.files.probes import files_of, read_trials
from llmplan.tui.views.blocks import Block, Heading, ShellLine
from llmplan.tui.views.job_folder import written_view
from llmplan.tui.views.probe import probes_record, probes_view, trials_read_record, trials_read_view


def _read(job: Job, arguments: Namespace) -> None:
    read = read_trials(job, Path(arguments.read))
    if all(trial.outcome == "unread" for trial in read.trials):
        raise InputError(" ".join([*(f"{each.probe.name}: {each.text}" for each in read.trials), "Nothing was kept."]))
    show(arguments.format, lambda: [trials_read_record(read)], lambda: trials_read_view(read))


def _write(job: Job, origin: Origin, arguments: Namespace) -> None:
    probing = probing_of(job, origin, MINUTE_S * kinds.number(0.1, 8).parse(arguments.minutes, "--minutes"))
    folder = Path(arguments.out) if arguments.out else None
    files = files_of(probing, folder, origin.folder) if folder else {}
    if folder:
        write_unless_taken(folder, files, arguments)
    for note in probing.notes:
        tell(f"Note: {note}")

    def blocks() -> Iterator[Block]:
        yield from probes_view(probing.whole, probing.probes)
        if folder:
            yield from written_view(folder, files, places_to_fill(folder, files), starting_commands(folder, files))
        last = ["--read", str(folder)] if folder else ["--out", "trials"]
        yield Heading("When they have run" if folder else "To write them")
        yield ShellLine(shlex.join(["llmplan", "probe", *same_scenario_words(arguments), *last]))

    show(arguments.format, lambda: [probes_record(probing.whole, probing.probes)], blocks)


def run_probe(arguments: Namespace) -> None:
    if arguments.out and arguments.read:
        raise InputError("give --out to write the trials, or --read once they have run")
    file, inputs = only_file(arguments), Inputs(arguments.flags, only_stage(arguments), reads_cluster=True)
    if arguments.read:
        _read(inputs.job(file), arguments)
    else:
        _write(inputs.job(file), Origin(inputs.model_folder(file), inputs.imported(file)), arguments)

"""Finds the training command in a shell or sbatch script, and the GPUs that its launcher starts it on."""

import re
from itertools import islice
from typing import NamedTuple

from llmplan.catalogs.readers.cluster.sbatch_lines import SbatchRequest, request_in
from llmplan.catalogs.readers.settings import from_flags, is_unresolved, refuse_pasted, scalar
from llmplan.catalogs.readers.shell.script import Script, ShellCommand
from llmplan.catalogs.trainers.documents import LAUNCHER_FLAGS
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.readers import CommandReader, readers_of, tools_with
from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.catalogs.trainers.unread import refuse_unread_tool
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.units import MINUTE_S

_MOST_NAMED = 8  # variables in a note
_MOST_STARTS = 8  # words of one command that are tried as its program
_PROGRAMS = readers_of(CommandReader)
_STARTS = re.compile("|".join([r"\.(py|sh)$", *(each.own_words for each in _PROGRAMS)]))


class TrainingCommand(NamedTuple):
    command: ShellCommand
    program: CommandReader
    at: int  # the word that names the program; those before it are the launcher's


def _program_in(command: ShellCommand, reading: ConfigReading) -> tuple[CommandReader, int] | None:
    """The program, and the word that names it."""
    words = command.words
    refuse_unread_tool(" ".join(words))
    starts = [at for at, word in enumerate(words) if _STARTS.search(word) or "-m" in words[at - 1 : at]][:_MOST_STARTS]
    if not starts and words[0].startswith("--"):  # a file of flags alone
        starts = [0]
    reading.folder, reading.environment = command.folder, command.environment
    found = (
        (each, at)
        for each in _PROGRAMS
        for at in starts
        if re.match(each.pattern, " ".join(words[at:]), re.DOTALL) and each.accepts(reading, words[at:])
    )
    return next(found, None)


def _size(*given: object) -> int:
    """The first that is a count. torchrun's --nnodes may be a range, least:most."""
    firsts = (str(value[0] if isinstance(value, list) else value).partition(":")[0] for value in given)
    return next((int(text) for text in firsts if re.fullmatch("[1-9][0-9]{0,6}", text)), 0)


def _visible_gpus(flags: Settings, command: ShellCommand) -> int:
    """0 if they are not listed."""
    devices = str(flags.get("include") or command.environment.get("CUDA_VISIBLE_DEVICES") or "")
    return len(devices.split(",")) if re.fullmatch(r"(\w+:)?[0-9,]+", devices) else 0


def _is_one_process(training: TrainingCommand) -> bool:
    """Whether plain Python starts it."""
    launcher = " ".join(training.command.words[: training.at])
    is_plain = "python" in launcher and not re.search("torchrun|distributed|accelerate|deepspeed", launcher)
    return is_plain and not training.program.starts_own_processes


def _read_gpus(reading: ConfigReading, training: TrainingCommand, flags: Settings, request: SbatchRequest) -> None:
    command, program, _ = training
    environment = command.environment
    said_per_node = [*map(flags.get, ("nproc_per_node", "num_gpus")), *map(environment.get, ("NPROC_PER_NODE", "NGPU"))]
    said_nodes = [flags.get(name) for name in ("nnodes", "num_nodes", "num_machines", "nodes")]
    if not flags.get("nproc_per_node"):
        said_nodes.append(environment.get("NNODES"))
    visible = _visible_gpus(flags, command)
    is_alone = _is_one_process(training)
    is_asked = any(said_per_node)
    if is_alone and command.is_under_srun:  # each of Slurm's tasks is a process, on a GPU of its own
        said_per_node.append(flags.get("ntasks_per_node") or request.tasks_per_node or request.gpus_per_node)
    by_default = 0 if is_asked else program.gpus_per_node or int(is_alone)
    per_node = _size(*said_per_node) or by_default or visible or request.gpus_per_node
    nodes = _size(*said_nodes) or (request.nodes if any(said_nodes) or command.is_under_srun else 1)
    if gpus := _size(flags.get("num_processes")) or per_node * nodes:
        reading.values["gpus"] = gpus
    if nodes > 1 and gpus and gpus % nodes == 0:
        reading.values["gpus_per_node"] = gpus // nodes
    for value in filter(is_unresolved, (*said_per_node, *said_nodes, flags.get("num_processes"))):
        taken = f"it is taken to be {gpus:,}" if gpus else "set gpus"
        reading.ignored.append(f"The GPU count depends on {value}, which is not known; {taken}.")
    if program.splits_model_over_visible_gpus and visible > 1 and not is_asked:
        reading.values |= {"gpus": visible, "pp": visible}
        reading.ignored.append(
            f"Without NPROC_PER_NODE, one model is split over the {visible} GPUs, which take turns. "
            "That is planned as a pipeline, so it may be up to that many times slower."
        )


def _note_variables(reading: ConfigReading, script: Script, program: CommandReader, words: list[str]) -> None:
    reading.assumed += dict.fromkeys(script.guesses)
    reading.ignored += script.faults[:_MOST_NAMED]
    # Only those that reach a key, as any other may be private.
    used = [value for source in reading.sources for name, value in source.settings.items() if source.table.reads(name)]
    used += [reading.values.get(key) for key in ("gpus", "gpus_per_node")]
    numbers = {name: scalar(value) for name, value in script.variables.defaulted.items()}
    # So many options are 0 or 1 that a match would be chance.
    sizes = [
        f"${name} = {value}" for name, value in numbers.items() if type(value) is int and value > 1 and value in used
    ]
    if sizes:
        named = [*sizes[:_MOST_NAMED], "others"] if len(sizes) > _MOST_NAMED else sizes
        reading.assumed.append(f"The script's own defaults are taken for {fmt.listed(named, 'and')}.")
    for word in from_flags(words, program.switches)[1]:
        if re.fullmatch(r"\$[{(][^/]*[})]", word):
            reading.ignored.append(f"{word} is not known, and may hold more options.")


def _trainings(
    reading: ConfigReading, text: str, request: SbatchRequest, *, is_lenient: bool
) -> tuple[Script, list[TrainingCommand]]:
    script = Script(reading.text_at, request.environment, is_lenient=is_lenient)
    try:
        script.read(text, [str(reading.path)])
    except RecursionError:
        raise InputError("the script is nested too deeply, or a variable is defined by itself") from None
    reading.written_files = {**reading.written_files, **script.files}
    distinct: dict[tuple[str, ...], ShellCommand] = {}
    for command in script.commands:
        distinct.setdefault(tuple(command.words), command)
    found = ((command, _program_in(command, reading)) for command in distinct.values())
    return script, list(islice((TrainingCommand(command, *program) for command, program in found if program), 2))


def read_script(reading: ConfigReading, text: str) -> None:
    refuse_pasted(text)
    request = request_in(text, reading.catalog)
    for is_lenient in (False, True):
        script, trainings = _trainings(reading, text, request, is_lenient=is_lenient)
        if trainings:
            break
    else:
        raise InputError(" ".join([f"found no command in it that starts {tools_with(_PROGRAMS)}.", *script.faults[:1]]))
    if submitted := trainings[0].command.submitted:  # Slurm's variables are known only now
        request = request_in(submitted, reading.catalog)
        script, again = _trainings(reading, text, request, is_lenient=is_lenient)
        trainings = again or trainings
    command, program, at = trainings[0]
    if trainings[1:]:
        reading.assumed.append("The script may start several runs, and this is the first.")
    reading.folder, reading.is_launch_known = command.folder, True
    launcher, arguments = from_flags(command.words[:at])[0], command.words[at:]
    own = {name: value for name, value in from_flags(arguments)[0].items() if name in LAUNCHER_FLAGS}
    # An accelerate config's own count beats what is merely visible, or asked of Slurm.
    defers = "config_file" in launcher and not {"num_processes", "num_machines"} & launcher.keys()
    if not defers:
        _read_gpus(reading, trainings[0], launcher | own, request)
    if len(request.gpus) > 1:
        reading.assume("gpu", request.gpus[0], f"the type that the script asks for may also be {request.gpus[1]}")
    elif request.gpus:
        reading.values["gpu"] = request.gpus[0]
    if request.limit_s >= MINUTE_S:
        reading.values["job_limit"] = request.limit_s
    reading.launcher = launcher | own
    reading.environment = command.environment
    program.read(reading, arguments)
    if defers and "gpus" not in reading.values:
        _read_gpus(reading, trainings[0], launcher, request)
    _note_variables(reading, script, program, arguments)

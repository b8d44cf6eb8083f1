"""The command line's grammar. Scenario flags come from the keys' declarations."""

import argparse
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from llmplan.catalogs.file_kinds import is_log
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.inputs.aliases import ALIASES, help_with_aliases
from llmplan.engine.inputs.keys import KEYS, PANELS, default_text, keys_in
from llmplan.engine.inputs.kinds import FLAG
from llmplan.engine.inputs.names import key_name

SHELLS = ("bash", "zsh", "tcsh")


# A command's own option, as argparse's arguments.
Option = tuple[str, dict[str, Any]]


def switch(name: str, text: str) -> Option:
    return name, {"action": "store_true", "help": text}


def value(name: str, metavar: str, text: str, **more: Any) -> Option:
    return name, {"metavar": metavar, "help": text, **more}


def _export_kinds() -> list[str]:
    from llmplan.catalogs.exports.kinds import EXPORTS  # only `export` pays for the import

    return list(EXPORTS)


class Subcommand(NamedTuple):
    about: str
    examples: tuple[str, ...]
    options: tuple[Option, ...] = ()
    files: str | int | None = "?"  # how many scenario files, as argparse's nargs; None for no scenario at all
    has_formats: bool = True
    listed_keys: tuple[str, ...] = ()  # scenario keys that its help lists


_ABOUT_FILES = "a scenario or a trainer's config; flags override it"
_ABOUT_STAGE = "in a file of stages: this one, by name or number; flags then change it alone"
_ALL_GPUS = switch("--all", "every GPU in the catalog, not only the usual ones")
_FORCE = switch("--force", "overwrite files in DIR")
# fmt: off
COMMANDS = {
    "plan": Subcommand("time, memory, layout and cost, for each file", (
        "plan --params 8B --tokens 160B --gpu h100 --gpus 1024", "plan 70b.toml --gpu b200", "plan --json *.toml",
        "plan train.yaml --gpu 4090 --gpus 1 --data train.jsonl"),
        (value("--data", "DATA", "a data file to measure, for the examples and their lengths"),
         switch("--full", "every part: memory, the step, what to ask for and the evidence")), files="*"),
    "import": Subcommand("a trainer's config or launch script, as a scenario", (
        "import train.yaml --gpu a100-80gb --gpus 4 > fine-tune.toml", "import pretrain.sbatch --json"), files=1),
    "gpus": Subcommand("one card's time for the job, on each GPU", (
        "gpus --model llama-3.1-70b", "gpus --all"), (_ALL_GPUS,)),
    "chinchilla": Subcommand("compute-optimal pretraining times", ("chinchilla --gpu b200 --tokens-per-param 200",)),
    "flops": Subcommand("peak FLOPS of a GPU and a cluster", (
        "flops --cores 6912 --clock-mhz 1410 --gpu a100-80gb", "flops --tflops 990 --gpus 8")),
    "models": Subcommand("the model catalog", ("models",), files=None),
    "layouts": Subcommand("parallel layouts, fastest first", (
        'layouts --model llama-3.1-70b --gpus 512 --seq-len 32k --global-batch "4M tokens" --tp 8',),
        (value("--top", "N", "how many to list (default 10)", default="10"),)),
    "validate": Subcommand("errors against measured runs", ("validate", "validate my-runs.csv"),
        (value("runs", "CSV", "your own runs (default: the shipped ones)", nargs="?"),), files=None),
    "cost": Subcommand("rent, energy, rent or own, and GPUs ranked", (
        "cost --gpus 8 --duration 30d", "cost --gpus 64 --utilization 60%"), (_ALL_GPUS,)),
    "solve": Subcommand("from a budget or a deadline to a run; it varies only keys that are not set", (
        "solve --budget 250k --deadline 6w", "solve --model llama-3.1-70b --tokens 1.4T --deadline 30d",
        "solve --model llama-3.1-8b --gpu h100 --budget 20k --no-safe", "solve --gpu h200 --gpus 256 --duration 60d",
        "solve programme.toml --stage pretraining --budget 2M"),
        (_ALL_GPUS,), listed_keys=("budget", "deadline", "duration", "safe")),
    "schedule": Subcommand("a file's stages on a calendar, with totals and what to ask for", (
        "schedule programme.toml", "schedule programme.toml --max-gpus 256 --queue-wait 4h --start 2027-03-01"),
        files=1, listed_keys=("max_gpus", "queue_wait", "start")),
    "scaling": Subcommand("scaling laws for the job's compute", (
        "scaling --params 8B --tokens 15T --inference-tokens 50T",)),
    "sweep": Subcommand("one key varied", ("sweep 70b.toml --vary gpus=64,128,256",),
        (value("--vary", "KEY=A,B,C", "the key and its values", required=True, action="append"),)),
    "compare": Subcommand("scenarios side by side", (
        "compare h100.toml b200.toml", "compare programme.toml --stage sft --stage dpo"), files="+"),
    "report": Subcommand("an allocation request, in Markdown or CSV", (
        "report main.toml ablations.toml --unit node-hours", "report main.toml ablations.toml --save request.toml"), (
        value("--unit", "UNIT", "gpu-hours, node-hours or site (default: the site's, if it has one)"),
        value("--save", "FILE", "keep the request as one file of stages, which report and the app reopen")),
        files="*", listed_keys=("repeat", "contingency")),
    "data": Subcommand("a data set's lengths, what seq_len cuts, and what packing saves", (
        "data train.jsonl --seq-len 2048", "data train.parquet --save fine-tune.toml"), (
        value("data", "DATA", "a JSONL, JSON, CSV or Parquet file"),
        value("--save", "SCENARIO", "write the count and the lengths into this scenario"),
        value("--tokenizer", "PATH", "a tokenizer.json or its folder (default: the model's, if it is on disk)"),
        value("--column", "NAME", "a column that holds text, for an unusual shape; may repeat", action="append"),
        switch("--all", "measure every example, however large the file"))),
    "cluster": Subcommand("the partitions that Slurm offers", ("cluster",), files=None),
    "export": Subcommand("a job that starts: its folder, its Slurm script, or your own config with the changes", (
        "export job --model qwen3-8b --method lora --gpus 1 --dataset train.jsonl --out job",
        "export config train.yaml --method qlora --diff", "export sbatch 70b.toml --partition gpu > job.sbatch",
        "export sbatch programme.toml --stage sft", "export sbatch programme.toml | bash"), (
        value("kind", "KIND", "%(choices)s", choices=_export_kinds),
        value("--out", "DIR", "write the whole job there, with a run.sh that starts it"), _FORCE,
        switch("--diff", "with config: show only what changes")),
        has_formats=False, listed_keys=("dataset", "learning_rate")),
    "probe": Subcommand("short trials that measure the job before you spend: write them, then read their logs", (
        "probe 70b.toml --out trials", "probe 70b.toml --read trials"), (
        value("--out", "DIR", "write the trials there, with a run.sh that starts them"), _FORCE,
        value("--read", "DIR", "read their logs, remember them, and plan again"),
        value("--minutes", "N", "how long each is timed for (default 2)", default="2"))),
    "track": Subcommand("a run under way, from its log", (
        "track --job 1234", "track 70b.toml --log slurm-1234.out", "track 70b.toml --log logs/ --follow",
        "track 70b.toml --step-time 8.1s --save", "track 70b.toml --log slurm-1234.out --remember"), (
        value("--log", "LOG", "logs or folders of them, in any order, or - for standard input",
              action="append", nargs="+"),
        value("--job", "ID", "a Slurm job, whose logs are found; so is its script, if no FILE is given"),
        value("--step-time", "TIME", "a measured step time, in place of a log"),
        value("--speed", "N", "measured tokens/s per GPU, padding included, in place of a log"),
        switch("--follow", "keep reading as the logs grow, until the last step or Ctrl+C"),
        switch("--save", "write the measurement into FILE as speed_factor"),
        switch("--remember", "add the run to your own, which correct later plans for like hardware and software"))),
    "completion": Subcommand("a script that completes llmplan in a shell", ('completion bash >> ~/.bash_completion',),
        (value("shell", "SHELL", ", ".join(SHELLS), choices=SHELLS),), files=None, has_formats=False),
}
APP = Subcommand("Plan an LLM training run: time, memory, layout and cost. With no command, it opens the app.", (
    "", "70b.toml --gpus 512", "train.ipynb train.log",
    "plan --params 8B --tokens 160B --gpu h100 --gpus 1024", "solve --help"))
# fmt: on


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def _add_scenario_flags(parser: argparse.ArgumentParser, *, listed: Container[str]) -> None:
    for panel in PANELS:
        group = parser.add_argument_group(f"{panel} keys")
        for name in keys_in(panel):
            default = default_text(name)
            text = f"{help_with_aliases(name)} Default: {default}." if default else help_with_aliases(name)
            shown = text.replace("%", "%%") if name in listed else argparse.SUPPRESS
            options: dict[str, Any] = (
                {"action": argparse.BooleanOptionalAction} if KEYS[name].kind is FLAG else {"metavar": "X"}
            )
            group.add_argument(flag_of(name), dest=name, help=shown, **options)


def fill(parser: argparse.ArgumentParser, command: Subcommand, *, list_keys: bool = True) -> None:
    for name, options in command.options:
        choices = options.get("choices")
        parser.add_argument(name, **options | ({"choices": choices()} if callable(choices) else {}))
    if command.files:
        parser.add_argument("files", metavar="FILE", nargs=command.files, help=_ABOUT_FILES)
    if command.files and command.files != 1:  # import and schedule take their one file whole
        parser.add_argument("--stage", metavar="NAME", action="append", help=_ABOUT_STAGE)
    if command.has_formats:
        formats = parser.add_mutually_exclusive_group()
        for name, text in (
            ("json", "one object a line"),
            ("csv", "the same fields as --json"),
            ("markdown", "to paste"),
        ):
            formats.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=text)
    if command.files:
        _add_scenario_flags(parser, listed=KEYS if list_keys else command.listed_keys)


def _parser(name: str | None) -> Parser:
    command = COMMANDS[name] if name else APP
    examples = "examples:\n" + "\n".join(f"  llmplan {example}".rstrip() for example in command.examples)
    listing = "commands:\n" + "\n".join(f"  {other:12}{each.about}" for other, each in COMMANDS.items())
    # So many flags would bury a command's own, so only plan lists them.
    keys = "Every scenario key is a flag too, such as --gpus 64; llmplan plan --help lists them."
    positionals = [options["metavar"] for option, options in command.options if option[0] != "-"]
    files = {1: ["FILE"], "?": ["[FILE]"], "*": ["[FILE...]"], "+": ["FILE..."], None: []}[command.files]
    parser = Parser(
        prog=f"llmplan {name}" if name else "llmplan",
        usage=" ".join(["%(prog)s", *(positionals if name else ["[COMMAND]"]), *files, "[options]"]),
        description="\n\n".join([command.about, examples] if name else [command.about, listing, examples]),
        epilog=keys if command.files and name != "plan" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    fill(parser, command, list_keys=name == "plan")
    return parser


def only_file(arguments: argparse.Namespace) -> str | None:
    return next(iter(arguments.files), None)


def only_stage(arguments: argparse.Namespace) -> str | None:
    if len(arguments.stage) > 1:
        raise InputError("give --stage once; only compare takes several")
    return next(iter(arguments.stage), None)


def same_scenario_words(arguments: argparse.Namespace, file: str | None = None) -> list[str]:
    """What gives another command the same scenario."""
    words = [file] if file else list(arguments.files[:1])
    words += [word for stage in arguments.stage for word in ("--stage", stage)]
    return words + flag_words(arguments.flags)


def flag_words(keys: Mapping[str, object]) -> list[str]:
    words = []
    for key, given in keys.items():
        if isinstance(given, bool):
            words.append(flag_of(key if given else f"no_{key}"))
        else:
            words += [flag_of(key), given if isinstance(given, str) else KEYS[key].kind.text(given)]
    return words


def _flag_hint(flag: str, parser: Parser) -> str:
    known, name = parser._option_string_actions, key_name(flag.lstrip("-")).removeprefix("no_")
    meant = [flag_of(key) for key, aliases in ALIASES.items() if name in aliases and flag_of(key) in known]
    return f"did you mean {fmt.listed(meant)}?" if meant else did_you_mean(flag, known, f"see {parser.prog} --help")


def _with_switches_joined(argv: Sequence[str]) -> list[str]:
    """`--packing false` is `--no-packing`, as the trainers' own flags take a value."""
    words: list[str] = []
    for word in argv:
        flag, equals, typed = word.partition("=")
        if not equals:
            flag, typed = (words[-1] if words else ""), word
        key = KEYS.get(key_name(flag[2:])) if flag.startswith("--") else None
        if key and key.kind is FLAG and typed.lower() in ("true", "false"):
            words[len(words) - (not equals) :] = [flag if typed.lower() == "true" else f"--no-{flag[2:]}"]
        else:
            words.append(word)
    return words


def _logs_among(argv: Sequence[str]) -> list[str]:
    """The app takes a run's logs beside its config."""
    return [word for before, word in pairwise(["", *argv]) if is_log(Path(word)) and "-" not in (before[:1], word[0])]


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Only the chosen command's parser is built: all of them would slow every start."""
    name = argv[0] if argv and argv[0] in COMMANDS else None
    parser = _parser(name)
    logs = [] if name else _logs_among(argv)
    words = argv[1:] if name else [word for word in argv if word not in logs]
    arguments, unknown = parser.parse_known_intermixed_args(_with_switches_joined(words))
    if name is None:
        arguments.log = logs
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        raise InputError(f"unknown flag {quoted(flags[0])}; {_flag_hint(flags[0], parser)}")
    if unknown:
        first = getattr(arguments, "files", None)
        hint = "" if name or not first else did_you_mean(first, COMMANDS)
        hint = "the command goes first" if unknown[0] in COMMANDS else hint
        raise InputError(f"unexpected {quoted(unknown[0])}; {hint or f'see {parser.prog} --help'}")
    files = getattr(arguments, "files", None)
    arguments.files = [files] if isinstance(files, str) else files or []
    arguments.command, arguments.format = name, getattr(arguments, "format", None)
    arguments.stage = getattr(arguments, "stage", None) or []
    arguments.flags = {key: given for key in KEYS if (given := getattr(arguments, key, None)) is not None}
    return arguments

"""The `llmplan` command."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

# Commands are imported when they run, so that each pays only for its own.
_MODULES = {
    "plan": "plan",
    "cluster": "cluster",
    "export": "exporting",
    **dict.fromkeys(("schedule", "report", "compare", "solve"), "stages"),
    "track": "track",
    "probe": "probe",
    "data": "data",
    "import": "importing",
    **dict.fromkeys(("models", "validate", "completion"), "catalog"),
}
_ALLOCATIONS_PER_COLLECTION = 50_000  # a search makes many small tuples, and hardly any cycles


def _has_terminal() -> bool:
    """Textual reads stdin and draws on stderr, and spins for ever if either is not a terminal."""
    is_attached = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    return is_attached and os.environ.get("TERM", "") not in ("", "dumb", "unknown")


def _is_c_locale() -> bool:
    """Python writes UTF-8 under it, though whoever asked for it may have a terminal that can't show that."""
    if not sys.flags.utf8_mode or os.environ.get("PYTHONUTF8") or os.environ.get("PYTHONIOENCODING"):
        return False
    return (os.environ.get("LC_ALL") or os.environ.get("LANG")) in ("C", "POSIX")


def _import_engine() -> None:
    """Quickly, which is why this file imports nothing of ours at its top."""
    # pydantic would read every installed package's metadata, which is slow on a network file system.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Most of what importing allocates lives for ever, so collecting it is wasted time.
    gc.disable()
    import_module("llmplan.catalogs")
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()


def _run(argv: Sequence[str]) -> int:
    from llmplan.engine.errors import InputError, did_you_mean
    from llmplan.tui.cli.arguments import COMMANDS, only_stage, parse_arguments

    arguments = parse_arguments(argv)
    if arguments.version:
        from importlib.metadata import version

        print(f"llmplan {version('llmplan')}")
        return 0
    if arguments.command is None:
        for file in arguments.files:
            if not os.path.exists(file) and "." not in file and (hint := did_you_mean(file, COMMANDS)):  # noqa: PTH110
                raise InputError(f"{file} is neither a command nor a file; {hint}")
        if _has_terminal() and not arguments.format and (arguments.files or not arguments.log):
            from llmplan.tui.app.launch import run_app

            return run_app(arguments.files, arguments.flags, only_stage(arguments), arguments.log)
        if arguments.log:
            return _run(["track", *(word for word in argv if word not in arguments.log), "--log", *arguments.log])
    command = arguments.command or "plan"
    module = import_module(f"llmplan.tui.cli.{_MODULES.get(command, 'planning')}")
    return getattr(module, f"run_{command}")(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # as the program, and not from someone else's
        _import_engine()
    from llmplan.engine.errors import InputError
    from llmplan.tui.cli.output import tell

    encoding = "ascii" if _is_c_locale() else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="replace")
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except InputError as error:
        tell(f"llmplan: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Python flushes stdout again as it exits, which would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # as with `| head`
            return 0
        tell(f"llmplan: {error}")
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())

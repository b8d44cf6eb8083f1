"""Stand-ins for the ways in which a script gets its settings: its arguments, its environment and files."""

import argparse
import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, cast

from llmplan.catalogs.readers.python.calls import Calls, Handler, named, positional, root_of
from llmplan.catalogs.readers.python.statements import PythonScript
from llmplan.catalogs.readers.python.values import (
    ITEMS,
    OTHERS,
    Cell,
    CodePlace,
    Named,
    NotKnownError,
    Unknown,
    items_of,
    lifted,
    plain,
)
from llmplan.catalogs.readers.settings import flattened, from_flags, is_unresolved, yaml_document
from llmplan.catalogs.text import check_nesting, naming_file
from llmplan.engine.errors import InputError

COMMAND_LINE = CodePlace("the command line")
_OPTIONS = ("options",)  # the slot of a parser that holds its calls of add_argument and set_defaults


def from_outside(value: Any, place: CodePlace) -> Any:
    """What a shell script gave may hold placeholders."""
    return Unknown(str(value)) if is_unresolved(value) else lifted(value, place)


def give_inputs(script: PythonScript, words: Sequence[str], environment: Mapping[str, str]) -> None:
    variables = {name: from_outside(value, COMMAND_LINE) for name, value in environment.items()}
    script.library_values["os.environ"] = Cell("dict", COMMAND_LINE, variables)
    given = tuple(from_outside(word, COMMAND_LINE) for word in words)
    script.library_values["sys.argv"] = Cell("list", COMMAND_LINE, {ITEMS: given})


def command_words(script: Calls, given: Any = None) -> list[str]:
    words = items_of(script.library_values["sys.argv"])[1:] if given is None else items_of(given)
    return [str(word if isinstance(word, Unknown) else plain(word)) for word in words]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise NotKnownError


def _add_option(script: Calls, call: Cell) -> Cell:
    parser = root_of(call)
    script.heap.store(parser, _OPTIONS, (*items_of(parser.slots.get(_OPTIONS, ())), call))
    return call


def _declared(parser: _Parser, option: Cell) -> argparse.Action:
    """With no type or default, as those are the script's to work out."""
    action = option.get("action")
    action = argparse.BooleanOptionalAction if action == Named("argparse.BooleanOptionalAction") else plain(action)
    keys = {key: plain(value) for key, value in named(option).items() if key in ("dest", "nargs", "const")}
    flags = plain(tuple(positional(option)))
    if OTHERS in option.slots or action in ("help", "version"):
        raise NotKnownError
    if flags and not str(flags[0]).startswith("-"):  # it is taken to be there, with a value that is not known
        keys["nargs"] = "*" if keys.get("nargs") in ("+", "*") else "?"
    try:
        return parser.add_argument(*flags, action=action or "store", **keys)
    except (TypeError, ValueError, argparse.ArgumentError):
        raise NotKnownError from None


def _typed(script: Calls, option: Cell, value: Any) -> Any:
    if isinstance(value, list):
        return Cell("list", option.place, {ITEMS: tuple(_typed(script, option, item) for item in value)})
    if not isinstance(value, str) or is_unresolved(value) or option.get("type") is None:
        return from_outside(value, option.place) if isinstance(value, str) else value
    with suppress(NotKnownError):
        return script.call(option.get("type"), script.arguments(value))
    return script.unknown()


def _namespace(script: Calls, call: Cell) -> Cell:
    parser, namespace = _Parser(add_help=False, conflict_handler="resolve"), Cell("object", call.place)
    options: dict[str, tuple[Cell, Any]] = {}
    later_defaults: dict[str, Any] = {}
    for option in items_of(root_of(call).slots.get(_OPTIONS, ())):
        if option.name == "set_defaults":
            later_defaults |= named(option)
            continue
        action = _declared(parser, option)
        is_needed = option.get("required") or (not action.option_strings and option.get("nargs") not in ("?", "*"))
        default = Unknown(f"$({action.dest})") if is_needed else option.get("default", default=action.default)
        options.setdefault(action.dest, (option, default))
        action.default = None
    if root_of(call).holder("parents") or root_of(call).holder(("called", "add_subparsers")):
        raise NotKnownError
    given = vars(parser.parse_known_args(command_words(script, call.get(0, "args")))[0])
    namespace.slots |= later_defaults
    for name, (option, default) in options.items():
        is_given = given[name] not in (None, [])
        value = given[name] if is_given else later_defaults.get(name, default)
        namespace.slots[name] = _typed(script, option, value)
        namespace.places[name] = COMMAND_LINE if is_given else option.place
    return namespace


def _fire(script: Calls, call: Cell) -> Any:
    """It gives each flag to the parameter of that name."""
    flags = from_flags(command_words(script))[0]
    literal = {"True": True, "False": False, "None": None}
    values = {name: from_outside(literal.get(str(value), value), COMMAND_LINE) for name, value in flags.items()}
    return script.call(call.get(0), Cell("object", call.place, dict(values), dict.fromkeys(values, COMMAND_LINE)))


def _file_of(source: Any) -> str:
    """The path behind open(path), path.read_text() or file.read()."""
    root = root_of(source)
    return str(plain(root.get(0, "file") if isinstance(root, Cell) and root.made_by == "open" else root))


def _yaml(text: str) -> Any:
    document = yaml_document(text)
    flattened(document)  # which refuses one that its aliases make huge
    return document


def _json(text: str) -> Any:
    check_nesting(text)
    return json.loads(text)


def loaded(script: Calls, path: str, parse: Callable[[str], Any] | None = None) -> Any:
    """A file's data. One that is too large for settings holds examples."""
    try:
        text = cast(PythonScript, script).text_at(path)
    except InputError:
        raise NotKnownError from None
    if text is None:
        script.missing_files.append(path)
        raise NotKnownError
    name = path.rpartition("/")[2]
    with suppress(ValueError), naming_file(name):
        script.spend(len(text) // 200)
        return _placed(lifted((parse or (_json if path.endswith(".json") else _yaml))(text), CodePlace(name)), text)
    raise NotKnownError


def _placed(value: Any, text: str) -> Any:
    """Each key is taken to be on the first line that has it."""
    if isinstance(value, Cell) and value.kind == "dict" and len(text) < 50_000:
        for key, inner in value.slots.items():
            found = re.search(rf"(?m)^[ \t{{]*[\"']?{re.escape(str(key))}[\"']?\s*[:=]", text)
            value.places[key] = value.place._replace(line=text.count("\n", 0, found.end()) + 1 if found else 0)
            _placed(inner, text)
    return value


def _load(parse: Callable[[str], Any], script: Calls, call: Cell) -> Any:
    source = call.get(0, "stream", "fp")
    if isinstance(source, str):  # the text itself
        with suppress(ValueError):
            return lifted(parse(source), call.place)
        raise NotKnownError
    return loaded(script, _file_of(source), parse)


def _with_attributes(value: Any) -> Any:
    """OmegaConf's tables, whose keys are attributes too, and whose ${references} are not followed."""
    if isinstance(value, Cell) and value.kind == "dict":
        value.made_by = "omegaconf.DictConfig"
        value.slots |= {key: _with_attributes(inner) for key, inner in value.slots.items()}
    return Unknown(value) if isinstance(value, str) and is_unresolved(value) else value


INPUTS: dict[str, Handler] = {
    **{f"ArgumentParser.{name}": _add_option for name in ("add_argument", "set_defaults")},
    "ArgumentParser.parse_args": _namespace,
    "ArgumentParser.parse_known_args": lambda script, call: (_namespace(script, call), script.unknown()),
    "fire.Fire": _fire,
    "os.getenv": lambda script, call: script.call(script.attribute(script.library_values["os.environ"], "get"), call),
    **{f"yaml.{name}": partial(_load, _yaml) for name in ("safe_load", "load", "full_load")},
    **{f"json.{name}": partial(_load, _json) for name in ("load", "loads")},
    **{f"tomllib.{name}": partial(_load, tomllib.loads) for name in ("load", "loads")},
    "omegaconf.OmegaConf.load": lambda script, call: _with_attributes(loaded(script, _file_of(call.get(0)))),
    "open": lambda script, call: call,
    **{f"open.{name}": lambda script, call: call for name in ("read", "close")},
    **{f"PurePosixPath.{name}": lambda script, call: call for name in ("open", "read_text")},
}

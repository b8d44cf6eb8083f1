"""Stand-ins for Python's own functions, and for the methods of text, lists and dicts."""

import math
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any, cast

from llmplan.catalogs.readers.python.calls import Calls, Handler, named, positional
from llmplan.catalogs.readers.python.heap import ABSENT
from llmplan.catalogs.readers.python.operators import calculated, check_widths
from llmplan.catalogs.readers.python.statements import PythonScript
from llmplan.catalogs.readers.python.values import (
    ITEMS,
    MAX_VALUES,
    OTHERS,
    Cell,
    Function,
    Method,
    Named,
    NotKnownError,
    Unknown,
    is_plain,
    items_of,
    plain,
    truth,
)

_PURE: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (int, float, str, abs, round, min, max, range, divmod, sorted, sum)},
    **{f"math.{each.__name__}": each for each in (math.ceil, math.floor, math.sqrt, math.log2, math.gcd)},
    **{f"os.path.{each.__name__}": each for each in (posixpath.dirname, posixpath.basename, posixpath.splitext)},
    **dict.fromkeys(("os.path.abspath", "os.path.realpath", "os.path.expanduser", "os.fspath"), str),
    **dict.fromkeys(("pathlib.Path", "pathlib.PurePath"), PurePosixPath),
}
_TEXT_METHODS = (
    *("lower", "upper", "strip", "lstrip", "rstrip", "split", "rsplit", "partition", "rpartition", "startswith"),
    *("endswith", "removeprefix", "removesuffix", "isdigit", "replace", "join", "format"),
)
_MOST_DIGITS = 30
_TYPES = {each.__name__: each for each in (bool, int, float, str, list, tuple, dict)}


def _pure(function: Callable[..., Any], script: Calls, call: Cell) -> Any:
    if OTHERS in call.slots or any(isinstance(value, range) and value[MAX_VALUES:] for value in call.slots.values()):
        raise NotKnownError
    if function is round and isinstance(call.get(1), int) and abs(call.get(1)) > _MOST_DIGITS:
        raise NotKnownError
    return calculated(function, call.place, *positional(call), **named(call))


def _text_method(script: Calls, call: Cell) -> Any:
    text, longest = call.receiver, max((len(str(plain(value))) for value in call.slots.values()), default=0)
    if call.name not in _TEXT_METHODS or len(text) * longest > 10 * MAX_VALUES:
        raise NotKnownError
    check_widths(text if call.name == "format" else "")
    return _pure(getattr(text, call.name), script, call)


def _joined_path(script: Calls, call: Cell) -> Any:
    parts = [part if is_plain(part) or isinstance(part, Unknown) else script.unknown() for part in positional(call)]
    path = posixpath.join("", *(str(part)[:400] for part in parts))
    return Unknown(path) if "$(" in path else path


def _list_of(script: Calls, items: tuple[Any, ...]) -> Cell:
    script.spend(len(items) // 64)
    return Cell("list", script.place, {ITEMS: items})


def _list_method(script: Calls, call: Cell) -> Any:
    cell = call.receiver
    try:
        items = items_of(cell)
        if call.name == "copy":
            return _list_of(script, items)
        if call.name in ("append", "extend"):
            more = items_of(call.get(0)) if call.name == "extend" else (call.get(0),)
            script.heap.store(cell, ITEMS, _list_of(script, items_of(items + more)).slots[ITEMS])
            return None
    except NotKnownError:
        pass
    script.heap.store(cell, ITEMS, script.unknown())
    return script.unknown()


def _update(script: Calls, cell: Cell, call: Cell) -> Cell:
    for source in (*positional(call), Cell("dict", call.place, call.slots, call.places)):
        is_known = isinstance(source, Cell) and source.kind == "dict"
        if not is_known or OTHERS in source.slots:
            for key in [*cell.slots, OTHERS]:
                script.heap.store(cell, key, script.unknown())
        for key, value in list(source.slots.items()) if is_known else ():
            script.spend()
            if source.slots is not call.slots or not isinstance(key, int):
                script.heap.store(cell, key, value, source.places.get(key))
    return cell


def _dict_method(script: Calls, call: Cell) -> Any:
    cell, key, default = call.receiver, call.get(0), call.get(1, "default")
    match call.name:
        case "get" | "pop" | "setdefault" if is_plain(key):
            value = cell.get(key, default=default)
            if call.name != "get":
                script.heap.store(cell, key, value if call.name == "setdefault" else ABSENT)
            return value
        case "get":
            raise NotKnownError
        case "keys" | "values" | "items":
            pairs = [(key, cell.slots[key]) for key in items_of(cell)]
            return tuple({"keys": pair[0], "values": pair[1], "items": pair}[call.name] for pair in pairs)
        case "copy":
            return _copy(script, cell, depth=0)
        case "update":
            _update(script, cell, call)
            return None
    return script.call_outside(call)


def _copy(script: Calls, value: Any, depth: int) -> Any:
    script.spend()
    if not isinstance(value, Cell) or depth < 0:
        return value
    slots = {key: _copy(script, inner, depth - 1) for key, inner in value.slots.items()}
    return Cell(value.kind, value.place, slots, dict(value.places), value.made_by, value.receiver, value.parents)


def _replace(script: Calls, call: Cell) -> Any:
    if not isinstance(copy := _copy(script, call.get(0), 0), Cell):
        raise NotKnownError
    return _update(script, copy, Cell("object", call.place, {**named(call), **_others(call)}, call.places))


def _others(call: Cell) -> dict[Any, Any]:
    return {OTHERS: call.slots[OTHERS]} if OTHERS in call.slots else {}


def _getattr(script: Calls, call: Cell) -> Any:
    owner, name = call.get(0), plain(call.get(1))
    found = script.attribute(owner, str(name))
    is_closed = isinstance(owner, Cell) and not owner.made_by and owner.holder(OTHERS) is None
    if call.name == "hasattr":
        is_sure = is_closed if isinstance(found, Method) else not isinstance(found, Named | Unknown)
        return not isinstance(found, Method) if is_sure else script.unknown()
    return call.slots[2] if is_closed and isinstance(found, Method) and 2 in call.slots else found


def _setattr(script: Calls, call: Cell) -> None:
    if isinstance(owner := call.get(0), Cell) and isinstance(name := call.get(1), str):
        script.heap.store(owner, name, call.get(2), call.places.get(2))
    else:
        script.heap.forget(owner, script.unknown())


def _isinstance(script: Calls, call: Cell) -> bool:
    value, kinds = call.get(0), call.get(1)
    names = [str(kind) for kind in (kinds if type(kinds) is tuple else (kinds,))]
    if not set(names) <= _TYPES.keys():
        raise NotKnownError
    if isinstance(value, Cell) and value.kind in ("list", "dict"):
        return value.kind in names
    return isinstance(plain(value), tuple(_TYPES[name] for name in names))


def _quantified(script: Calls, call: Cell) -> Any:
    """bool, any and all."""
    tests = [truth(item) for item in ([call.get(0)] if call.name == "bool" else items_of(call.get(0)))]
    deciding = call.name != "all"
    if deciding in tests:
        return deciding
    return script.unknown() if None in tests else not deciding


def _enumerate(script: Calls, call: Cell) -> Any:
    start = calculated(int, call.place, call.get(1, "start", default=0))
    return tuple(enumerate(items_of(call.get(0)), start))


def _partial(script: Calls, call: Cell) -> Any:
    function, *values = positional(call) or [None]
    if not isinstance(function, Function) or OTHERS in call.slots or function.node.args.kwarg:
        raise NotKnownError
    return function._replace(defaults={**function.defaults, **named(call)}, bound=(*function.bound, *values))


def _super_method(script: Calls, call: Cell) -> Any:
    instance, body = call.receiver.receiver, call.receiver.get(0)
    cls = body.get("__class__") if isinstance(body, Cell) else None
    if not isinstance(instance, Cell) or not isinstance(cls, Cell):
        raise NotKnownError
    if method := next((parent.get(call.name) for parent in cls.parents if parent.holder(call.name)), None):
        return script.call(method._replace(bound=(instance,)) if isinstance(method, Function) else method, call)
    if call.name == "__init__":
        script.fill(instance, call)
        return None
    call.receiver = instance
    return script.call_outside(call)


def _stop(script: Calls, call: Cell) -> None:
    cast(PythonScript, script).stop()


def _anything(script: Calls, call: Cell) -> Any:
    cast(PythonScript, script).forget_variables()
    return script.unknown()


BUILTINS: dict[str, Handler] = {
    **{name: partial(_pure, function) for name, function in _PURE.items()},
    **dict.fromkeys(("bool", "any", "all"), _quantified),
    **dict.fromkeys(("getattr", "hasattr"), _getattr),
    **dict.fromkeys(("exit", "quit", "sys.exit", "ArgumentParser.error"), _stop),
    **dict.fromkeys(("exec", "globals"), _anything),
    **dict.fromkeys(("print", "logging.info"), lambda script, call: None),
    **dict.fromkeys(("PurePosixPath.resolve", "PurePosixPath.expanduser"), lambda script, call: call.receiver),
    **dict.fromkeys(
        ("argparse.Namespace", "types.SimpleNamespace"),
        lambda script, call: Cell("object", call.place, call.slots, call.places),
    ),
    "len": lambda script, call: len(items_of(call.get(0))),
    "list": lambda script, call: _list_of(script, items_of(call.get(0, default=()))),
    "tuple": lambda script, call: items_of(call.get(0, default=())),
    "dict": lambda script, call: _update(script, Cell("dict", call.place), call),
    "zip": lambda script, call: tuple(zip(*map(items_of, positional(call)), strict=False)),
    "enumerate": _enumerate,
    "vars": lambda script, call: script.as_dict(call.get(0)),
    "setattr": _setattr,
    "isinstance": _isinstance,
    "super": lambda script, call: script.superclass_view(),
    "super.*": _super_method,
    "str.*": _text_method,
    "list.*": _list_method,
    "dict.*": _dict_method,
    "os.path.join": _joined_path,
    "functools.partial": _partial,
    "copy.copy": lambda script, call: _copy(script, call.get(0), 0),
    "copy.deepcopy": lambda script, call: _copy(script, call.get(0), 8),
    "dataclasses.asdict": lambda script, call: _copy(script, script.as_dict(call.get(0)), 8),
    "dataclasses.replace": _replace,
}

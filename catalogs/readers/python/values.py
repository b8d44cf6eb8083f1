"""What an expression may stand for, besides plain numbers, text and tuples."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from llmplan.catalogs.text import MAX_NESTING

ITEMS = ("items",)  # the one slot of a list
OTHERS = ("others",)  # the slot that stands for all that are absent, where those are not known
DTYPES = {"torch.bfloat16", "torch.float16", "torch.float32"}
MAX_VALUES = 100_000  # in one list, dict or text
births = count()
_PLAIN_TYPES = (type(None), bool, int, float, str, PurePosixPath, range, slice)


class CodePlace(NamedTuple):
    file: str  # or a notebook's cell. Empty for the file that was opened
    line: int = 0
    node: ast.AST | None = None
    origin: "CodePlace | None" = None  # where the value was first written, if it came here by name

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.file, f"line {self.line}" if self.line else "")))


@dataclass(frozen=True)
class Unknown:
    text: str  # a placeholder such as $(see-line-3), or text with one in it

    def __str__(self) -> str:
        return self.text


def unknown_at(place: CodePlace) -> Unknown:
    words = str(place).replace(",", "").rpartition("/")[2].split()
    return Unknown(f"$({'-'.join(['see', *words])})")


class NotKnownError(Exception):
    """The expression that is being worked out is then Unknown."""


@dataclass(frozen=True)
class Named:
    """Something in a library, by its dotted path."""

    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def __str__(self) -> str:
        return self.path


@dataclass(eq=False)
class Cell:
    """Anything that can be changed. What a library's call gives holds that call's arguments, by name or position."""

    kind: Literal["scope", "class", "dict", "list", "object"]
    place: CodePlace
    slots: dict[Any, Any] = field(default_factory=dict)
    places: dict[Any, CodePlace] = field(default_factory=dict)  # where each slot was last set
    made_by: str = ""  # a library's dotted path, or a method's name after a dot
    receiver: Any = None  # of that method
    parents: tuple["Cell", ...] = ()  # where a name is looked for next: an outer scope, or classes
    view_of: "Cell | None" = None  # whose slots these are
    born: int = field(default_factory=births.__next__)

    @property
    def name(self) -> str:
        return self.made_by.rpartition(".")[2]

    def lineage(self) -> Iterator["Cell"]:
        yield self
        for parent in self.parents:
            yield from parent.lineage()

    def holder(self, key: object) -> "Cell | None":
        return next((cell for cell in self.lineage() if key in cell.slots), None)

    def get(self, *keys: object, default: object = None) -> Any:
        """By the first of these names or positions that it has."""
        holders = ((self.holder(key), key) for key in (*keys, OTHERS))
        return next((holder.slots[key] for holder, key in holders if holder), default)


class Function(NamedTuple):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Cell
    file: str
    defaults: Mapping[str, Any]
    bound: tuple[Any, ...] = ()  # arguments that come first, such as self

    def has_decorator(self, *names: str) -> bool:
        decorators = getattr(self.node, "decorator_list", ())
        return any(ast.unparse(each).rpartition(".")[2] in names for each in decorators)


class Method(NamedTuple):
    """An attribute that nothing has set: a library's method, or a value that is not known."""

    receiver: Any
    name: str


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN_TYPES) or (isinstance(value, Named) and value.path in DTYPES)


def plain(value: Any) -> Any:
    """As ordinary Python data. Raises NotKnownError unless all of it is known."""
    counter = count()

    def convert(inner: Any, depth: int) -> Any:
        if is_plain(inner):
            return inner
        if depth > MAX_NESTING or next(counter) > MAX_VALUES // 100:
            raise NotKnownError
        if type(inner) is tuple:
            return tuple(convert(item, depth + 1) for item in inner)
        if isinstance(inner, Cell) and inner.kind == "list":
            return list(convert(inner.slots[ITEMS], depth))
        if isinstance(inner, Cell) and inner.kind == "dict" and OTHERS not in inner.slots:
            return {key: convert(item, depth + 1) for key, item in inner.slots.items()}
        raise NotKnownError

    return convert(value, 0)


def lifted(data: Any, place: CodePlace) -> Any:
    """From ordinary Python data."""
    if isinstance(data, str | list | tuple | dict | set) and len(data) > MAX_VALUES:
        raise NotKnownError
    if isinstance(data, dict):
        slots = {key: lifted(value, place) for key, value in data.items()}
        return Cell("dict", place, slots, dict.fromkeys(slots, place))
    if isinstance(data, list | tuple | set):
        items = tuple(lifted(item, place) for item in data)
        return items if isinstance(data, tuple) else Cell("list", place, {ITEMS: items})
    return data if is_plain(data) else unknown_at(place)


def items_of(value: Any) -> tuple[Any, ...]:
    """What iterating over it gives."""
    if isinstance(value, Cell) and value.kind == "list":
        value = value.slots[ITEMS]
    if isinstance(value, Cell) and value.kind == "dict" and OTHERS not in value.slots:
        value = tuple(value.slots)
    if type(value) not in (tuple, str, range) or len(value[: MAX_VALUES + 1]) > MAX_VALUES:
        raise NotKnownError
    return tuple(value)


def is_an_object(value: object) -> bool:
    """Whether it surely is not None. A library's function may give None, and its class or loader can't."""
    if isinstance(value, Cell):
        return not value.made_by or value.name[:1].isupper() or value.name.startswith(("from_", "load_", "get_peft_m"))
    return isinstance(value, Function) or type(value) is tuple


def truth(value: Any) -> bool | None:
    try:
        is_container = type(value) is tuple or (isinstance(value, Cell) and value.kind in ("list", "dict"))
        return bool(items_of(value) if is_container else plain(value))
    except NotKnownError:
        return True if isinstance(value, Function) or (is_an_object(value) and value.kind == "object") else None

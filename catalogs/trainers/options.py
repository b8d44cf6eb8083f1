"""A table of a tool's options, and the scenario keys that they stand for."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.engine.inputs.keys import KEYS, MODEL_KEYS
from llmplan.engine.inputs.kinds import count

# A tool's options by name, with dots for nesting; and scenario keys with their values.
Settings = Mapping[str, Any]
Values = Mapping[str, Any]

_OFF = ("", "false", "no", "off", "none", "null", "0", "0.0", "[]")
_LEFT_OPEN = ("", "auto", "none", "null", "-1", "-1.0")
_WHOLE = count(0, 10**18)


def is_on(value: object) -> bool:
    return str(value).lower() not in _OFF


def is_left_open(value: object) -> bool:
    """The ways in which tools say that something else decides."""
    return str(value).lower() in _LEFT_OPEN


def whole(settings: Settings, name: str, default: int = 0) -> int:
    """An option's whole number, or `default` where it gives none."""
    value = settings.get(name)
    if is_left_open(value) or is_unresolved(value):
        return default
    return int(_WHOLE.parse(value, name)) or default


class Pattern(NamedTuple):
    """Any value that the pattern is found in. Without `written`, its row is only ever read."""

    pattern: str
    written: object = None


SET = Pattern(f"^(?!({'|'.join(map(re.escape, _OFF))})$)")


def matches(value: object, wanted: object) -> bool:
    if value is None:
        return False
    if isinstance(wanted, bool):
        return is_on(value) == wanted
    items = [str(item).lower() for item in (value if isinstance(value, list) else [value])]
    if isinstance(wanted, Pattern):
        return any(re.search(wanted.pattern, item) for item in items)
    return str(wanted).lower() in items


class DirectOption(NamedTuple):
    """An option whose value is the key's."""

    key: str
    name: str

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def read(self, settings: Settings) -> Values:
        value, kind = settings.get(self.name), KEYS[self.key].kind
        if is_left_open(value) or (kind.numeric and value == 0):
            return {}
        return {self.key: kind.parse(value, self.name)}

    def write(self, values: Values) -> Settings | None:
        return {self.name: values[self.key]} if values.get(self.key) is not None else None


class OptionMapping(NamedTuple):
    """Options that, together, stand for these values. `adds` are written with them, and not needed to read them."""

    values: Values
    says: Settings
    adds: Settings = MappingProxyType({})

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.values)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.says)

    def read(self, settings: Settings) -> Values:
        is_said = all(matches(settings.get(name), wanted) for name, wanted in self.says.items())
        return self.values if is_said and self.says else {}

    def write(self, values: Values) -> Settings | None:
        words = {name: said.written if isinstance(said, Pattern) else said for name, said in self.says.items()}
        applies = all(values.get(key) == value for key, value in self.values.items())
        return {**words, **self.adds} if applies and None not in words.values() else None


class Derived(NamedTuple):
    """Keys that take arithmetic to get from the options, and back."""

    keys: tuple[str, ...]
    names: tuple[str, ...]
    read: Callable[[Settings], Values]
    write: Callable[[Values], Settings | None] = lambda values: None


Row = DirectOption | OptionMapping | Derived


def switch(key: str, name: str, on: object = True, off: object = False) -> tuple[OptionMapping, OptionMapping]:
    """An option that is true or false, and what each means for the key."""
    return OptionMapping({key: on}, {name: True}), OptionMapping({key: off}, {name: False})


def choices(key: str, name: str, words: Mapping[object, object]) -> tuple[OptionMapping, ...]:
    """An option with a word for each of the key's values."""
    return tuple(OptionMapping({key: value}, {name: word}) for value, word in words.items())


@dataclass(frozen=True)
class OptionTable:
    """For each key, the first row that applies decides, whether it is being read or written."""

    label: str
    rows: tuple[Row, ...]
    defaults: Values = field(default_factory=dict)  # what the tool does where no row applies
    spellings: Mapping[str, str] = field(default_factory=dict)  # older names, and the ones that the rows use
    presets: tuple[OptionMapping, ...] = ()  # ways to ask for something that is read from another file
    covered: str = "$^"  # a pattern of options that matter, but that the prediction allows for
    folders: tuple[str, ...] = ()  # whose known_options.toml account for the options that no row reads

    def rows_for(self, key: str) -> list[Row]:
        return [row for row in self.rows if key in row.keys]

    def reads(self, name: str) -> bool:
        return any(name in row.names for row in self.rows)

    def deciding_row(self, key: str, settings: Settings) -> Row | None:
        return next((row for row in self.rows_for(key) if key in _read(row, settings)), None)

    def read(self, settings: Settings) -> dict[str, Any]:
        """Only what the options say; `defaults` is for the caller to apply."""
        values: dict[str, Any] = {}
        for row in self.rows:
            values = {**_read(row, settings), **values}
        return values

    def words_for(self, key: str, values: Values) -> Settings | None:
        """None if the tool has no way to say it."""
        rows = (*self.rows_for(key), *(row for row in self.presets if key in row.keys))
        return next((words for row in rows if (words := row.write(values)) is not None), None)

    def write(self, values: Values) -> dict[str, Any]:
        """The options for every key that the tool has a word for, in the table's order."""
        keys = dict.fromkeys(key for row in self.rows for key in row.keys if values.get(key) is not None)
        return {name: word for key in keys for name, word in self._own_words(key, values).items()}

    def _own_words(self, key: str, values: Values) -> Settings:
        return next((words for row in self.rows_for(key) if (words := row.write(values)) is not None), {})


def _read(row: Row, settings: Settings) -> Values:
    """A path that starts with an unknown folder still ends in the model's name."""
    is_name = isinstance(row, DirectOption) and row.key in MODEL_KEYS
    given = [settings.get(name) for name in row.names]
    if any(is_unresolved(str(value).rstrip("/").rpartition("/")[2] if is_name else value) for value in given):
        return {}
    return row.read(settings)


def nested(settings: Settings) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, value in settings.items():
        *parents, leaf = name.split(".")
        inner = document
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[leaf] = value
    return document

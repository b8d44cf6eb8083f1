"""What has been read from a config and the files that it names, on the way to a scenario."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, Protocol

from llmplan.catalogs.data.datasets import PublishedSet, published_set
from llmplan.catalogs.readers.settings import is_unresolved, with_inline_tables
from llmplan.catalogs.text import decode, in_file, naming_file, read_bytes
from llmplan.catalogs.trainers.harmless import default_of, is_harmless, is_read_by_code
from llmplan.catalogs.trainers.options import OptionMapping, OptionTable, Settings, Values, is_left_open, is_on
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import DEFAULT_GPU, Catalog
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.inputs.keys import KEYS, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.questions.data_set import Size

# How an option is written: `name: 1`, "name": 1, name = 1, --name 1, --na-me 1, name=1 or in Python.
Syntax = Literal["yaml", "json", "toml", "flags", "hyphens", "overrides", "python"]

USUAL_GPUS = 8  # one node, which the tools' examples take for granted

_TRUE = re.compile("(?i)true|yes|on|auto|offload.*|legacy|disk|unsloth")
_DEGREES = ("_size", "_degree", "_dim")  # endings of options for which 1 is off
_DATA_FILE = re.compile(r"\.(jsonl?|csv|tsv|parquet|txt)(\.gz)?$")
_DATA_LOADERS = ("json", "csv", "parquet", "text", "arrow")  # names that stand beside the files that they load
_ONLY_EXPORTED = ("learning_rate",)
_MOST_PARENTS = 6  # of a config's folder, that may be where the trainer is started


class OptionsInCode(Protocol):
    """Where a Python script gives each option."""

    def quote(self, name: str, value: object) -> str: ...
    def advice(self, name: str, value: object) -> str: ...
    def edited(self, text: str, file_name: str, changes: Settings) -> str: ...


class OptionSource(NamedTuple):
    """Options from one file or command."""

    table: OptionTable
    settings: Settings  # by the table's names
    written: Mapping[str, str]  # each of those names as the file spells it
    syntax: Syntax
    file: str  # empty for the file that was opened
    code: "OptionsInCode | None" = None

    @property
    def identity(self) -> tuple[str, str]:
        return self.table.label, self.file

    def option(self, name: str) -> str:
        spelt = self.written.get(name, name)
        return {"flags": f"--{spelt}", "hyphens": f"--{spelt.replace('_', '-')}"}.get(self.syntax, spelt)

    def line(self, name: str, value: object) -> str:
        """An option and its value as they are typed."""
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if isinstance(value, bool) and self.syntax != "python":
            text = text.lower()
        elif isinstance(value, list) and self.syntax in ("yaml", "overrides"):
            text = f"[{text.replace(',', ', ') if self.syntax == 'yaml' else text}]"
        elif isinstance(value, list) and self.syntax == "flags":
            text = text.replace(",", " ")
        elif isinstance(value, str) and self.syntax in ("json", "toml"):
            text = f'"{text}"'
        elif isinstance(value, str) and re.search("[{ ]" if self.syntax == "flags" else "^{", text):
            text = f"'{text}'"
        if self.syntax == "hyphens" and value is True:
            return self.option(name)
        separator = {"yaml": ": ", "json": ": ", "toml": " = ", "overrides": "=", "python": "="}.get(self.syntax, " ")
        return fmt.printable(f"{self.option(name)}{separator}{text[:200]}")

    def quote(self, name: str) -> str:
        value = self.settings[name]
        if self.code:
            return self.code.quote(name, value)
        is_table = any(other.startswith(f"{name}.") for other in self.settings)
        return f"`{self.option(name) if is_table else self.line(name, value)}`" + (self.file and f" in {self.file}")


Edits = Mapping[tuple[str, str], Settings]  # by a source's identity: the settings to read in place of its own


def source_of(table: OptionTable, settings: Settings, syntax: Syntax, file: str = "") -> OptionSource:
    settings = with_inline_tables(settings)
    written = {table.spellings.get(name, name): name for name in settings}
    return OptionSource(table, {name: settings[spelt] for name, spelt in written.items()}, written, syntax, file)


class Hardware(NamedTuple):
    """As the plan has it, whatever the file says."""

    gpu: str | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Imported:
    tool: str
    label: str
    path: Path
    scenario: Scenario  # with the tool's own defaults, and `model` as it was written
    assumed: tuple[str, ...]
    ignored: tuple[str, ...]  # what may change speed or memory, but was not understood
    missing: tuple[str, ...]  # keys that the file leaves to flags, the partition or the data
    folder: Path  # that a relative `model` starts from
    data_files: tuple[Path, ...]
    max_examples: int | None
    reread: "Callable[[Edits, Hardware], Imported]" = field(repr=False, compare=False)
    sources: tuple[OptionSource, ...] = field(repr=False, default=())
    unresolved: frozenset[str] = field(repr=False, default=frozenset())  # keys that it sets, to what is not known
    published_sizes: tuple[Size, ...] = ()  # of data sets that are not on disk
    data_notes: tuple[str, ...] = ()  # on those, and on any that could not be counted
    shards_bf16_weights: bool = False
    hardware: Hardware = field(default_factory=Hardware)  # that it was read for
    follows_hardware: bool = False  # some value depends on that
    never_cuts: bool = False  # its rows are as long as the examples
    text: str = field(repr=False, default="")
    other_texts: Mapping[str, str] = field(repr=False, default_factory=dict)  # of the files that it names, by name
    start_folder: Path = Path()  # that its paths lead from
    datasets: tuple[str, ...] = ()  # each a full path or a hub id
    columns: Mapping[str, str] = field(default_factory=dict)  # of its data that it names, each with its role

    def on_hardware_of(self, scenario: Scenario) -> "Imported":
        hardware = Hardware(scenario.gpu, scenario.gpus)
        return self.reread({}, hardware) if self.follows_hardware and hardware != self.hardware else self

    def settled(self, scenario: Scenario) -> Scenario:
        """This config with some what-if, as its tool would run it. Raises InputError if no model is named."""
        from llmplan.catalogs.trainers.what_if import with_consequences

        if "model" in self.missing and not scenario.has("model", "params", "layers"):
            raise InputError("the config names none, so which is it? Give its name or its config.json", "model")
        if "method" in self.unresolved and not scenario.has("method"):
            raise InputError("it could not be worked out from the text, so is it full, lora or qlora?", "method")
        return with_consequences(self, scenario)


def setting_text(key: str, value: object) -> str:
    return f"{key} = {KEYS[key].kind.text(value)}"


@dataclass
class ConfigReading:
    path: Path
    catalog: Catalog
    edits: Edits = field(default_factory=dict)
    hardware: Hardware = field(default_factory=Hardware)
    follows_hardware: bool = False
    never_cuts: bool = False
    columns: dict[str, str] = field(default_factory=dict)
    folder: str = ""  # that a script has changed to
    tool: str = ""
    may_pretrain: bool = False  # otherwise a config that gives no length is a fine-tune
    shards_bf16_weights: bool = False  # otherwise sharding brings FP32 master weights
    values: dict[str, Any] = field(default_factory=dict)
    sources: list[OptionSource] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    understood: set[str] = field(default_factory=set)  # options that code, not a row, has dealt with
    unresolved: set[str] = field(default_factory=set)  # keys whose options are there, but with unknown values
    written_files: Mapping[str, str] = field(default_factory=dict)  # that the script writes before it starts
    texts: dict[str, str] = field(default_factory=dict)  # of the files on disk that were read, by name
    start_folder: Path | None = None  # from which the first relative path led somewhere
    data_files: list[Path] = field(default_factory=list)
    published_sets: list[PublishedSet] = field(default_factory=list)
    uncounted_sets: list[str] = field(default_factory=list)
    max_examples: int | None = None
    max_examples_option: str = ""
    launcher: Settings = field(default_factory=dict)  # the flags of torchrun, accelerate or deepspeed
    environment: Mapping[str, str] = field(default_factory=dict)
    is_launch_known: bool = False  # a script shows the launcher, so what it doesn't shard is not sharded
    kept: dict[object, Any] = field(default_factory=dict)  # slow work, shared by all readings of this file

    def gpu_count(self) -> int:
        """For a value that the tool works out from it. The file is then read again when the count changes."""
        self.follows_hardware = True
        return self.hardware.gpus or int(self.values.get("gpus", USUAL_GPUS))

    def gpu(self) -> Gpu:
        self.follows_hardware = True
        return self.catalog.gpu(self.hardware.gpu or self.values.get("gpu", DEFAULT_GPU))

    def take(
        self, table: OptionTable, settings: Settings, syntax: Syntax, file: str = "", code: OptionsInCode | None = None
    ) -> OptionSource:
        """An earlier source's value stands, unless it only says that something is off."""
        source = source_of(table, settings, syntax, file)._replace(code=code)
        if edited := self.edits.get(source.identity):
            kept = {name: value for name, value in edited.items() if value is not None}
            tables = {name.partition(".")[0]: True for name in kept.keys() - source.settings.keys() if "." in name}
            source = source._replace(settings=tables | kept)
        self.sources.append(source)
        try:
            values = table.read(source.settings)
        except InputError as error:
            named = InputError(error.reason, error.key and source.option(error.key))
            raise in_file(file, named) if file else named from None
        is_open = {key: not is_on(self.values[key]) if key in self.values else not self.has(key) for key in values}
        self.values |= {key: value for key, value in values.items() if is_open[key]}
        for row in table.rows:
            if any(is_unresolved(source.settings.get(name)) for name in row.names):
                self.unresolved.update(key for key in row.keys if key not in values)
        return source

    def has(self, key: str) -> bool:
        """Whether it or a rival is settled. Epochs count for nothing beside steps."""
        rivals = ("steps",) if key == "epochs" else rivals_of(key)
        return any(name in self.values or name in self.unresolved for name in (key, *rivals))

    def assume(self, key: str, value: object, reason: str) -> None:
        self.values[key] = value
        self.assumed.append(f"{setting_text(key, value)}: {reason}.")

    def default(self, key: str, value: object, reason: str) -> None:
        if not self.has(key):
            self.assume(key, value, reason)

    def fill_defaults(self, label: str, defaults: Values) -> None:
        taken = {key: value for key, value in defaults.items() if not self.has(key)}
        self.values |= taken
        if taken:
            listed = fmt.listed((setting_text(key, value) for key, value in taken.items()), "and")
            self.assumed.append(f"Left at the defaults of {label}: {listed}.")

    def ignore(self, source: OptionSource, name: str, reason: str) -> None:
        self.understood.add(name)
        self.ignored.append(f"{source.quote(name)} {reason}.")

    def find(self, named: object, *, by_name_too: bool = True) -> Path | None:
        """A path is relative to where the trainer is started: here, or the config's folder, or one above that."""
        folder, relative = self.path.absolute().parent, _known_part(named)
        starts = (Path(), folder, *folder.parents[:_MOST_PARENTS])
        inner = dict.fromkeys((_known_part(f"{self.folder}/") if self.folder else "", ""))
        places = (start / within for within in inner for start in starts)
        place = next((each for each in places if relative and os.path.exists(each / relative)), None)  # noqa: PTH110
        found = place and place / relative
        if not os.path.isabs(relative):  # noqa: PTH117 (never raises)
            self.start_folder = self.start_folder or place
        beside = folder / PurePosixPath(relative).name
        if found or not (by_name_too and relative and os.path.exists(beside)):  # noqa: PTH110
            return found
        if beside != self.path.absolute():
            self.assumed.append(
                f"{fmt.printable(str(named))} is not here, so the {beside.name} beside this file is read."
            )
        return beside

    def text_at(self, named: object, *, by_name_too: bool = True) -> str | None:
        """None if there is no such file."""
        name = PurePosixPath(str(named)).name
        written = {PurePosixPath(path).name: text for path, text in self.written_files.items()}
        if (text := self.written_files.get(str(named), written.get(name))) is not None:
            return text
        if (path := self.find(named, by_name_too=by_name_too)) is None or not path.is_file():
            return None
        with naming_file(path):
            text = self.texts[name] = decode(read_bytes(path))
        return text

    def needed_text_at(self, named: object) -> str:
        if (text := self.text_at(named)) is None:
            raise InputError(f"it names {named}, which can't be opened from here")
        return text

    def data_file(self, name: object) -> Path | None:
        return self.find(name) if _DATA_FILE.search(str(name)) else None

    def add_data(self, name: object, *, split: object = "", most_rows: int = 0) -> None:
        """A file to measure, or a hub id. Anything else is named as not counted."""
        if path := self.data_file(name):
            self.data_files += [path] if path not in self.data_files else []
        elif published := published_set(str(name), split=str(split), most_rows=most_rows):
            self.published_sets.append(published)
        elif isinstance(name, str) and is_on(name) and name not in (*_DATA_LOADERS, *self.uncounted_sets):
            self.uncounted_sets.append(name)

    def cap_examples(self, count: int, option: str) -> None:
        self.max_examples, self.max_examples_option = count or None, option

    def _not_understood(self, source: OptionSource) -> Iterator[str]:
        table, settings = source.table, source.settings
        known = {
            name for row in table.rows if not isinstance(row, OptionMapping) or row.read(settings) for name in row.names
        }
        known |= {
            name for row in table.rows if isinstance(row, OptionMapping) and row.read(settings) for name in row.adds
        }
        keys_of = {name: row.keys for row in table.rows for name in row.names}
        said = (pair for row in table.rows if isinstance(row, OptionMapping) for pair in row.says.items())
        switches = {name for name, word in said if word is True}
        tables = {name.rpartition(".")[0] for name in settings}
        for name, value in settings.items():
            is_table = name in tables and (value is True or source.syntax == "python" or str(value).startswith("{"))
            is_covered = re.match(table.covered, name) and not is_unresolved(value)
            if name in self.understood or is_table or is_covered:
                continue
            if keys_of.get(name, _ONLY_EXPORTED) == _ONLY_EXPORTED and is_harmless(name, table.folders):
                continue
            if is_unresolved(value):
                if name not in keys_of or not self.unresolved.isdisjoint(keys_of[name]):
                    yield f"{source.quote(name)} could not be worked out from the text."
            elif name in switches and isinstance(value, str) and is_on(value) and not _TRUE.fullmatch(value):
                yield f"{source.quote(name)} is taken as true."
            elif name in keys_of:
                is_idle = isinstance(value, bool | list) or not is_on(value) or is_left_open(value)
                if not (
                    name in known or is_idle or _is_overruled(source, name) or is_read_by_code(name, table.folders)
                ):
                    yield f"{source.quote(name)} is not taken into account."
            elif not (name in known or is_read_by_code(name, table.folders) or _is_at_default(source, name)):
                yield f"{source.quote(name)} is not taken into account."

    def all_ignored(self) -> tuple[str, ...]:
        found = (sentence for source in self.sources for sentence in self._not_understood(source))
        return tuple(dict.fromkeys((*self.ignored, *found)))


def _known_part(path: object) -> str:
    """What follows its last folder that is not known."""
    text = re.sub(r"^\$\{HOME\}", "~", str(path).replace("\\", "/"))
    return os.path.expanduser(re.sub(r"^.*\$[{(][^/]*/", "", text))  # noqa: PTH111


def _is_at_default(source: OptionSource, name: str) -> bool:
    value, default = source.settings[name], default_of(name, source.table.folders)
    if isinstance(default, bool):
        return is_on(value) == default
    if default is None:
        return not is_on(value) or is_left_open(value) or (name.endswith(_DEGREES) and value == 1)
    return value in (default, str(default)) or is_left_open(value)


def _is_overruled(source: OptionSource, name: str) -> bool:
    """Whether a row knows the option's value, though the rest of that row doesn't apply."""
    rows = (row for row in source.table.rows if isinstance(row, OptionMapping) and name in row.says)
    return any(row._replace(says={name: row.says[name]}).read(source.settings) for row in rows)

"""What has been read from a config and the files that it names, on the way to a scenario."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from llmplan.catalogs.data.datasets import PublishedSet, published_set
from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.text import decode, in_file, naming_file, read_bytes
from llmplan.catalogs.trainers.options import OptionMapping, OptionTable, Settings, Values, is_left_open, is_on
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.questions.data_set import Size

# How an option is written: `name: 1`, "name": 1, name = 1, --name 1, --na-me 1, name=1 or in Python.
Syntax = Literal["yaml", "json", "toml", "flags", "hyphens", "overrides", "python"]

USUAL_GPUS = 8  # one node, which the tools' examples take for granted

# An option that no row reads is reported if its name has one of these words, as it may change speed or memory.
_MATTERS = re.compile(
    r"offload|parallel|quant|[48]bit|fp[48]|float8|checkpointing|recompute|remat|liger|(?<!dif)fus(ed|ion)|overlap|compile"
    r"|galore|apollo|badam|dora|oft_|freeze_(trainable|parameters|llm)|frozen|modules_to_save|additional_target|tiled"
    r"|kernel|cuda_graph|in_bwd|in_backward|gptq|padding_free|group_by_length|batch_size_schedule|rampup|dynamic_bsz"
    r"|auto_find_batch|hpz|mics|latent|hybrid_(layer|override)|attention_variant|window_size|use_kt$|llama_pro|shift_attn"
    r"|precompute_ref|(grad\w*|exp_avg\w*)_(in_bf16|dtype)|capacity_factor|adam_mini|lisa_|\bqat\b|nvme|flattening"
)
_NEVER_MATTERS = re.compile(
    r"_kwargs|^eval_|\.eval_|^export_|quantization_(method|type)|double_quant|bnb_|ckpt|logging"
)
_TRUE = re.compile("(?i)true|yes|on|auto|offload.*|legacy|disk|unsloth")
_DEGREES = ("_size", "_degree", "_dim")  # endings of options for which 1 is off
_DATA_FILE = re.compile(r"\.(jsonl?|csv|tsv|parquet|txt)(\.gz)?$")
_DATA_LOADERS = ("json", "csv", "parquet", "text", "arrow")  # names that stand beside the files that they load
_MOST_PARENTS = 6  # of a config's folder, that may be where the trainer is started


class OptionSource(NamedTuple):
    """Options from one file or command."""

    table: OptionTable
    settings: Settings  # by the table's names
    written: Mapping[str, str]  # each of those names as the file spells it
    syntax: Syntax
    file: str  # empty for the file that was opened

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
        is_table = any(other.startswith(f"{name}.") for other in self.settings)
        return f"`{self.option(name) if is_table else self.line(name, value)}`" + (self.file and f" in {self.file}")


Edits = Mapping[tuple[str, str], Settings]  # by a source's identity: the settings to read in place of its own


def source_of(table: OptionTable, settings: Settings, syntax: Syntax, file: str = "") -> OptionSource:
    written = {table.spellings.get(name, name): name for name in settings}
    return OptionSource(table, {name: settings[spelt] for name, spelt in written.items()}, written, syntax, file)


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
    reread: Callable[[Edits], Scenario] = field(repr=False, compare=False)
    sources: tuple[OptionSource, ...] = field(repr=False, default=())
    unresolved: frozenset[str] = field(repr=False, default=frozenset())  # keys that it sets, to what is not known
    published_sizes: tuple[Size, ...] = ()  # of data sets that are not on disk
    data_notes: tuple[str, ...] = ()  # on those, and on any that could not be counted
    shards_bf16_weights: bool = False

    def settled(self, scenario: Scenario) -> Scenario:
        """This config with some what-if, as its tool would run it. Raises InputError if no model is named."""
        from llmplan.catalogs.trainers.what_if import with_consequences

        if "model" in self.missing and not scenario.has("model", "params", "layers"):
            raise InputError("the config names none, so which is it? Give its name or its config.json", "model")
        return with_consequences(self, scenario)


def setting_text(key: str, value: object) -> str:
    return f"{key} = {KEYS[key].kind.text(value)}"


@dataclass
class ConfigReading:
    path: Path
    catalog: Catalog
    edits: Edits = field(default_factory=dict)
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
    data_files: list[Path] = field(default_factory=list)
    published_sets: list[PublishedSet] = field(default_factory=list)
    uncounted_sets: list[str] = field(default_factory=list)
    max_examples: int | None = None
    max_examples_option: str = ""
    launcher: Settings = field(default_factory=dict)  # the flags of torchrun, accelerate or deepspeed
    environment: Mapping[str, str] = field(default_factory=dict)
    is_launch_known: bool = False  # a script shows the launcher, so what it doesn't shard is not sharded

    def take(self, table: OptionTable, settings: Settings, syntax: Syntax, file: str = "") -> OptionSource:
        """An earlier source's value stands, unless it only says that something is off."""
        source = source_of(table, settings, syntax, file)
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

    def find(self, named: object) -> Path | None:
        """A path is relative to where the trainer is started: here, or the config's folder, or one above that."""
        text = re.sub(r"^\$\{HOME\}", "~", str(named).replace("\\", "/"))
        relative = os.path.expanduser(re.sub(r"^.*\$[{(][^/]*/", "", text))  # noqa: PTH111
        folder = self.path.absolute().parent
        starts = (Path(), folder, *folder.parents[:_MOST_PARENTS])
        candidates = [*(start / relative for start in starts), folder / PurePosixPath(text).name]
        return next((path for path in candidates if relative and os.path.exists(path)), None)  # noqa: PTH110

    def text_at(self, named: object) -> str | None:
        """None if there is no such file."""
        if str(named) in self.written_files:
            return self.written_files[str(named)]
        if (path := self.find(named)) is None or not path.is_file():
            return None
        with naming_file(path):
            return decode(read_bytes(path))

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
            matters = name in keys_of or (_MATTERS.search(name) and not _NEVER_MATTERS.search(name))
            is_table = name in tables and (value is True or source.syntax == "python")
            is_covered = re.match(table.covered, name) and not is_unresolved(value)
            if name in self.understood or is_table or is_covered or not matters:
                continue
            if is_unresolved(value) and not (name in keys_of and self.unresolved.isdisjoint(keys_of[name])):
                yield f"{source.quote(name)} could not be worked out from the text."
            elif name in switches and isinstance(value, str) and is_on(value) and not _TRUE.fullmatch(value):
                yield f"{source.quote(name)} is taken as true."
            elif name in known or not is_on(value) or is_left_open(value) or (name.endswith(_DEGREES) and value == 1):
                continue
            elif name not in keys_of or not (isinstance(value, bool | list) or _is_overruled(source, name)):
                yield f"{source.quote(name)} is not taken into account."

    def all_ignored(self) -> tuple[str, ...]:
        found = (sentence for source in self.sources for sentence in self._not_understood(source))
        return tuple(dict.fromkeys((*self.ignored, *found)))


def _is_overruled(source: OptionSource, name: str) -> bool:
    """Whether a row knows the option's value, though the rest of that row doesn't apply."""
    rows = (row for row in source.table.rows if isinstance(row, OptionMapping) and name in row.says)
    return any(row._replace(says={name: row.says[name]}).read(source.settings) for row in rows)

"""How each trainer's files and commands are recognised. Its reading.py lists its own readers as `READERS`."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeVar

from llmplan.catalogs.folders import parts_of_all
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.reading import ConfigReading, Syntax
from llmplan.engine import formatting as fmt

PATH = r"(\S*/)?"
SCRIPT_WITH = r"\S+\.py .*--"


class ConfigFile(NamedTuple):
    settings: Settings
    syntax: Syntax
    text: str = ""
    file: str = ""  # empty for the file that was opened
    program: str = ""  # the script or subcommand that is given it, where a launch script shows that

    def has(self, *names: str) -> bool:
        return any(name in self.settings for name in names)


class ConfigReader(NamedTuple):
    label: str
    recognises: Callable[[ConfigFile], bool]
    read: Callable[[ConfigReading, ConfigFile], None]
    rank: int = 0  # where several recognise a file, the lowest reads it


class CommandReader(NamedTuple):
    """`pattern` is looked for at the start of each word that may name a program, with the words after it."""

    label: str
    pattern: str
    read: Callable[[ConfigReading, list[str]], None]
    rank: int = 0  # 0 for a command that names its tool, and more the less its pattern says
    own_words: str = "$^"  # a pattern of the words, besides scripts, that name it
    switches: Collection[str] = ()  # flags that take no value
    gpus_per_node: int = 0  # when no launcher says; 0 for all that are visible
    starts_own_processes: bool = False
    splits_model_over_visible_gpus: bool = False  # when it is started as one process
    accepts: Callable[[ConfigReading, list[str]], bool] = lambda reading, words: True  # once the pattern is found


_Reader = TypeVar("_Reader", ConfigReader, CommandReader)


def readers_of(kind: type[_Reader]) -> list[_Reader]:
    readers = (reader for reader in parts_of_all("reading", "READERS") if isinstance(reader, kind))
    return sorted(readers, key=lambda reader: reader.rank)


def tools_with(readers: Iterable[ConfigReader | CommandReader]) -> str:
    return fmt.listed(sorted({reader.label for reader in readers}, key=str.lower))

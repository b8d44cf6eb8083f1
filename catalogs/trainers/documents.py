"""Hands a YAML, JSON, TOML or Python config to the trainer that recognises it."""

import re
from pathlib import PurePosixPath
from typing import Any

from llmplan.catalogs.readers.settings import from_flags, from_json, from_overrides, from_toml, from_yaml
from llmplan.catalogs.text import PYTHON, naming_file
from llmplan.catalogs.trainers.readers import ConfigFile, ConfigReader, readers_of, tools_with
from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.catalogs.trainers.unread import refuse_unread_tool
from llmplan.engine.errors import InputError

# Of `accelerate launch`, which the trl and tune commands take too.
LAUNCHER_FLAGS = ("accelerate_config", "num_processes", "num_machines", "nproc_per_node", "nnodes")


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    readers, settings = readers_of(ConfigReader), config.settings
    targets = (str(value) for name, value in settings.items() if name.endswith("_target_"))
    refuse_unread_tool(" ".join([*settings, *targets]))
    if reader := next((reader for reader in readers if reader.recognises(config)), None):
        reader.read(reading, config)
    elif "model_type" in settings or "hidden_size" in settings:
        raise InputError("this is a model's config.json, not a trainer's; give it as the model")
    else:
        found = ", ".join([name[:30] for name in settings if "." not in name][:5]) or "none"
        raise InputError(f"not a trainer's config: its keys ({found}) are not those of {tools_with(readers)}")


def read_document(reading: ConfigReading, text: str, suffix: str) -> None:
    if suffix in (".py", ".ipynb") or (suffix not in (".toml", ".json", ".yaml", ".yml") and PYTHON.search(text)):
        _read(reading, ConfigFile({}, "python", text))
    elif suffix == ".toml" or (suffix not in (".json", ".yaml", ".yml") and re.search(r"(?m)^\[\w+\]", text)):
        _read(reading, ConfigFile(from_toml(text), "toml", text))
    elif suffix == ".json":
        _read(reading, ConfigFile(from_json(text), "json", text))
    else:
        _read(reading, ConfigFile(from_yaml(text), "yaml", text))


def own_flags(words: list[str]) -> dict[str, Any]:
    return {name: value for name, value in from_flags(words)[0].items() if name not in LAUNCHER_FLAGS}


def yaml_named_in(words: list[str]) -> str | None:
    named = own_flags(words).get("config") or next((word for word in words if word.endswith((".yaml", ".yml"))), None)
    return named and str(named[0] if isinstance(named, list) else named)


def read_yaml_command(reading: ConfigReading, words: list[str], program: str = "") -> None:
    """A command that names a YAML file, and may override its keys with key=value or --key value."""
    if (named := yaml_named_in(words)) is None:
        raise InputError("its training command names no YAML file")
    text = reading.text_at(named) or reading.text_at(f"{named}.yaml") or reading.needed_text_at(named)
    flags = {name: value for name, value in own_flags(words).items() if name != "config"}
    with naming_file(named):
        settings = from_yaml(text) | from_overrides(words) | flags
    _read(
        reading, ConfigFile(settings, "yaml", text, PurePosixPath(named).name, program or PurePosixPath(words[0]).name)
    )

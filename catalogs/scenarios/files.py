"""Scenario files: TOML that holds only what the user set, flat but for any [[stage]] tables at its end."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from llmplan.catalogs.file_kinds import other_kind_of
from llmplan.catalogs.text import decode, in_file, is_notebook, parse_toml, read_bytes, without_format
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import PATH_KEYS, rivals_of
from llmplan.engine.inputs.names import key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme, read_stages

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

# With one of these, the user has said how much data there is, so a config's own data files are not measured.
DATA_KEYS = ("tokens", "tokens_per_param", "tokens_per_example")


class ScenarioFile(NamedTuple):
    """A file as it was when last read or written."""

    path: Path
    content: bytes | None  # None: it didn't exist
    scenario: Scenario  # with stages, the keys that they share
    is_template: bool = False  # never written: saving makes a new file
    imported: "Imported | None" = None  # if it is a trainer's config
    stages: tuple[Scenario, ...] = ()

    @property
    def programme(self) -> Programme:
        return Programme(self.scenario, self.stages)

    @property
    def folder(self) -> Path:
        """What the model's path is relative to."""
        return self.imported.folder if self.imported else self.path.parent

    def changed_on_disk(self) -> bool:
        try:
            return self.path.exists() and read_bytes(self.path) != self.content
        except (InputError, OSError):
            return True


def less_flagged(measured: Mapping[str, object], flagged: Container[str]) -> dict[str, object]:
    """A flag wins over a measurement of its key, or of a rival."""
    return {
        key: value for key, value in measured.items() if not any(each in flagged for each in (key, *rivals_of(key)))
    }


def _stage_tables(values: dict[str, Any]) -> list[dict[str, Any]]:
    """Takes them out of `values`."""
    spellings = [key for key in values if key_name(key) == "stage"]
    if len(spellings) > 1:
        raise InputError(f"spell [[stage]] one way, not both {quoted(spellings[0])} and {quoted(spellings[1])}")
    tables = values.pop(spellings[0]) if spellings else []
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError("each stage starts with the line [[stage]], in double brackets, and has its name under it")
    return tables


def parse_programme(text: str) -> Programme:
    values = without_format(parse_toml(text))
    tables = _stage_tables(values)
    for table in (values, *tables):
        for key, value in table.items():
            if key_name(key) == "stages":
                raise InputError("each stage starts with the line [[stage]], not [[stages]]")
            if isinstance(value, dict):
                raise InputError(f"a scenario is flat, but {quoted(key)} is a section; put its keys at the top")
    return Programme(Scenario(**values), read_stages(tables))


def is_config(path: Path) -> bool:
    """The readers of configs are imported only when there may be one."""
    if not os.path.isfile(path):  # noqa: PTH113 (never raises; and a pipe can be read only once)
        return False
    from llmplan.catalogs.trainers.files import is_trainer_config

    return is_trainer_config(path)


def _read_config(path: Path, catalog: Catalog | None) -> ScenarioFile:
    from llmplan.catalogs.trainers.files import read_config

    imported = read_config(path, catalog)
    return ScenarioFile(path, b"", imported.scenario, is_template=True, imported=imported)


def read_scenario(path: Path, catalog: Catalog | None = None) -> ScenarioFile:
    """Or a trainer's config. A file that reads as a scenario is one, whatever its name."""
    content = None
    try:
        content = read_bytes(path)
        programme = parse_programme(decode(content))
        return ScenarioFile(path, content, programme.shared, stages=programme.stages)
    except InputError as error:
        if (advice := other_kind_of(path)) and os.path.isfile(path):  # noqa: PTH113 (never raises)
            raise in_file(path, InputError(advice)) from None
        if (content is not None or is_notebook(path)) and is_config(path):
            return _read_config(path, catalog)
        raise in_file(path, error) from None


def moved_model_path(model: str, from_folder: Path, to_folder: Path) -> str:
    """A model's path is relative to its scenario, so it must change when either moves. Names don't."""
    source = os.path.join(from_folder, model)  # noqa: PTH118
    if os.path.isabs(model) or not os.path.exists(source):  # noqa: PTH110, PTH117 (these never raise)
        return model
    if os.path.realpath(from_folder) == os.path.realpath(to_folder):
        return model
    relative = os.path.relpath(os.path.realpath(source), os.path.realpath(to_folder))
    return relative if "/" in relative else f"./{relative}"


def with_model_moved(scenario: Scenario, from_folder: Path, to_folder: Path) -> Scenario:
    named = {key: name for key in PATH_KEYS if (name := getattr(scenario, key))}
    return scenario.changed(**{key: moved_model_path(name, from_folder, to_folder) for key, name in named.items()})

"""Scenario files: flat TOML that holds only what the user set."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from llmplan.catalogs.text import FORMAT, decode, in_file, parse_toml, read_bytes, without_format
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.names import key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.tui.files.atomic import write_atomically

if TYPE_CHECKING:
    from llmplan.catalogs.trainers import Imported

# Those that file pickers list.
OPENABLE_SUFFIXES = (".toml", ".yaml", ".yml", ".sh", ".sbatch", ".slurm")


class ScenarioFile(NamedTuple):
    """A file as it was when last read or written."""

    path: Path
    content: bytes | None  # None: it didn't exist
    scenario: Scenario
    is_template: bool = False  # never written: saving makes a new file
    imported: "Imported | None" = None  # if it is a trainer's config

    @property
    def folder(self) -> Path:
        """What the model's path is relative to."""
        return self.imported.folder if self.imported else self.path.parent

    def changed_on_disk(self) -> bool:
        try:
            return self.path.exists() and read_bytes(self.path) != self.content
        except (InputError, OSError):
            return True


def parse_scenario(text: str) -> Scenario:
    values = without_format(parse_toml(text))
    for key, value in values.items():
        if isinstance(value, dict):
            raise InputError(f"a scenario is flat, but {quoted(key)} is a section; put its keys at the top")
    return Scenario(**values)


def _is_config(path: Path) -> bool:
    """The readers of configs are imported only when there may be one."""
    if not os.path.isfile(path):  # noqa: PTH113 (never raises; and a pipe can be read only once)
        return False
    from llmplan.catalogs.trainers import is_trainer_config

    return is_trainer_config(path)


def _read_config(path: Path, catalog: Catalog | None) -> ScenarioFile:
    from llmplan.catalogs.trainers import read_config

    imported = read_config(path, catalog)
    return ScenarioFile(path, b"", imported.scenario, is_template=True, imported=imported)


def read_scenario(path: Path, catalog: Catalog | None = None) -> ScenarioFile:
    """Or a trainer's config. A file that reads as a scenario is one, whatever its name."""
    content = None
    try:
        content = read_bytes(path)
        return ScenarioFile(path, content, parse_scenario(decode(content)))
    except InputError as error:
        if content is not None and _is_config(path):
            return _read_config(path, catalog)
        raise in_file(path, error) from None


def _refuse_a_config(path: Path) -> None:
    if _is_config(path):
        try:
            parse_scenario(decode(read_bytes(path)))
        except InputError:
            raise InputError(
                f"{path} is a trainer's config, which llmplan never writes to; save a scenario under another name"
            ) from None


def _toml_values(scenario: Scenario) -> dict[str, Any]:
    return {key: KEYS[key].kind.write(value) for key, value in scenario.given().items()}


def _edited(old: ScenarioFile, scenario: Scenario) -> str:
    """Changes only the lines whose values changed, so comments, order and spelling survive."""
    import tomlkit  # slow to import, and needed only here

    text = decode(old.content or b"")
    document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
    spelling = {key_name(key): key for key in document}
    before, values = old.scenario.given(), _toml_values(scenario)
    for key in before.keys() - values.keys():
        comment = cast(Any, document.item(spelling[key])).trivia.comment
        del document[spelling[key]]
        if comment:
            document.add(tomlkit.comment(f"{key} (unset): {comment.lstrip('# ')}"))
    for key, value in values.items():
        if key not in before or before[key] != getattr(scenario, key):
            document[spelling.get(key, key)] = value
    return ("" if "format" in spelling else f"format = {FORMAT}\n") + tomlkit.dumps(document)


def scenario_text(scenario: Scenario, old: ScenarioFile | None = None) -> str:
    import tomli_w

    if old and old.content:
        text = _edited(old, scenario)
        try:
            if parse_scenario(text).given() == scenario.given():
                return text.replace("\n", "\r\n") if b"\r\n" in old.content else text
        except InputError:  # tomlkit may write newer TOML than Python reads; the values matter more than comments
            pass
    return tomli_w.dumps({"format": FORMAT, **_toml_values(scenario)})


def save_scenario(path: Path, scenario: Scenario, old: ScenarioFile | None = None) -> ScenarioFile:
    _refuse_a_config(path)
    content = scenario_text(scenario, old).encode()
    write_atomically(path, content)
    return ScenarioFile(path, content, scenario)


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
    return scenario.changed(model=scenario.model and moved_model_path(scenario.model, from_folder, to_folder))

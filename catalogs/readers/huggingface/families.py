"""The rows of families.toml, which say how each model_type's config.json is read."""

from functools import cache
from typing import Any, NamedTuple

from llmplan.catalogs.data.sections import Sections
from llmplan.catalogs.readers.huggingface.values import Config, Fields, respelt
from llmplan.catalogs.text import data_text


class ModelFamily(NamedTuple):
    """families.toml explains the fields."""

    name: str
    defaults: Config
    spellings: dict[str, list[str]]
    fixed: Fields
    switches: dict[str, str]
    sizes: dict[str, str]
    blocks: dict[str, Fields]
    layers: dict[str, str]
    ignores: list[str]
    windows: str = ""
    quirk: str = ""
    text: str = ""
    tower: str = ""
    audio: str = ""
    refused: str = ""

    def completed(self, config: Config) -> Config:
        """The file's keys, under their usual names, over the family's defaults."""
        given = respelt(respelt(config, self.spellings))
        return self.defaults | {key: value for key, value in given.items() if key not in self.ignores}


_TABLES = ("defaults", "spellings", "fixed", "switches", "sizes", "blocks", "layers")


@cache
def _rows() -> Sections:
    return Sections(data_text("families.toml"))


def _row(name: str) -> dict[str, Any]:
    """A row that is `like` another adds to that one's tables, but has its own defaults."""
    row = _rows()[name]
    base: dict[str, Any] = _row(row.pop("like")) | {"defaults": {}} if "like" in row else {}
    return {"ignores": []} | base | row | {key: base.get(key, {}) | row.get(key, {}) for key in _TABLES}


def family_names() -> list[str]:
    return list(_rows())


def family_of(model_type: str) -> ModelFamily | None:
    if model_type not in _rows():
        return None
    row = _rows()[model_type]
    return family_of(row["same_as"]) if "same_as" in row else ModelFamily(model_type, **_row(model_type))

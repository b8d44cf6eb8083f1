"""The catalog that ships with the package."""

import tomllib
from functools import cache
from typing import Any

from llmplan.catalogs.data.calibration import builtin_calibration
from llmplan.catalogs.data.frameworks import builtin_frameworks, limits_of
from llmplan.catalogs.data.prices import market_of, median_price
from llmplan.catalogs.data.sections import Sections
from llmplan.catalogs.text import data_text
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.facts.models import Label, Lazy, Models
from llmplan.engine.inputs.entries import validated
from llmplan.engine.model.custom import inheritable
from llmplan.engine.model.image_rules import ImageRule
from llmplan.engine.model.shape import Model, Shape


def _kinship(base: Model | None) -> dict[str, Any]:
    """What a new model takes from its base, beside the shape."""
    return {"family": base.family, "settings": base.settings} if base else {}


def model_entry(name: str, fields: dict[str, Any], base: Model | None) -> Model:
    about = {key: value for key, value in fields.items() if key in Model.model_fields}
    sizes = {key: value for key, value in fields.items() if key not in about}
    shape = validated(Shape, (inheritable(base.shape, sizes) if base else {}) | sizes, f"models.{name}")
    inherited = base.model_dump() if base and base.id == name else _kinship(base)
    return validated(Model, {"name": name} | inherited | about | {"id": name, "shape": shape}, f"models.{name}")


def _builtin_models() -> Models:
    tables = Sections(data_text("models.toml"), "models.")

    def load(name: str) -> Model:
        return model_entry(name, {key: value for key, value in tables[name].items() if key != "counted"}, None)

    def label(name: str) -> Label:
        opening = tables.opening(name, before="source")
        return Label(
            (opening["name"], *opening.get("aliases", ()), *opening.get("stands_for", ())), *opening["counted"]
        )

    return Models(tables, load, label)


@cache
def _image_rule(family: str) -> ImageRule | None:
    rows = tomllib.loads(data_text("images.toml"))["rule"]
    return next((ImageRule(**row) for row in rows if family in row.pop("families")), None)


@cache
def builtin_catalog() -> Catalog:
    gpus = Sections(data_text("gpus.toml"), "gpus.")

    def gpu(name: str) -> Gpu:
        fields = gpus[name]
        return validated(Gpu, fields | ({} if "usd_per_hour" in fields else median_price(name)) | {"id": name})

    return Catalog(
        gpus=Lazy(gpus, gpu),
        models=_builtin_models(),
        frameworks=builtin_frameworks(),
        limits_of=limits_of,
        calibration=builtin_calibration(),
        image_rule=_image_rule,
        market_of=market_of,
    )

"""The catalog that ships with the package."""

import tomllib
from functools import cache
from typing import Any

from llmplan.catalogs.calibration import builtin_calibration
from llmplan.catalogs.frameworks import builtin_frameworks
from llmplan.catalogs.text import data_text
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.inputs.entries import validated
from llmplan.engine.model.custom import inheritable
from llmplan.engine.model.shape import Model, Shape


def model_entry(name: str, fields: dict[str, Any], base: Model | None) -> Model:
    about = {key: value for key, value in fields.items() if key in Model.model_fields}
    sizes = {key: value for key, value in fields.items() if key not in about}
    shape = validated(Shape, (inheritable(base.shape, sizes) if base else {}) | sizes, f"models.{name}")
    inherited = base.model_dump() if base and base.id == name else {"family": base.family if base else ""}
    return validated(Model, {"name": name} | inherited | about | {"id": name, "shape": shape}, f"models.{name}")


@cache
def builtin_catalog() -> Catalog:
    gpus, models = (tomllib.loads(data_text(name)) for name in ("gpus.toml", "models.toml"))
    return Catalog(
        gpus={name: validated(Gpu, fields | {"id": name}) for name, fields in gpus["gpus"].items()},
        models={name: model_entry(name, fields, None) for name, fields in models["models"].items()},
        frameworks=builtin_frameworks(),
        calibration=builtin_calibration(),
    )

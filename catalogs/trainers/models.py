"""Which model a config means, where it has no name that the catalog knows."""

from contextlib import suppress
from itertools import combinations

from llmplan.catalogs.trainers.reading import ConfigReading
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.model.shape import Model

_MOST_WORDS = 10


def known_model(catalog: Catalog, name: object) -> Model | None:
    with suppress(InputError):
        return catalog.model(str(name))
    return None


def built_model(reading: ConfigReading, built: str, folder: object) -> str:
    """Where code builds the model, a folder gives only its weights or tokenizer, and may be another model's."""
    by_code, by_folder = known_model(reading.catalog, built), known_model(reading.catalog, folder)
    if folder and (by_code is None or (by_folder and by_folder.shape == by_code.shape)):
        return str(folder)
    return by_code.id if by_code else built


def model_within(catalog: Catalog, name: str) -> Model | None:
    """The model whose name is part of this one, as a fine-tune's often is. It has the same tokenizer."""
    words = name.rpartition("/")[2].split("-")[:_MOST_WORDS]
    spans = sorted(combinations(range(len(words) + 1), 2), key=lambda span: span[0] - span[1])
    parts = (name, *("-".join(words[start:end]) for start, end in spans))
    return next((catalog.models[ids[0]] for part in parts if (ids := catalog.models_named(part))), None)

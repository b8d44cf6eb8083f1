"""Brings the outside facts that a scenario names into the catalog, so that the engine needs no I/O."""

import os
from dataclasses import replace
from pathlib import Path

from llmplan.catalogs.readers.huggingface.finding import find_config
from llmplan.catalogs.readers.huggingface.hub import fetch_config, may_fetch
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import MODEL_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.shape import Model


def _outside_model(text: str, catalog: Catalog, folder: Path, *, fetches: bool) -> Model | None:
    """A config.json on disk says more than a name does, so it comes first."""
    if catalog.has_model(text) and not os.path.isfile(folder / text / "config.json"):  # noqa: PTH113 (never raises)
        return None
    if fetches and may_fetch(text, catalog, folder):
        fetch_config(text, catalog)
    found = find_config(text, folder)
    if found is None or (not os.path.lexists(found.config) and catalog.models_named(text)):
        return None
    from llmplan.catalogs.readers.huggingface.config import read_config  # most plans name a model of the catalog

    return read_config(found.config, found.hub_id)


def with_model_of(scenario: Scenario, catalog: Catalog, folder: Path = Path(), *, fetches: bool = True) -> Catalog:
    """The catalog, plus the scenario's models, where each is a config.json (from `folder`) or a hub id.

    With `fetches`, the hub is asked for an id that is neither in its local cache nor in the catalog.
    """
    found = {}
    for key in MODEL_KEYS:
        try:
            if (text := getattr(scenario, key)) and (model := _outside_model(text, catalog, folder, fetches=fetches)):
                found[text] = model
        except InputError as error:
            raise InputError(str(error), key) from None
    return replace(catalog, outside_models=found) if found else catalog

"""Brings the outside facts that a scenario names into the catalog, so that the engine needs no I/O."""

from dataclasses import replace
from pathlib import Path

from llmplan.catalogs.huggingface.config import find_model
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario


def with_model_of(scenario: Scenario, catalog: Catalog, folder: Path = Path()) -> Catalog:
    """The catalog, plus the scenario's model if that is a config.json (relative to `folder`) or a hub id."""
    if not scenario.model or catalog.has_model(scenario.model):
        return catalog
    try:
        model = find_model(scenario.model, folder)
    except InputError as error:
        raise InputError(str(error), "model") from None
    return replace(catalog, outside_models={scenario.model: model}) if model else catalog

"""Which model a scenario means."""

from functools import lru_cache
from typing import Any

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import DEFAULT_MODEL, Catalog
from llmplan.engine.formatting import compact
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.inputs.names import folded, says_quantised, sizes_typed
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.counts import Counts
from llmplan.engine.model.custom import changed_shape, own_shape, typical_shape
from llmplan.engine.model.shape import Model
from llmplan.engine.model.typical_sparse import typical_sparse_shape


def with_size_as_params(scenario: Scenario, catalog: Catalog) -> Scenario:
    """`70B` or `30B-A3B` typed as the model, unless a folder or the catalog has a model of that name."""
    text = scenario.model
    if not text or not (sizes := sizes_typed(text)) or text in catalog.outside_models or catalog.has_model(text):
        return scenario
    if sizes[1] and scenario.active_params:
        raise InputError(f"{quoted(text)} already sets it; keep one", "active_params")
    try:
        return scenario.changed(params=sizes[0], active_params=sizes[1] or scenario.active_params)
    except InputError as error:
        raise InputError(f"as a size, it {error.reason}", "model") from None


def active_params_of(scenario: Scenario, counts: Counts) -> int:
    """Sizes that the user gave stand as given."""
    if not scenario.params:
        return counts.active
    return scenario.active_params or scenario.params * counts.active // counts.total


@lru_cache(maxsize=256)
def _typical_model(params: int, active_params: int | None, given: tuple[tuple[str, Any], ...]) -> Model:
    sizes = dict(given)
    if active_params and active_params > params:
        raise InputError(f"can't be more than params ({compact(params)})", "active_params")
    if active_params == params:
        active_params = None
    if active_params and sizes.get("experts", 2) <= 1:
        raise InputError("needs an MoE model; unset it, or experts", "active_params")
    name = compact(params) + (f"-A{compact(active_params)}" if active_params else "")
    if active_params or sizes.get("experts", 0) > 1:
        shape = typical_sparse_shape(params, active_params, sizes)
    else:
        shape = typical_shape(params, sizes)
    return Model(id="", name=f"{name} (typical shape)", shape=shape)


def named_model(text: str, catalog: Catalog) -> Model:
    """With a caveat that says what the name was taken as, where it is not the model's own."""
    model = catalog.model(text)
    if text in catalog.outside_models or folded(text) in map(folded, (model.id, model.name, *model.aliases)):
        return model
    caveat = f"{quoted(text, 200)} is taken as the catalog's {model.id}."
    if says_quantised(text):
        caveat += " The format of its weights is not: method and precision set that."
    return model.model_copy(update={"caveats": (caveat, *model.caveats)})


def model_of(scenario: Scenario, catalog: Catalog) -> Model:
    sizes = {key: getattr(scenario, key) for key in SHAPE_KEYS if scenario.has(key)}
    if scenario.params:
        return _typical_model(scenario.params, scenario.active_params, tuple(sizes.items()))
    if sizes and scenario.model is None:
        return Model(id="", name="your model", shape=own_shape(sizes))
    model = named_model(DEFAULT_MODEL if scenario.model is None else scenario.model, catalog)
    if not sizes or (shape := changed_shape(model.shape, sizes)).model_dump() == model.shape.model_dump():
        return model
    return model.model_copy(update={"id": "", "name": f"{model.name} (changed)", "shape": shape})

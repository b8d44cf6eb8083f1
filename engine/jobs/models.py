"""Which model a scenario means."""

from llmplan.engine.facts.catalog import DEFAULT_MODEL, Catalog
from llmplan.engine.formatting import compact
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.counts import Counts
from llmplan.engine.model.custom import changed_shape, own_shape, typical_shape
from llmplan.engine.model.shape import Model


def active_params_of(scenario: Scenario, counts: Counts) -> int:
    return scenario.params * counts.active // counts.total if scenario.params else counts.active


def model_of(scenario: Scenario, catalog: Catalog) -> Model:
    sizes = {key: getattr(scenario, key) for key in SHAPE_KEYS if scenario.has(key)}
    if scenario.params:
        name = f"{compact(scenario.params)} (typical shape)"
        return Model(id="", name=name, shape=typical_shape(scenario.params, sizes))
    if sizes and scenario.model is None:
        return Model(id="", name="your model", shape=own_shape(sizes))
    model = catalog.model(DEFAULT_MODEL if scenario.model is None else scenario.model)
    if not sizes or (shape := changed_shape(model.shape, sizes)).model_dump() == model.shape.model_dump():
        return model
    return model.model_copy(update={"id": "", "name": f"{model.name} (changed)", "shape": shape})

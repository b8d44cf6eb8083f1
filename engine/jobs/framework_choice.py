"""The frameworks that a job may get when it names none."""

from collections.abc import Iterator

from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.layout import AXES
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Model


def _kind_of_job(scenario: Scenario, *, is_moe: bool) -> str:
    """As the frameworks' `default_for` names it."""
    if not scenario.objective_kind.trains:
        return "generation"
    if scenario.generates and scenario.method == "full":
        return "moe_rollouts" if is_moe else "rollouts"
    if not scenario.objective_kind.is_plain:
        return "post_training"
    if scenario.is_pretraining:
        return "moe_pretraining" if is_moe else "pretraining"
    return "full_fine_tuning" if scenario.method == "full" else "adapters"


def fastest_first(scenario: Scenario, catalog: Catalog, model: Model) -> list[Framework]:
    kind = _kind_of_job(scenario, is_moe="experts" in architecture_of(model.shape).kinds)
    places = {each: place for each in catalog.frameworks.values() for name, place in each.default_for if name == kind}
    return sorted(places, key=places.__getitem__)


def _builds(framework: Framework, scenario: Scenario, catalog: Catalog, model: Model) -> bool:
    """Without code that the user would have to write."""
    has_blocks = all(map(framework.models.can_run, architecture_of(model.shape).kinds))
    if not has_blocks:
        return False
    return not catalog.limits_of(framework).in_model(framework, model, scenario)


def axes_lacking(framework: Framework, pins: Scenario) -> list[str]:
    offered = framework.layouts.axes + framework.layouts.pinned_axes
    return [axis for axis in AXES if (getattr(pins, axis) or 1) > 1 and axis not in offered]


def candidate_frameworks(scenario: Scenario, catalog: Catalog, model: Model) -> Iterator[Framework]:
    """Those that build the model, and have the pinned axes. Failing those, the one that comes nearest."""
    if scenario.framework:
        yield catalog.framework(scenario.framework)
        return
    usual = fastest_first(scenario, catalog, model)
    able, is_any_suited = [], False
    for framework in usual:
        if _builds(framework, scenario, catalog, model):
            able.append(framework)
            if not axes_lacking(framework, scenario):
                is_any_suited = True
                yield framework
    if not is_any_suited:
        yield able[0] if able else usual[-1]

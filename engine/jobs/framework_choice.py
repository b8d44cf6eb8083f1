"""The frameworks that a job may get when it names none."""

from collections.abc import Iterator

from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.megatron_models import megatron_lacks
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model

_MOST_PARAMS_UNSPLIT = 100e9  # to pretrain by sharding alone; a judgement
_AXES = ("tp", "pp", "cp", "ep", "vpp")


def _fastest_first(scenario: Scenario, *, is_moe: bool) -> tuple[str, ...]:
    """A fine-tune starts from transformers' weights, so it leaves the Trainer only for what that can't do."""
    if scenario.objective == "generate":
        return ("generic",)
    if scenario.generates and scenario.method == "full":
        return ("nemo-rl", "verl") if is_moe else ("verl",)
    if scenario.objective != "train":
        return ("trl",)
    if scenario.is_pretraining:
        return "megatron", "torchtitan", "hf-liger", *(() if is_moe else ("trl",)), "generic"
    return ("hf-liger", "trl", "megatron") if scenario.method == "full" else ("hf-liger", "trl")


def _builds(framework: Framework, scenario: Scenario, catalog: Catalog, model: Model) -> bool:
    """Without code that the user would have to write."""
    kinds = architecture_of(model.shape).kinds
    if not all(map(framework.can_run, kinds)) or not framework.has_kernels_for(model.family):
        return False
    if framework.launcher == "megatron":
        return not megatron_lacks(model, scenario.seq_len or 0, has_images=bool(scenario.images_per_example))
    if framework.launcher == "torchtitan":
        return model.shape in catalog.flavor_ids
    if framework.launcher != "trainer" or not scenario.is_pretraining:
        return True
    is_too_large = count_params(model.shape).total > _MOST_PARAMS_UNSPLIT
    return set(kinds).isdisjoint(framework.slow_blocks) and not is_too_large and not scenario.mtp_layers


def axes_lacking(framework: Framework, pins: Scenario) -> list[str]:
    offered = framework.axes + framework.pinned_axes
    return [axis for axis in _AXES if (getattr(pins, axis) or 1) > 1 and axis not in offered]


def candidate_frameworks(scenario: Scenario, catalog: Catalog, model: Model) -> Iterator[Framework]:
    """Those that build the model, and have the pinned axes. Failing those, the one that comes nearest."""
    if scenario.framework:
        yield catalog.frameworks[scenario.framework]
        return
    names = _fastest_first(scenario, is_moe="experts" in architecture_of(model.shape).kinds)
    able, is_any_suited = [], False
    for framework in map(catalog.frameworks.__getitem__, names):
        if _builds(framework, scenario, catalog, model):
            able.append(framework)
            if not axes_lacking(framework, scenario):
                is_any_suited = True
                yield framework
    if not is_any_suited:
        yield able[0] if able else catalog.frameworks[names[-1]]

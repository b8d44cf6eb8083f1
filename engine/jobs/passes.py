"""An objective's passes, built into phases for one model. The last is the policy's update, if there is one."""

from dataclasses import replace
from functools import lru_cache

from llmplan.engine.errors import InputError
from llmplan.engine.frameworks import Framework, PostTrainingTraits
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.objective import Objective
from llmplan.engine.jobs.phases import NO_IMAGES, Holding, Images, Mode, Phase, images_of, whole_model
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.architecture import Architecture, architecture_of
from llmplan.engine.objectives.base import SCORING_LOGITS


def _forward_only(architecture: Architecture, mode: Mode, images: Images, holding: Holding) -> Phase:
    mode = mode._replace(is_trained=False, has_backward=False)
    phase = whole_model(architecture, mode, 0, images._replace(is_tower_trained=False), loads_towers=False)
    return replace(phase, holding=holding, logit_share=SCORING_LOGITS)


def _scoring(
    model: str, architecture: Architecture, objective: Objective, traits: PostTrainingTraits, mode: Mode, images: Images
) -> Phase:
    """A critic and a reward model are taken to be the policy's size."""
    if model == "teacher" and objective.teacher:
        shape = objective.teacher.shape
        holding: Holding = "parked" if traits.offloads_during_rollout else "resident"
        teacher = _forward_only(architecture_of(shape), Mode(slow_blocks=mode.slow_blocks), NO_IMAGES, holding)
        return replace(teacher, shape=shape)
    if model == "reference":  # with adapters it is the base itself, so it costs a pass and no memory
        holding = "swapped" if traits.swaps_reference else "resident"
        return _forward_only(architecture, mode._replace(adapters=None), images, "shared" if mode.adapters else holding)
    if model == "reward model":
        return _forward_only(architecture, Mode(), images, "resident")
    return _forward_only(architecture, mode, images, "shared")


@lru_cache(maxsize=64)
def _phases(
    architecture: Architecture, objective: Objective, framework: Framework, mode: Mode, images: Images, mtp_layers: int
) -> tuple[Phase, ...]:
    phases: list[Phase] = []
    for name, model, logit_share, epochs in objective.kind.passes(framework.post_training):
        if (name == "generate" and not objective.responses) or (model == "reference" and not objective.reference):
            continue
        if name == "generate":  # an engine merges the adapters
            phase = _forward_only(architecture, Mode(is_quantised=mode.is_quantised), images, "shared")
        elif name == "score":
            phase = _scoring(model, architecture, objective, framework.post_training, mode, images)
        else:
            phase = whole_model(architecture, mode, mtp_layers, images, loads_towers=framework.states.loads_towers)
            of_other_shapes = (rule for other in phases if other.shape for rule in other.rules)
            phase = replace(phase, other_rules=tuple(rule for rule in of_other_shapes if rule.axes == ("tp",)))
        if logit_share is not None:
            phase = replace(phase, logit_share=logit_share)
        phases.append(replace(phase, name=name, model=model, epochs=epochs))
    return tuple(phases)


def phases_of(
    scenario: Scenario, architecture: Architecture, objective: Objective, recipe: Recipe, data: Data
) -> tuple[Phase, ...]:
    framework = recipe.framework
    mode = Mode(not recipe.is_lora, recipe.adapters, recipe.method == "qlora", slow_blocks=framework.models.slow_blocks)
    images = images_of(scenario, architecture, data)
    phases = _phases(architecture, objective, framework, mode, images, scenario.mtp_layers)
    if objective.trains and not phases[-1].trained_params:
        raise InputError(f"this model has no {recipe.lora_targets} matrices to adapt", "lora_targets")
    return phases

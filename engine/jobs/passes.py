"""The phases of each objective's step, in the order they run. The last is the policy's update, if there is one."""

from dataclasses import replace
from functools import lru_cache

from llmplan.engine.errors import InputError
from llmplan.engine.facts.frameworks import Framework
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.objective import Objective
from llmplan.engine.jobs.phases import NO_IMAGES, Holding, Images, Mode, Phase, images_of, whole_model
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.architecture import Architecture, architecture_of
from llmplan.engine.model.shape import Shape

# A loss's logits at their peak, over plain cross-entropy's. checks/test_trl.py holds the last two to TRL 1.9.
SCORING_LOGITS = 0.5  # 16-bit logits and one FP32 copy
DPO_LOGITS = 4 / 3
DISTILLING_LOGITS = 5.5


def _scoring(architecture: Architecture, mode: Mode, images: Images, model: str, holding: Holding) -> Phase:
    mode = mode._replace(is_trained=False, has_backward=False)
    phase = whole_model(architecture, mode, 0, images._replace(is_tower_trained=False), loads_towers=False)
    return replace(phase, name="score", model=model, holding=holding, logit_share=SCORING_LOGITS)


def _reference(architecture: Architecture, mode: Mode, images: Images, framework: Framework) -> Phase:
    """With adapters it is the base itself, so it costs a pass and no memory."""
    holding: Holding = "swapped" if framework.swaps_reference else "resident"
    return _scoring(
        architecture, mode._replace(adapters=None), images, "reference", "shared" if mode.adapters else holding
    )


def _teacher(shape: Shape, mode: Mode, framework: Framework) -> Phase:
    holding: Holding = "parked" if framework.parks_trainer else "resident"
    phase = _scoring(architecture_of(shape), Mode(slow_blocks=mode.slow_blocks), NO_IMAGES, "teacher", holding)
    return replace(phase, shape=shape)


@lru_cache(maxsize=64)
def _phases(
    architecture: Architecture, objective: Objective, framework: Framework, mode: Mode, images: Images, mtp_layers: int
) -> tuple[Phase, ...]:
    update = whole_model(architecture, mode, mtp_layers, images, loads_towers=framework.loads_towers)
    phases = []
    if objective.responses:  # an engine merges the adapters
        generating = _scoring(architecture, Mode(is_quantised=mode.is_quantised), images, "engine", "shared")
        phases.append(replace(generating, name="generate"))
    if objective.is_reinforcement:
        phases.append(_scoring(architecture, mode, images, "policy", "shared"))
    if objective.reference:
        phases.append(_reference(architecture, mode, images, framework))
    if objective.teacher:
        phases.append(teacher := _teacher(objective.teacher.shape, mode, framework))
        tp_rules = tuple(rule for rule in teacher.rules if rule.axes == ("tp",))
        logit_share = 1 if framework.distils_top_logits else DISTILLING_LOGITS
        update = replace(update, logit_share=logit_share, other_rules=tp_rules)
    if objective.name == "dpo":
        update = replace(update, logit_share=DPO_LOGITS)
    if objective.name == "ppo":  # the critic and the reward model are taken to be the policy's size
        update = replace(update, epochs=framework.ppo_epochs)
        if framework.holds_reward_model:
            phases.append(replace(_scoring(architecture, Mode(), images, "reward model", "resident"), logit_share=0))
        phases.append(replace(_scoring(architecture, mode, images, "critic", "shared"), logit_share=0))
        phases.append(replace(update, model="critic", logit_share=0))
    return (*phases, update) if objective.trains else tuple(phases)


def phases_of(
    scenario: Scenario, architecture: Architecture, objective: Objective, recipe: Recipe, data: Data
) -> tuple[Phase, ...]:
    framework = recipe.framework
    mode = Mode(not recipe.is_lora, recipe.adapters, recipe.method == "qlora", slow_blocks=framework.slow_blocks)
    images = images_of(scenario, architecture, data)
    phases = _phases(architecture, objective, framework, mode, images, scenario.mtp_layers)
    if objective.trains and not phases[-1].trained_params:
        raise InputError(f"this model has no {recipe.lora_targets} matrices to adapt", "lora_targets")
    return phases

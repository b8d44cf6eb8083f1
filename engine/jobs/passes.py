"""An objective's passes, built into phases for one model. The last is the policy's update, if there is one."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.blocks.base import block_class
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.evaluation import eval_micro_batch_of
from llmplan.engine.jobs.media import Media
from llmplan.engine.jobs.objective import FrozenModel, Objective
from llmplan.engine.jobs.phases import NO_IMAGES, Ends, Holding, Images, Mode, Phase, images_of, whole_model
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.architecture import Architecture, architecture_of
from llmplan.engine.model.shape import Shape
from llmplan.engine.objectives.base import EVALUATION_LOGITS, SCORING_LOGITS, Pass


def _forward_only(architecture: Architecture, mode: Mode, images: Images, each: Pass, holding: Holding) -> Phase:
    mode, images = mode._replace(is_trained=False, has_backward=False), images._replace(is_tower_trained=False)
    phase = whole_model(architecture, mode, Ends(each.has_language_head), images, loads_towers=False)
    return replace(phase, holding=holding, logit_share=SCORING_LOGITS)


def slow_blocks(recipe: Recipe, shape: Shape) -> tuple[str, ...]:
    """The kinds of block that run without their fast kernel."""
    slow = recipe.framework.models.slow_blocks
    if recipe.linear_attention_kernels:
        return slow
    return (*slow, *(kind for kind in architecture_of(shape).kinds if block_class(kind).kernel_packages))


class _PhaseBuilder(NamedTuple):
    shape: Shape
    objective: Objective
    recipe: Recipe
    images: Images
    is_updated_once: bool  # from each round

    @property
    def _mode(self) -> Mode:
        recipe = self.recipe
        base = recipe.base if recipe.is_lora else "as used"
        return Mode(not recipe.is_lora, recipe.adapters, base, slow_blocks=slow_blocks(recipe, self.shape))

    @property
    def scored_share(self) -> float:
        """Of the longest row's positions, those that get logits."""
        responses = self.objective.responses
        if responses is None or not self.recipe.framework.post_training.scores_responses_only:
            return 1
        return 1 - responses.max_prompt_tokens / responses.longest_episode

    def _of_policy(self, each: Pass, mode: Mode, holding: Holding = "shared") -> Phase:
        return _forward_only(architecture_of(self.shape), mode, self.images, each, holding)

    def _of_other(self, each: Pass, model: FrozenModel) -> Phase:
        responses, traits = self.objective.responses, self.recipe.framework.post_training
        takes_turns = (responses.rollout_offload if responses else traits.rollout_offload) == "all"
        holding: Holding = "parked" if takes_turns else "resident"
        mode = Mode(slow_blocks=slow_blocks(self.recipe, model.shape))
        return replace(_forward_only(architecture_of(model.shape), mode, NO_IMAGES, each, holding), shape=model.shape)

    def _scoring(self, each: Pass) -> Phase | None:
        """A critic is taken to be the policy's size."""
        objective, mode, traits = self.objective, self._mode, self.recipe.framework.post_training
        if each.model == "reference":
            if not objective.reference:
                return None
            if mode.adapters:  # it is the base itself, so it costs a pass and no memory
                return self._of_policy(each, mode._replace(adapters=None))
            holding: Holding = "swapped" if traits.swaps_reference else "resident"
            return self._of_policy(each, mode._replace(base=self.recipe.base), holding)
        if each.model in ("teacher", "reward model"):
            if (model := objective.teacher if each.model == "teacher" else objective.reward_model) is None:
                return None
            is_adapter = each.model != "teacher" and traits.heads_share_policy and mode.adapters
            return (
                self._of_policy(each, mode) if is_adapter and model.shape == self.shape else self._of_other(each, model)
            )
        is_own_text = objective.responses and not objective.responses.has_engine and not objective.kind.has_critic
        if traits.skips_old_scores and is_own_text and self.is_updated_once:
            return None
        return self._of_policy(each, mode)

    def _generating(self, each: Pass) -> Phase | None:
        """An engine has kernels of its own, and keeps no FP32 weights."""
        if (responses := self.objective.responses) is None:
            return None
        mode = self._mode
        if responses.has_engine:
            mode = Mode(base="nf4" if mode.base == "nf4" else "as used")
        elif not self.objective.trains:
            mode = mode._replace(adapters=None)
        return self._of_policy(each, mode)

    def _updating(self, each: Pass, earlier: list[Phase]) -> Phase:
        recipe = self.recipe
        ends = Ends(each.has_language_head, recipe.mtp_layers, recipe.is_lora and recipe.train_embeddings)
        loads_towers = recipe.framework.states.loads_towers
        phase = whole_model(architecture_of(self.shape), self._mode, ends, self.images, loads_towers=loads_towers)
        of_other_shapes = (rule for other in earlier if other.shape for rule in other.rules)
        other_rules = tuple(rule for rule in of_other_shapes if rule.axes == ("tp",))
        return replace(phase, other_rules=other_rules, epochs=self.objective.update_epochs)

    def built(self, each: Pass, earlier: list[Phase]) -> Phase | None:
        if each.phase == "generate":
            return self._generating(each)
        if each.phase == "update":
            return self._updating(each, earlier)
        phase = self._scoring(each)
        return phase and replace(phase, micro_batch=self.objective.score_micro_batch)

    def evaluating(self, phases: tuple[Phase, ...], micro_batch: int | None) -> Phase:
        """It makes every pass of a step, forward only."""
        update = phases[-1]
        phase = self._of_policy(Pass("score", has_language_head=update.has_language_head), self._mode)
        logit_share = 1 if self.recipe.kernels().tiles_logits else EVALUATION_LOGITS
        return replace(phase, name="evaluate", logit_share=logit_share, micro_batch=micro_batch, epochs=len(phases))


@lru_cache(maxsize=64)
def _phases(builder: _PhaseBuilder) -> tuple[Phase, ...]:
    phases: list[Phase] = []
    for each in builder.objective.kind.passes(builder.recipe.framework.post_training):
        if phase := builder.built(each, phases):
            logit_share = (each.logit_share or phase.logit_share) * builder.scored_share
            if builder.recipe.kernels().tiles_logits:
                logit_share = each.tile_share
            phases.append(replace(phase, name=each.phase, model=each.model, logit_share=logit_share))
    return tuple(phases)


@lru_cache(maxsize=64)
def _with_evaluation(builder: _PhaseBuilder, micro_batch: int | None) -> tuple[Phase, ...]:
    phases = _phases(builder)
    return (*phases[:-1], builder.evaluating(phases, micro_batch), phases[-1])


def phases_of(
    scenario: Scenario, shape: Shape, objective: Objective, recipe: Recipe, media: Media, data: Data
) -> tuple[Phase, ...]:
    is_updated_once = data.updates_per_step * objective.update_epochs <= 1
    builder = _PhaseBuilder(shape, objective, recipe, images_of(scenario, media, data), is_updated_once)
    phases = _phases(builder)
    if objective.trains and not phases[-1].trained_params:
        raise InputError(f"this model has no {recipe.lora_targets} matrices to adapt", "lora_targets")
    if data.evaluated_per_step and not objective.responses:  # otherwise it is generation
        return _with_evaluation(builder, eval_micro_batch_of(scenario, recipe))
    return phases

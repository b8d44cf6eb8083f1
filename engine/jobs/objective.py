"""A job's objective, with the other models that it runs and what it generates."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.names import folded
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.models import named_model
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.jobs.responses import Responses, responses_of
from llmplan.engine.model.shape import Model, Shape
from llmplan.engine.objectives.base import ObjectiveKind

NO_REWARD_MODEL = "none"
_VOCABULARY_PADDING = 0.01  # two sizes of one family pad the same vocabulary differently


class FrozenModel(NamedTuple):
    name: str
    shape: Shape


class Objective(NamedTuple):
    kind: ObjectiveKind
    teacher: FrozenModel | None
    reward_model: FrozenModel | None
    reference: bool
    responses: Responses | None
    update_epochs: int
    score_micro_batch: int | None

    @property
    def trains(self) -> bool:
        return self.kind.trains


def _named(key: str, text: str, catalog: Catalog) -> FrozenModel:
    try:
        model = named_model(text, catalog)
    except InputError as error:
        raise InputError(error.reason, key) from None
    return FrozenModel(model.name, model.shape)


def _reward_model(scenario: Scenario, catalog: Catalog, policy: Model, recipe: Recipe) -> FrozenModel | None:
    kind, text = scenario.objective_kind, scenario.reward_model
    if "reward_model" not in kind.keys or folded(text or "") == NO_REWARD_MODEL:
        return None
    if text:
        return _named("reward_model", text, catalog)
    is_held = kind.has_critic and recipe.framework.post_training.holds_reward_model
    return FrozenModel(policy.name, policy.shape) if is_held else None


def _update_epochs(scenario: Scenario, recipe: Recipe) -> int:
    kind = scenario.objective_kind
    if "update_epochs" not in kind.keys:
        return 1
    return scenario.update_epochs or (recipe.framework.post_training.ppo_epochs if kind.has_critic else 1)


def _teacher(scenario: Scenario, catalog: Catalog, student: Model) -> FrozenModel:
    """Without one, a copy of the student stands in, so that choosing the objective is never an error."""
    if scenario.teacher is None:
        return FrozenModel(student.name, student.shape)
    teacher = _named("teacher", scenario.teacher, catalog)
    theirs, ours = teacher.shape.vocab, student.shape.vocab
    if abs(theirs / ours - 1) > _VOCABULARY_PADDING:
        raise InputError(
            f"its vocabulary has {theirs:,} tokens and the student's {ours:,}, so their logits can't be compared. "
            "Take a teacher of the same family, or plan its text with objective = generate and then train on that",
            "teacher",
        )
    return teacher


def _keeps_reference(scenario: Scenario, recipe: Recipe) -> bool:
    if "reference" not in scenario.objective_kind.keys:
        return False
    if scenario.reference is not None:
        return scenario.reference
    return scenario.objective not in recipe.framework.post_training.drops_reference_for


def objective_of(scenario: Scenario, catalog: Catalog, model: Model, recipe: Recipe, image_tokens: float) -> Objective:
    kind = scenario.objective_kind
    if scenario.generates and not model.shape.causal:
        raise InputError(f"{model.name} is an encoder, and can't generate", "objective")
    return Objective(
        kind,
        _teacher(scenario, catalog, model) if "teacher" in kind.keys else None,
        _reward_model(scenario, catalog, model, recipe),
        _keeps_reference(scenario, recipe),
        responses_of(scenario, recipe.framework.post_training, image_tokens) if scenario.generates else None,
        _update_epochs(scenario, recipe),
        scenario.score_micro_batch,
    )

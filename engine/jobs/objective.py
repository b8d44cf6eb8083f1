"""A job's objective, with its teacher, its reference and the lengths of what it generates."""

import math
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.models import named_model
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.shape import Model, Shape
from llmplan.engine.objectives.base import ObjectiveKind

USUAL_PROMPT_TOKENS = 256  # this and the next two are conventions, with no source
USUAL_RESPONSE_TOKENS = 1024
CAP_PER_MEAN = 2
_VOCABULARY_PADDING = 0.01  # two sizes of one family pad the same vocabulary differently


class Responses(NamedTuple):
    """What is generated in a step."""

    samples_per_prompt: int
    prompt_tokens: float
    response_tokens: float
    max_response_tokens: int
    cuda_graphs: bool  # in the engine
    asynchronous: bool
    rollout_memory: float | None


class Teacher(NamedTuple):
    name: str
    shape: Shape


class Objective(NamedTuple):
    kind: ObjectiveKind
    teacher: Teacher | None
    reference: bool
    responses: Responses | None

    @property
    def trains(self) -> bool:
        return self.kind.trains


def _lengths(scenario: Scenario) -> tuple[float, float, int]:
    """The mean prompt, the mean response and its cap."""
    prompt, mean, cap = scenario.prompt_tokens, scenario.response_tokens, scenario.max_response_tokens
    if mean and cap and mean > cap:
        raise InputError(f"a mean of {mean:,.0f} is above the cap, max_response_tokens ({cap:,})", "response_tokens")
    prompt = prompt or min(USUAL_PROMPT_TOKENS, (scenario.seq_len or math.inf) / 4)
    if scenario.seq_len:
        room = math.floor(scenario.seq_len - prompt)
        if room < (mean or 1):
            needed = f"{prompt:,.0f} of prompt and {mean or 1:,.0f} of response"
            raise InputError(f"{scenario.seq_len:,} tokens can't hold {needed}; raise it, or unset it", "seq_len")
        cap = min(cap or room, room)
    if mean is None:
        mean = max(1, cap / CAP_PER_MEAN) if cap else USUAL_RESPONSE_TOKENS
    return prompt, mean, cap or math.ceil(CAP_PER_MEAN * mean)


def _responses(scenario: Scenario, recipe: Recipe) -> Responses:
    samples = scenario.samples_per_prompt or scenario.objective_kind.samples_per_prompt
    cuda_graphs = (
        scenario.cuda_graphs if scenario.has("cuda_graphs") else recipe.framework.post_training.decodes_with_graphs
    )
    return Responses(samples, *_lengths(scenario), cuda_graphs, scenario.asynchronous, scenario.rollout_memory)


def _teacher(scenario: Scenario, catalog: Catalog, student: Model) -> Teacher:
    """Without one, a copy of the student stands in, so that choosing the objective is never an error."""
    if scenario.teacher is None:
        return Teacher(student.name, student.shape)
    try:
        teacher = named_model(scenario.teacher, catalog)
    except InputError as error:
        raise InputError(error.reason, "teacher") from None
    theirs, ours = teacher.shape.vocab, student.shape.vocab
    if abs(theirs / ours - 1) > _VOCABULARY_PADDING:
        raise InputError(
            f"its vocabulary has {theirs:,} tokens and the student's {ours:,}, so their logits can't be compared. "
            "Take a teacher of the same family, or plan its text with objective = generate and then train on that",
            "teacher",
        )
    return Teacher(teacher.name, teacher.shape)


def _keeps_reference(scenario: Scenario, recipe: Recipe) -> bool:
    if "reference" not in scenario.objective_kind.keys:
        return False
    if scenario.reference is not None:
        return scenario.reference
    return scenario.objective not in recipe.framework.post_training.drops_reference_for


def objective_of(scenario: Scenario, catalog: Catalog, model: Model, recipe: Recipe) -> Objective:
    kind = scenario.objective_kind
    if scenario.generates and not model.shape.causal:
        raise InputError(f"{model.name} is an encoder, and can't generate", "objective")
    return Objective(
        kind,
        _teacher(scenario, catalog, model) if "teacher" in kind.keys else None,
        _keeps_reference(scenario, recipe),
        _responses(scenario, recipe) if scenario.generates else None,
    )

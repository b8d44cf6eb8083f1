"""How much is evaluated, and in what micro-batches."""

import math
from dataclasses import replace

from llmplan.engine.inputs.keys import EVALUATION_KEYS
from llmplan.engine.inputs.scenario import STAND_IN_EXAMPLES, Scenario
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.recipe import Recipe

_USUAL_SHARE = 0.05  # of the examples. A judgement, with no source


def eval_examples_of(scenario: Scenario, data: Data) -> int:
    if not scenario.has(*EVALUATION_KEYS) or not scenario.objective_kind.trains:
        return 0
    given, trained_on = scenario.eval_examples, scenario.example_count or data.tokens / data.mean_example
    if given is None:
        return min(STAND_IN_EXAMPLES, math.ceil(_USUAL_SHARE * trained_on))
    return scenario.held_out_examples or math.ceil(given * trained_on if given < 1 else given)


def _eval_every(scenario: Scenario, data: Data) -> int:
    """Steps. A run that is shorter than that is evaluated at its end."""
    epochs = scenario.epochs if scenario.example_count else 1
    return min(data.steps, scenario.eval_every or max(1, round(data.steps / epochs)))


def eval_micro_batch_of(scenario: Scenario, recipe: Recipe) -> int | None:
    """None where it is that of training."""
    return scenario.eval_micro_batch or recipe.framework.states.eval_micro_batch or None


def with_evaluation(scenario: Scenario, data: Data) -> Data:
    if not (examples := eval_examples_of(scenario, data)):
        return data
    rows = math.ceil(examples * data.mean_example / data.seq_len) if data.filling == "packed" else examples
    return replace(data, evaluated_rows=rows, eval_every=_eval_every(scenario, data))

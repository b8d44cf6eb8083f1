"""The data of a step in which text is generated: one round of responses, and the updates made from it."""

import math

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import POST_TRAINING_STEPS, Data, Filling, global_batch_of
from llmplan.engine.jobs.objective import Responses
from llmplan.engine.jobs.recipe import Recipe

USUAL_SEQUENCES = 512  # in a round; this and the next are conventions, with no source
_USUAL_SEQUENCES_ON_ONE_GPU = 64
_ROW_MULTIPLE = 256  # so that tp and cp divide the default seq_len


def _batches(scenario: Scenario, recipe: Recipe, responses: Responses, gpus: int, seq_len: int) -> tuple[int, float]:
    """The sequences in one update, and in the round."""
    asked = scenario.prompts_per_step and scenario.prompts_per_step * responses.samples_per_prompt
    if scenario.objective == "generate":
        everything = scenario.examples and scenario.examples * responses.samples_per_prompt
        sequences = asked or everything or USUAL_SEQUENCES * gpus
        return sequences, sequences
    usual = asked or (USUAL_SEQUENCES if gpus > 1 else _USUAL_SEQUENCES_ON_ONE_GPU)
    trainers = max(1, gpus - (scenario.rollout_gpus or 0))
    batch = global_batch_of(scenario, recipe, usual, trainers, seq_len)
    if asked and batch > asked and scenario.has("global_batch", "accumulation"):
        made = f"prompts_per_step × samples_per_prompt makes only {asked:,}"
        raise InputError(f"an update of {batch:,} sequences needs as many in a round, and {made}", "global_batch")
    return batch, asked or (batch if scenario.has("global_batch", "accumulation", "micro_batch") else usual)


def _tokens(scenario: Scenario, per_prompt: float, per_step: float, active_params: int) -> float:
    if scenario.examples:
        return scenario.examples * scenario.epochs * per_prompt
    if scenario.has("tokens", "tokens_per_param"):
        return scenario.tokens or scenario.tokens_per_param * active_params
    return (scenario.steps or (1 if scenario.objective == "generate" else POST_TRAINING_STEPS)) * per_step


def round_data(scenario: Scenario, recipe: Recipe, responses: Responses, *, active_params: int, gpus: int) -> Data:
    mean = responses.prompt_tokens + responses.response_tokens
    longest = responses.prompt_tokens + responses.max_response_tokens
    seq_len = scenario.seq_len or _ROW_MULTIPLE * math.ceil(longest / _ROW_MULTIPLE)
    batch, sequences = _batches(scenario, recipe, responses, gpus, seq_len)
    counted = responses.response_tokens if scenario.objective == "generate" else mean
    tokens = _tokens(scenario, responses.samples_per_prompt * counted, sequences * counted, active_params)
    filling: Filling = "unpadded" if recipe.framework.removes_padding else "longest"
    return Data(
        max(1, math.floor(tokens)),
        seq_len,
        counted,
        batch,
        batch,
        mean,
        longest,
        filling,
        updates_per_step=sequences / batch,
        is_generated=True,
    )

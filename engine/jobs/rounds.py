"""The data of a step in which text is generated: one round of responses, and the updates made from it."""

import math

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.batch import Filling
from llmplan.engine.jobs.batch_sharing import default_batch, given_batch
from llmplan.engine.jobs.batch_sizes import LEAST_STEPS, power_of_two_within
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.jobs.responses import Responses

# These are conventions, with no source.
USUAL_STEPS = 1000  # where nothing says how long to run
_SEQUENCES_PER_ENGINE_GPU = 512  # enough to keep it full
_FEWEST_PROMPTS = 8  # in a round that is trained on
_ROW_MULTIPLE = 256  # so that tp and cp divide the default seq_len


def _generated_round(scenario: Scenario, samples: int, gpus: int) -> int:
    """Sequences. Where nothing is trained, a round is only how many the engines are given at once."""
    everything = scenario.example_count and scenario.example_count * samples
    if scenario.prompts_per_step:
        asked = scenario.prompts_per_step * samples
        return min(asked, math.ceil(everything * scenario.epochs)) if everything else asked
    return everything or _SEQUENCES_PER_ENGINE_GPU * (1 if scenario.steps else gpus)


def _usual_prompts(scenario: Scenario, recipe: Recipe, samples: int) -> int:
    """They never follow the GPUs, or more GPUs would mean more work."""
    prompts = max(1, recipe.framework.post_training.usual_round // samples)
    if examples := scenario.example_count:
        with_enough_steps = power_of_two_within(examples * scenario.epochs / LEAST_STEPS)
        prompts = min(prompts, max(_FEWEST_PROMPTS, with_enough_steps))
    return prompts


def _batches(scenario: Scenario, recipe: Recipe, responses: Responses, gpus: int, seq_len: int) -> tuple[int, int]:
    """The sequences in one update, and in the round."""
    samples = responses.samples_per_prompt
    if not scenario.objective_kind.trains:
        sequences = _generated_round(scenario, samples, gpus)
        return sequences, sequences
    asked = scenario.prompts_per_step and scenario.prompts_per_step * samples
    trainers = max(1, gpus - (scenario.rollout_gpus or 0))
    if batch := given_batch(scenario, gpus=trainers, seq_len=seq_len):
        if asked and batch > asked:
            made = f"prompts_per_step × samples_per_prompt makes only {asked:,}"
            raise InputError(f"an update of {batch:,} sequences needs as many in a round, and {made}", "global_batch")
        return batch, asked or batch
    sequences = asked or _usual_prompts(scenario, recipe, samples) * samples
    framework = recipe.framework
    batch = default_batch(sequences, scenario, framework, gpus=gpus, seq_len=seq_len, allows_cp=True, is_ceiling=True)
    return batch, sequences


def _tokens(scenario: Scenario, per_prompt: float, per_step: float, active_params: int) -> float:
    if examples := scenario.example_count:
        return examples * scenario.epochs * per_prompt
    if scenario.has("tokens", "tokens_per_param"):
        return scenario.tokens or scenario.tokens_per_param * active_params
    return (scenario.steps or (USUAL_STEPS if scenario.objective_kind.trains else 1)) * per_step


def _filling(scenario: Scenario, recipe: Recipe) -> Filling:
    """Generated rows can't be packed in advance, so `packing` says whether their padding is removed."""
    traits = recipe.framework.post_training
    if scenario.packing if scenario.has("packing") else traits.removes_padding:
        return "unpadded"
    return "max" if scenario.padding == "max" and traits.pads_to_max else "longest"


def round_data(scenario: Scenario, recipe: Recipe, responses: Responses, *, active_params: int, gpus: int) -> Data:
    mean, longest = responses.mean_episode, responses.longest_episode
    seq_len = scenario.seq_len or _ROW_MULTIPLE * math.ceil(longest / _ROW_MULTIPLE)
    batch, sequences = _batches(scenario, recipe, responses, gpus, seq_len)
    counted = mean if scenario.objective_kind.trains else responses.response_tokens
    tokens = _tokens(scenario, responses.samples_per_prompt * counted, sequences * counted, active_params)
    return Data(
        seq_len,
        counted,
        batch,
        mean,
        longest,
        _filling(scenario, recipe),
        updates_per_step=sequences / batch,
        is_generated=True,
        tokens=max(1, math.floor(tokens)),
        usual_batch=sequences,
    )

"""Tokens, examples, batches and steps."""

import math
from dataclasses import dataclass, replace

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs import batch_sizes
from llmplan.engine.jobs.batch import Batch, Filling
from llmplan.engine.jobs.batch_sharing import default_batch, given_batch
from llmplan.engine.jobs.lengths import (
    TYPICAL_EXAMPLE_TOKENS,
    USUAL_FINE_TUNE_SEQ_LEN,
    limit_holding,
    mean_when_cut,
    typical_example_tokens,
)
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Shape

USUAL_PRETRAINING_SEQ_LEN = 4096


@dataclass(frozen=True, kw_only=True)
class Data(Batch):
    tokens: int  # real ones
    usual_batch: int  # the default, before the GPUs must share it evenly

    @property
    def steps(self) -> int:
        # Rounded first, so that float error can't add a step.
        return max(1, math.ceil(round(self.tokens / self.tokens_per_step, 9)))


def _filling(scenario: Scenario, recipe: Recipe) -> Filling:
    can_pack = scenario.objective_kind.can_pack
    if scenario.packing and can_pack:
        return "packed"
    if scenario.padding == "max":
        return "max"
    removes_padding = not can_pack and recipe.framework.post_training.removes_padding
    return "unpadded" if removes_padding or scenario.padding == "none" else "longest"


def _seq_len(scenario: Scenario, shape: Shape, image_tokens: float) -> int:
    if scenario.seq_len:
        return scenario.seq_len
    usual = USUAL_PRETRAINING_SEQ_LEN
    if not scenario.is_pretraining:
        mean = scenario.tokens_per_example or (image_tokens and image_tokens + TYPICAL_EXAMPLE_TOKENS)
        usual = limit_holding(mean, scenario.longest_example)
    return min(usual, shape.max_seq_len or usual)


def assumes_example_length(scenario: Scenario) -> bool:
    """Whether the work rests on a typical length. A run that is counted in tokens has full rows unless it says."""
    has_examples = not scenario.is_pretraining or not scenario.packing
    return has_examples and not scenario.has("tokens_per_example", "tokens", "tokens_per_param")


def _mean_and_longest(scenario: Scenario, seq_len: int, image_tokens: float) -> tuple[float, float]:
    """Of the examples, once they are cut at seq_len."""
    given_mean, given_longest = scenario.tokens_per_example, scenario.longest_example
    if given_mean and given_longest and given_mean > given_longest:
        raise InputError(f"is less than the mean, tokens_per_example ({given_mean:,.0f})", "longest_example")
    longest = min(given_longest or seq_len, seq_len)
    if given_mean and given_longest and given_longest > seq_len:
        return mean_when_cut(given_mean, given_longest, seq_len), longest
    if assumes_example_length(scenario):
        text_limit = USUAL_FINE_TUNE_SEQ_LEN if image_tokens and not scenario.seq_len else seq_len
        return min(typical_example_tokens(text_limit) + image_tokens, longest), longest
    return min(given_mean or longest, longest), longest


def _usual_batch(
    scenario: Scenario, data: Data, *, run_tokens: float | None, active_params: int, is_moe: bool, gpus: int
) -> int:
    """In rows, or in pairs. `run_tokens` is None where the run is counted in steps."""
    if scenario.is_pretraining:
        if run_tokens is None:
            tokens = batch_sizes.pretraining_batch_tokens_for_steps(
                steps=scenario.steps or 1, active_params=active_params, is_moe=is_moe
            )
        else:
            tokens = batch_sizes.pretraining_batch_tokens(
                run_tokens=run_tokens, active_params=active_params, is_moe=is_moe, gpus=gpus
            )
        return max(1, round(tokens / data.seq_len))
    if run_tokens is None:
        return batch_sizes.ROWS_WITH_STEPS
    examples_seen = scenario.example_count and scenario.example_count * scenario.epochs
    if data.filling == "packed":
        return batch_sizes.packed_batch_rows(
            run_tokens=run_tokens, examples_seen=examples_seen, seq_len=data.seq_len, gpus=gpus, is_moe=is_moe
        )
    return batch_sizes.unpacked_batch_rows(
        examples_seen=examples_seen or run_tokens / data.tokens_per_sequence, gpus=gpus
    )


def _run_tokens(scenario: Scenario, data: Data, active_params: int) -> float | None:
    """None where the run is counted in steps, so that they follow from the batch."""
    if scenario.steps:
        return None
    if examples := scenario.example_count:
        # Packing splits an example that is too long for a row, and padding cuts it short.
        whole_example = scenario.tokens_per_example or data.mean_example
        return examples * scenario.epochs * (whole_example if data.filling == "packed" else data.tokens_per_sequence)
    return scenario.tokens or scenario.tokens_per_param * active_params


def data_of(
    scenario: Scenario,
    recipe: Recipe,
    shape: Shape,
    *,
    image_tokens: float,
    is_moe: bool,
    active_params: int,
    gpus: int,
) -> Data:
    architecture = architecture_of(shape)
    seq_len, filling = _seq_len(scenario, shape, image_tokens), _filling(scenario, recipe)
    mean, longest = _mean_and_longest(scenario, seq_len, image_tokens)
    rows = scenario.objective_kind.rows_per_example
    tokens_per_sequence = seq_len if filling == "packed" else rows * mean
    one_row = Data(seq_len, tokens_per_sequence, 1, mean, longest, filling, rows, tokens=1, usual_batch=1)
    tokens = _run_tokens(scenario, one_row, active_params)
    usual = _usual_batch(scenario, one_row, run_tokens=tokens, active_params=active_params, is_moe=is_moe, gpus=gpus)
    batch = given_batch(scenario, gpus=gpus, seq_len=seq_len)
    if batch is None:
        allows_cp = architecture.allows_any_pp_and_cp
        batch = default_batch(
            usual, scenario, recipe.framework, gpus=gpus, seq_len=seq_len, allows_cp=allows_cp, is_ceiling=False
        )
    if tokens is None:
        tokens = math.floor((scenario.steps or 1) * batch * tokens_per_sequence)
    return replace(one_row, tokens=max(1, math.floor(round(tokens, 6))), global_batch=batch, usual_batch=usual)

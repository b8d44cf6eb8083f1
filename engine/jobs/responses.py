"""What is generated in a step: the lengths of an episode, and the engine that writes it."""

import math
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.frameworks import PostTrainingTraits
from llmplan.engine.inputs.keys import PLAIN_GENERATION, ROLLOUT_ENGINES
from llmplan.engine.inputs.scenario import Scenario

USUAL_PROMPT_TOKENS = 256  # this and the next two are conventions, with no source
USUAL_RESPONSE_TOKENS = 1024
CAP_PER_MEAN = 2
_PROMPT_CAP_PER_MEAN = 4  # it is 2 to 14 in the runs that give both


class Responses(NamedTuple):
    """Each field is the scenario key of that name."""

    samples_per_prompt: int
    prompt_tokens: float
    max_prompt_tokens: float
    response_tokens: float
    max_response_tokens: int
    turns: float
    tool_tokens: float
    tool_time: float
    rollout_engine: str
    rollout_sleeps: bool
    rollout_offload: str
    rollout_memory: float | None
    cuda_graphs: bool  # in the engine
    asynchronous: bool

    @property
    def has_engine(self) -> bool:
        """Otherwise the model that is being trained generates, by model.generate."""
        return self.rollout_engine != PLAIN_GENERATION

    @property
    def mean_episode(self) -> float:
        return self.prompt_tokens + self.response_tokens + self.tool_tokens

    @property
    def longest_episode(self) -> float:
        return self.max_prompt_tokens + self.max_response_tokens + self.tool_tokens


def _check_within(scenario: Scenario, mean_key: str, cap_key: str) -> None:
    mean, cap = getattr(scenario, mean_key), getattr(scenario, cap_key)
    if mean and cap and mean > cap:
        raise InputError(f"a mean of {mean:,.0f} is above the cap, {cap_key} ({cap:,})", mean_key)


def _mean_prompt(scenario: Scenario, image_tokens: float) -> float:
    _check_within(scenario, "prompt_tokens", "max_prompt_tokens")
    if scenario.prompt_tokens:
        return scenario.prompt_tokens
    if cap := scenario.max_prompt_tokens:
        return min(cap, max(image_tokens + USUAL_PROMPT_TOKENS, cap / _PROMPT_CAP_PER_MEAN))
    return image_tokens + min(USUAL_PROMPT_TOKENS, (scenario.seq_len or math.inf) / _PROMPT_CAP_PER_MEAN)


def _mean_response_and_cap(scenario: Scenario, prompt: float) -> tuple[float, int]:
    _check_within(scenario, "response_tokens", "max_response_tokens")
    mean, cap = scenario.response_tokens, scenario.max_response_tokens
    if scenario.seq_len:
        room = math.floor(scenario.seq_len - prompt - scenario.tool_tokens)
        if room < (mean or 1):
            tools = f", {scenario.tool_tokens:,.0f} from tools" if scenario.tool_tokens else ""
            needed = f"{prompt:,.0f} of prompt{tools} and {mean or 1:,.0f} of response"
            raise InputError(f"{scenario.seq_len:,} tokens can't hold {needed}; raise it, or unset it", "seq_len")
        cap = min(cap or room, room)
    if mean is None:
        mean = max(1, cap / CAP_PER_MEAN) if cap else USUAL_RESPONSE_TOKENS
    return mean, cap or math.ceil(CAP_PER_MEAN * mean)


def _longest_prompt(scenario: Scenario, mean_prompt: float, response_cap: int) -> float:
    """Beside the longest response, in a row of seq_len."""
    room = scenario.seq_len - response_cap - scenario.tool_tokens if scenario.seq_len else None
    limits = [limit for limit in (scenario.max_prompt_tokens, room) if limit is not None]
    return max(mean_prompt, min(limits, default=0))


def _engine(scenario: Scenario, traits: PostTrainingTraits) -> str:
    """A framework that was named is taken as it is when left alone, unless a key is about an engine."""
    needs_engine = [key for key in ("rollout_gpus", "asynchronous", "rollout_memory") if getattr(scenario, key)]
    needs_engine += ["rollout_tp"] if (scenario.rollout_tp or 1) > 1 else []
    if scenario.rollout_engine == PLAIN_GENERATION and (placed := set(needs_engine) - {"rollout_memory"}):
        raise InputError("needs an engine, and model.generate has none; set rollout_engine = vllm", min(placed))
    is_left_alone = scenario.framework and not needs_engine and not scenario.rollout_sleeps
    return scenario.rollout_engine or (traits.engine if is_left_alone else ROLLOUT_ENGINES[0])


def responses_of(scenario: Scenario, traits: PostTrainingTraits, image_tokens: float) -> Responses:
    prompt = _mean_prompt(scenario, image_tokens)
    response, cap = _mean_response_and_cap(scenario, prompt)
    return Responses(
        samples_per_prompt=scenario.samples_per_prompt or scenario.objective_kind.samples_per_prompt,
        prompt_tokens=prompt,
        max_prompt_tokens=_longest_prompt(scenario, prompt, cap),
        response_tokens=response,
        max_response_tokens=cap,
        turns=scenario.turns,
        tool_tokens=scenario.tool_tokens,
        tool_time=scenario.tool_time,
        rollout_engine=_engine(scenario, traits),
        rollout_sleeps=traits.engine_sleeps if scenario.rollout_sleeps is None else scenario.rollout_sleeps,
        rollout_offload=scenario.rollout_offload or traits.rollout_offload,
        rollout_memory=scenario.rollout_memory,
        cuda_graphs=scenario.cuda_graphs if scenario.has("cuda_graphs") else traits.decodes_with_graphs,
        asynchronous=scenario.asynchronous,
    )

"""A count of GPUs that is left for solve to find, and must meanwhile be one that the pins allow."""

import math

from llmplan.engine.inputs.keys import MAX_GPUS
from llmplan.engine.inputs.scenario import Scenario


def gpus_in_a_replica(pins: Scenario) -> int:
    """The GPUs that train are a multiple of this."""
    tp, pp = pins.tp or 1, pins.pp or 1
    engine = pins.rollout_tp if pins.generates and (not pins.objective_kind.trains or not pins.rollout_gpus) else None
    return math.lcm(tp * pp * (pins.cp or 1), pp * (pins.ep or 1), tp * pp * (pins.shard_size or 1), engine or 1)


def gpus_that_only_generate(pins: Scenario) -> int:
    return (pins.rollout_gpus or 0) if pins.generates and pins.objective_kind.trains else 0


def on_fewest_for_pins(scenario: Scenario) -> Scenario | None:
    """With `gpus` still unset, but standing at the least that the pins allow. None where the count is not open."""
    gpus = gpus_in_a_replica(scenario) + gpus_that_only_generate(scenario)
    is_open = not scenario.has("gpus") and scenario.has("budget", "deadline", "duration")
    if not is_open or gpus > MAX_GPUS:
        return None
    return Scenario.model_construct(set(scenario.model_fields_set), **scenario.given(), gpus=gpus)

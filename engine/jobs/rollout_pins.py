"""The error for a placement of the engines that is not legal."""

from collections.abc import Sequence

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.legality import broken_rule, require, rule_text
from llmplan.engine.jobs.open_count import gpus_that_only_generate
from llmplan.engine.operations.base import Divides


def trainers_pins(pins: Scenario) -> Scenario:
    """With only the GPUs that train, as the layout's keys are of those."""
    return pins.changed(gpus=pins.gpus - pins.rollout_gpus) if pins.generates and pins.rollout_gpus else pins


def check_rollout_pins(pins: Scenario, rules: Sequence[Divides]) -> None:
    own_gpus = gpus_that_only_generate(pins)
    if own_gpus >= pins.gpus:
        raise InputError(
            f"{own_gpus:,} leaves none of the {pins.gpus:,} GPUs to train; gpus counts both", "rollout_gpus"
        )
    if (tp := pins.rollout_tp) is None:
        return
    # A block that can't be split for training can be by an engine, which copies what it must.
    gpus, binding = own_gpus or pins.gpus, [rule for rule in rules if rule.binds_pins and rule.size > 1]
    legal = [n for n in divisors(gpus) if not broken_rule(binding, {"tp": n})]
    rule = broken_rule(binding, {"tp": tp})
    reason = rule_text(rule) if rule else f"must divide {'rollout_gpus' if own_gpus else 'gpus'} ({gpus:,})"
    require("rollout_tp", tp, legal.__contains__, legal, reason)

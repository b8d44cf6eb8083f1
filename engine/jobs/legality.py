"""What makes a layout legal, and the error for a pin that is not."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from llmplan.engine.errors import InputError
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.batch_sharing import divisors
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.recipe import Recipe
from llmplan.engine.operations.base import Divides

# The embedding and the loss can each take the place of a layer in a pipeline.
END_SLOTS = 2


def broken_rule(rules: Iterable[Divides], degrees: Mapping[str, int]) -> Divides | None:
    """An axis that `degrees` leaves out counts as 1."""
    return next((rule for rule in rules if not rule.allows(math.prod(degrees.get(a, 1) for a in rule.axes))), None)


def rule_text(rule: Divides) -> str:
    if rule.size == 1:
        return f"must be 1 with {rule.what}"
    return f"must divide{' or be a multiple of' if rule.may_copy else ''} the {rule.size:,} {rule.what}"


def expert_count(rules: Iterable[Divides]) -> int:
    """What ep must divide: 1 for a dense model."""
    return math.gcd(*(rule.size for rule in rules if rule.axes == ("ep",))) or 1


def splits_sequence(seq_len: int, cp: int) -> bool:
    """Each GPU takes two pieces, an early and a late one, to even out causal attention."""
    return cp == 1 or seq_len % (2 * cp) == 0


def require(key: str, value: int | None, is_legal: Callable[[int], bool], among: Iterable[int], rule: str) -> None:
    if value is None or is_legal(value):
        return
    legal = [n for n in among if is_legal(n)]
    nearest = [n for n in legal if n < value][-1:] + [n for n in legal if n > value][:1]
    raise InputError(f"{value} {rule}" + (f"; try {listed(nearest)}" if nearest else ""), key)


def _check_against_blocks(pins: Scenario, rules: Sequence[Divides]) -> None:
    """Each axis in turn, with the ones before it."""
    binding, degrees = [rule for rule in rules if rule.binds_pins], {}
    for axis in ("tp", "cp", "pp", "ep"):
        degrees[axis] = value = getattr(pins, axis) or 1
        if rule := broken_rule(binding, degrees):
            others = "".join(f"times {other} " for other in rule.axes if other != axis and rule.size > 1)
            sizes = {n for each in binding if axis in each.axes for n in divisors(each.size)}
            legal = sorted(n for n in sizes if not broken_rule(binding, degrees | {axis: n}))
            sharing_gpus = [n for n in legal if pins.gpus % n == 0]
            require(axis, value, legal.__contains__, sharing_gpus, others + rule_text(rule))
    if (pins.ep or 1) > expert_count(rules):
        raise InputError(f"{pins.ep} needs an MoE model; try 1", "ep")


def _check_against_model(pins: Scenario, layers: int, seq_len: int, *, pads_rows: bool) -> None:
    require("pp", pins.pp, lambda pp: pp <= layers, divisors(pins.gpus), f"exceeds the {layers} layers")
    if not pads_rows:
        halves = f"times 2 must divide seq_len ({seq_len:,})"
        require("cp", pins.cp, lambda cp: splits_sequence(seq_len, cp), divisors(seq_len), halves)
    most_vpp = 1 if pins.pp == 1 else (layers + END_SLOTS) // (pins.pp or 2)
    rule = "needs pp above 1" if pins.pp == 1 else f"makes more chunks than the {layers} layers can fill"
    require("vpp", pins.vpp, lambda vpp: vpp <= max(1, most_vpp), range(1, most_vpp + 1), rule)


def _check_against_gpus(pins: Scenario, rules: Sequence[Divides]) -> int:
    """Returns the GPUs left for dp and the axes that are not pinned."""
    left, used, binding = pins.gpus, "gpus", [rule for rule in rules if rule.binds_pins]
    for axis in ("tp", "pp", "cp"):
        degree, shares = getattr(pins, axis), divisors(left)
        suiting_model = (n for n in shares if not broken_rule(binding, {axis: n}))
        require(axis, degree, shares.__contains__, suiting_model, f"must divide {used} ({left:,})")
        if degree and degree > 1:
            left, used = left // degree, f"{used}/{axis}"
    per_stage = divisors(pins.gpus // (pins.pp or 1))
    require("ep", pins.ep, per_stage.__contains__, per_stage, f"must divide gpus/pp ({per_stage[-1]:,})")
    replicas = divisors(left * (pins.cp or 1))
    require(
        "shard_size",
        pins.shard_size,
        replicas.__contains__,
        replicas,
        f"must divide dp × cp ({replicas[-1]:,})",
    )
    return left


def _check_against_batch(pins: Scenario, recipe: Recipe, batch: int, most_dp: int) -> None:
    is_open = [getattr(pins, axis) is None and axis in recipe.framework.layouts.axes for axis in ("tp", "pp", "cp")]
    dp = 1 if any(is_open) else most_dp
    if batch % dp == 0:
        each = divisors(batch // dp)
        rule = f"times dp ({dp:,}) must divide" if dp > 1 else "must divide"
        require("micro_batch", pins.micro_batch, each.__contains__, each, f"{rule} global_batch ({batch:,})")
    elif pins.has("tp", "pp", "cp", "micro_batch"):
        unit = dp * (pins.micro_batch or 1)
        nearest = [unit * n for n in (batch // unit, math.ceil(batch / unit)) if n]
        reason = f"{batch:,} must be a multiple of micro_batch × dp ({unit:,}); try {listed(nearest)}"
        raise InputError(reason, "global_batch")


def check_pins(pins: Scenario, rules: Sequence[Divides], layers: int, recipe: Recipe, data: Data) -> None:
    _check_against_blocks(pins, rules)
    _check_against_model(pins, layers, data.seq_len, pads_rows=recipe.framework.layouts.pads_for_cp)
    _check_against_batch(pins, recipe, data.global_batch, _check_against_gpus(pins, rules))
    if recipe.offload == "all" and pins.zero not in (None, 3):
        raise InputError("all needs zero = 3; use that, or offload = optimizer", "offload")

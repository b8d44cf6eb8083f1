"""Fitted losses, L = E + A/N^alpha + B/D^beta with C = 6ND. They compare plans; they don't forecast."""

import math
from collections.abc import Callable
from typing import NamedTuple

CHINCHILLA_TOKENS_PER_PARAM = 20
LARGEST_FITTED_PARAMS = 16e9  # in the runs of Hoffmann et al. 2022 (recalled, not checked)
# Muennighoff et al. 2023: the repeats of data, and the excess of parameters, at which their worth fades.
REPEATED_DATA_DECAY = 15.387756
EXCESS_PARAMS_DECAY = 5.309743


class Sizing(NamedTuple):
    params: float
    tokens: float

    @property
    def flops(self) -> float:
        return 6 * self.params * self.tokens

    def lifetime_flops(self, inference_tokens: float) -> float:
        return self.flops + 2 * self.params * inference_tokens


class Law(NamedTuple):
    name: str
    e: float
    a: float
    b: float
    alpha: float
    beta: float

    def loss(self, params: float, tokens: float) -> float:
        return self.e + self.reducible_loss(params, tokens)

    def reducible_loss(self, params: float, tokens: float) -> float:
        return self.a / math.pow(params, self.alpha) + self.b / math.pow(tokens, self.beta)

    @property
    def g(self) -> float:
        return math.pow(self.alpha * self.a / (self.beta * self.b), 1 / (self.alpha + self.beta))

    def optimum(self, flops: float) -> Sizing:
        params = self.g * math.pow(flops / 6, self.beta / (self.alpha + self.beta))
        return Sizing(params, flops / (6 * params))

    def cheapest_for(self, loss: float) -> Sizing:
        """At the optimum the two terms share the reducible loss as beta to alpha."""
        part = (loss - self.e) / (self.alpha + self.beta)
        params = math.pow(self.a / (part * self.beta), 1 / self.alpha)
        return Sizing(params, math.pow(self.b / (part * self.alpha), 1 / self.beta))

    def lifetime_optimum(self, loss: float, inference_tokens: float) -> Sizing:
        """The model with this loss that is cheapest to train and then serve (Sardana et al. 2024)."""

        def sizing(log_tokens: float) -> Sizing:
            left = loss - self.e - self.b / math.exp(log_tokens * self.beta)
            return Sizing(math.pow(self.a / left, 1 / self.alpha), math.exp(log_tokens))

        start = math.log(self.cheapest_for(loss).tokens)
        return sizing(minimum_of(lambda x: sizing(x).lifetime_flops(inference_tokens), start, start + 30))


LAWS = {
    "besiroglu": Law("Besiroglu 2024", 1.81686, 482.006, 2085.434, 0.34781, 0.36585),
    "hoffmann": Law("Hoffmann 2022, as printed", 1.69, 406.4, 410.7, 0.34, 0.28),
    "hoffmann-unrounded": Law("Hoffmann 2022, unrounded", 1.693374, 406.401, 410.723, 0.33917084, 0.2849083),
    "sardana": Law("Sardana 2024", 1.69, 406.4, 410.7, 0.336, 0.283),
}
MUENNIGHOFF = Law("Muennighoff 2023", 1.869144, 520.825, 1487.716, 0.3526596, 0.3526596)


def minimum_of(function: Callable[[float], float], low: float, high: float) -> float:
    """Ternary search, for a function with one minimum between the bounds."""
    for _ in range(60):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if function(left) < function(right) else (left, high)
    return (low + high) / 2


def twenty_to_one(flops: float) -> Sizing:
    params = math.sqrt(flops / (6 * CHINCHILLA_TOKENS_PER_PARAM))
    return Sizing(params, CHINCHILLA_TOKENS_PER_PARAM * params)


def _faded(total: float, fresh: float, decay: float) -> float:
    fresh = min(fresh, total)
    return fresh * (1 + decay * (1 - math.exp(-(total / fresh - 1) / decay)))


def effective_tokens(tokens: float, unique_tokens: float) -> float:
    """The fresh tokens that would teach as much as these, with their repeats."""
    return _faded(tokens, unique_tokens, REPEATED_DATA_DECAY)


def loss_with_repeats(params: float, tokens: float, unique_tokens: float) -> float:
    law = MUENNIGHOFF
    supported = law.g * math.pow(law.g * min(unique_tokens, tokens), law.beta / law.alpha)
    return law.loss(_faded(params, supported, EXCESS_PARAMS_DECAY), effective_tokens(tokens, unique_tokens))


def optimum_with_repeats(flops: float, unique_tokens: float) -> Sizing:
    def sizing(log_params: float) -> Sizing:
        return Sizing(math.exp(log_params), flops / 6 / math.exp(log_params))

    middle = math.log(MUENNIGHOFF.optimum(flops).params)
    return sizing(minimum_of(lambda x: loss_with_repeats(*sizing(x), unique_tokens), middle - 5, middle + 1))

"""Shapes that no catalog holds: a typical one for a size, one's own, or a named one changed."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from llmplan.engine.errors import InputError
from llmplan.engine.formatting import compact, listed
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import MAX_LAYERS, Shape

USUAL_VOCAB = 128_256  # Llama 3's
SMALL_VOCAB = 32_000  # Llama 2's
SIZE_TOLERANCE = 0.02
# Llama 3.1 has hidden/layers of 128, 102 and 130 at its three sizes, and 13 to 14 × hidden² in a layer.
_HIDDEN_PER_LAYER = 115
_LAYER_PARAMS_PER_HIDDEN_SQUARED = 13
_EXPERT_KEYS = ("experts_per_token", "expert_ffn", "shared_experts", "dense_layers")


def _shape(values: Mapping[str, Any]) -> Shape:
    values = dict(values)
    if values.get("experts", 0) <= 1:
        values |= dict.fromkeys(("experts", *_EXPERT_KEYS), 0)
    elif not values.get("expert_ffn"):
        values["expert_ffn"] = values["ffn"]
    try:
        return Shape(**values)
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def inheritable(shape: Shape, changes: Mapping[str, Any]) -> dict[str, Any]:
    """A shape's fields, less those that merely followed from what is being changed."""
    values = shape.model_dump()
    if "heads" in changes and shape.kv_heads == shape.heads:
        del values["kv_heads"]
    if {"heads", "hidden"} & set(changes) and shape.heads * shape.head_dim == shape.hidden:
        del values["head_dim"]
    return values


def changed_shape(shape: Shape, changes: Mapping[str, Any]) -> Shape:
    return _shape(inheritable(shape, changes) | dict(changes))


def own_shape(given: Mapping[str, Any]) -> Shape:
    """Llama's blocks if the MLP is gated, and GPT's, with LayerNorm and dropout, if not."""
    if missing := [key for key in ("layers", "hidden") if key not in given]:
        raise InputError(f"a model of your own needs {listed(missing, 'and')}; or set model or params too")
    hidden, gated = given["hidden"], given.get("gated_mlp", True)
    head_dim = given.get("head_dim") or next(size for size in (128, 64, 32, hidden) if hidden % size == 0)
    usual = {
        "heads": max(1, hidden // head_dim),
        "ffn": 256 * -(-8 * hidden // (3 * 256)) if gated else 4 * hidden,
        "vocab": SMALL_VOCAB,
        "norm": "rms" if gated else "layer",
        "dropout": not gated,
        "blocks": {} if gated else {"attention": {"rotary": False}},  # GPT learns its positions
    }
    return _shape(usual | dict(given))


def _typical_hidden(params: int) -> int:
    ideal = (params * _HIDDEN_PER_LAYER / _LAYER_PARAMS_PER_HIDDEN_SQUARED) ** (1 / 3)
    if params < 1e9:
        ideal *= 0.75  # small models are deeper for their width
    step = next(step for step in (2048, 1024, 256, 64, 16) if ideal >= 2 * step or step == 16)
    return int(max(1, round(ideal / step)) * step)


def usual_sizes(params: int, hidden: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """Llama's, for a model of this width."""
    head_dim = next(size for size in (128 if hidden >= 2048 else 64, 16, hidden) if hidden % size == 0)
    heads = given.get("heads") or max(1, hidden // given.get("head_dim", head_dim))
    return {
        "hidden": hidden,
        "heads": heads,
        "kv_heads": 8 if heads % 8 == 0 else heads,
        "vocab": USUAL_VOCAB if params >= 1e9 else min(SMALL_VOCAB, max(1, params // (3 * hidden))),
        "tied_embeddings": params < 5e9,
        "ffn": 7 * hidden // 2,
    }


def rounded_width(width: float) -> int:
    """To what tensor cores and tensor parallelism like, where that moves it by under 2%."""
    step = next((step for step in (64, 16, 8) if width >= 32 * step), 1)
    return max(1, min(10**8, step * round(width / step)))


def typical_shape(params: int, given: Mapping[str, Any]) -> Shape:
    """A dense, Llama-like shape within 2% of `params`, keeping any shape keys that were given."""
    values = usual_sizes(params, given.get("hidden") or _typical_hidden(params), given) | dict(given)

    def total(**changes: int) -> int:
        return count_params(own_shape(values | changes)).total

    if "layers" not in given:
        one = total(layers=1)
        layers = 1 + (params - one) / (total(layers=2) - one)
        step = 4 if layers >= 16 else 1
        values["layers"] = min(MAX_LAYERS, max(1, step * round(layers / step)))
    if "ffn" not in given and (slope := total(ffn=2) - total(ffn=1)):
        values["ffn"] = rounded_width(1 + (params - total(ffn=1)) / slope)
    if abs(total() / params - 1) > SIZE_TOLERANCE:
        raise InputError(f"the shape keys give {compact(total())} parameters; unset params, or one of them", "params")
    return own_shape(values)

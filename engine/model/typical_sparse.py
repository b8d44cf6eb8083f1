"""A typical MoE shape, for a total size and perhaps an active one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from llmplan.engine.errors import InputError
from llmplan.engine.formatting import compact
from llmplan.engine.model.counts import Counts, count_params
from llmplan.engine.model.custom import SIZE_TOLERANCE, own_shape, rounded_width, usual_sizes
from llmplan.engine.model.shape import MAX_LAYERS, Shape

# Depth grows slowly with size: gpt-oss-120b has 36 layers, GLM-4.5-Air 46, Qwen3-30B 48 and DeepSeek-V3 61.
_LAYERS_AT_100B = 48
_DEPTH_EXPONENT = 0.15
# In those models a token visits experts that are together 2.6 to 4 times as wide as the stream.
_VISITED_WIDTH_PER_HIDDEN = 3
_ATTENTION_PER_HIDDEN_SQUARED = 2.5  # with grouped keys and values
_USUAL_EXPERTS_PER_TOKEN = 8
_MATRICES = 3
_SHARE_IN_LAYERS = 0.85  # of the active parameters; the rest are the embedding and the output layer
_ROUND_WIDTHS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, *range(3072, 2**16, 1024))


def _layers(params: int) -> int:
    ideal = _LAYERS_AT_100B * (params / 1e11) ** _DEPTH_EXPONENT * min(1, params / 1e8) ** 0.25
    return 4 * round(ideal / 4) if ideal >= 8 else max(1, round(ideal))


def _hidden_sizes(layer_params: float, visited_share: float) -> list[int]:
    """The round width nearest to what would give a layer these parameters, and then narrower ones."""
    per_hidden_squared = _ATTENTION_PER_HIDDEN_SQUARED + _MATRICES * _VISITED_WIDTH_PER_HIDDEN / visited_share
    ideal = math.sqrt(layer_params / per_hidden_squared)
    nearest = min(_ROUND_WIDTHS, key=lambda width: abs(math.log(width / ideal)))
    return [width for width in reversed(_ROUND_WIDTHS) if nearest / 4 <= width <= nearest]


def _counts(values: Mapping[str, Any], **changes: int) -> Counts:
    return count_params(own_shape({**values, **changes}))


def _solved(values: Mapping[str, Any], key: str, target: float, measure: str) -> float:
    """The value of a key that brings a count to its target. Each count is linear in each key."""
    one, two = (_measured(_counts(values, **{key: size}), measure) for size in (1, 2))
    return 1 + (target - one) / (two - one) if two != one else 0


def _measured(counts: Counts, measure: str) -> int:
    return {"total": counts.total, "active": counts.active, "unvisited": counts.total - counts.active}[measure]


def _routing(values: Mapping[str, Any], params: int, active_params: int) -> dict[str, int]:
    """Round numbers of experts, erring to the sparse side: a shared expert makes up the rest."""
    fixed = _counts(values, experts=2, experts_per_token=1, expert_ffn=1).total
    sparsity = (params - fixed) / max(1, active_params - fixed)
    if "experts" in values:
        return {"experts_per_token": values.get("experts_per_token") or max(1, int(values["experts"] / sparsity))}
    if "expert_ffn" in values:
        per_token = values.get("experts_per_token") or max(1, 2 * values["hidden"] // values["expert_ffn"])
        one_expert = _measured(_counts(values, experts=2, experts_per_token=1), "unvisited")
        unvisited = round((params - active_params) / max(1, one_expert))
        return {"experts_per_token": per_token, "experts": min(10**6, per_token + max(1, unvisited))}
    per_token = values.get("experts_per_token") or (_USUAL_EXPERTS_PER_TOKEN if sparsity < 64 else 2)
    step = 32 if per_token * sparsity > 64 else 8
    return {"experts_per_token": per_token, "experts": min(10**6, step * math.ceil(per_token * sparsity / step))}


def _with_both_sizes(values: dict[str, Any], params: int, active_params: int) -> dict[str, Any]:
    values = values | _routing(values, params, active_params)
    if "expert_ffn" not in values:
        values["expert_ffn"] = rounded_width(_solved(values, "expert_ffn", params - active_params, "unvisited"))
    if shared_experts := values.get("shared_experts", 1):
        shared = values | {"shared_experts": shared_experts}
        step = max(1, min(64, values["hidden"] // 32))
        if (width := step * round(_solved(shared, "shared_expert_ffn", active_params, "active") / step)) > 0:
            return shared | {"shared_expert_ffn": width}
    return values


def _with_total_size(values: dict[str, Any], params: int, given: Mapping[str, Any]) -> dict[str, Any]:
    if "expert_ffn" not in given and "ffn" not in given:
        return values | {"expert_ffn": rounded_width(_solved(values, "expert_ffn", params, "total"))}
    if "layers" in given:
        return values
    dense_layers = values.get("dense_layers", 0)
    one, two = (_counts(values, layers=dense_layers + layers).total for layers in (1, 2))
    return values | {"layers": min(MAX_LAYERS, max(1, dense_layers + round(1 + (params - one) / (two - one))))}


def _candidates(params: int, active_params: int | None, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    layers = given.get("layers") or _layers(params)
    if active_params:
        widths = _hidden_sizes(_SHARE_IN_LAYERS * active_params / layers, visited_share=1)
    else:
        given = {"experts_per_token": max(1, min(_USUAL_EXPERTS_PER_TOKEN, given["experts"] // 4))} | dict(given)
        widths = _hidden_sizes(params / layers, given["experts_per_token"] / given["experts"])
    for hidden in [given["hidden"]] if "hidden" in given else widths:
        values = usual_sizes(active_params or params, hidden, given) | {"layers": layers} | dict(given)
        if active_params:
            yield _with_both_sizes(values, params, active_params)
        else:
            yield _with_total_size(values, params, given)


def typical_sparse_shape(params: int, active_params: int | None, given: Mapping[str, Any]) -> Shape:
    """Within 2% of both sizes, keeping any shape keys that were given. Without `active_params`, those set experts."""
    for values in _candidates(params, active_params, given):
        counts = _counts(values)
        errors = counts.total / params - 1, counts.active / (active_params or counts.active) - 1
        if max(map(abs, errors)) <= SIZE_TOLERANCE:
            return own_shape(values)
    sizes = compact(params) + (f" parameters, {compact(active_params)} active" if active_params else " parameters")
    if given:
        raise InputError(f"the shape keys give no model of {sizes}; unset params, or one of them", "params")
    raise InputError(f"no usual shape has {sizes}; set the shape keys instead", "active_params")

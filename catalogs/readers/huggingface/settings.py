"""What costs nothing but makes a model the one that it is. The exports state these."""

import math

from llmplan.catalogs.readers.huggingface.values import Config, Fields, respelt

_SPELLINGS = {
    "rope_theta": ("rotary_emb_base", "global_rope_theta"),
    "partial_rotary_factor": ("rotary_pct",),
    "rope_local_base_freq": ("local_rope_theta", "swa_rope_theta"),
    "norm_eps": ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon", "norm_epsilon"),
    "hidden_act": ("hidden_activation", "activation_function", "mlp_hidden_act"),
    "scoring_func": ("moe_router_activation_func",),
    "norm_topk_prob": ("moe_renormalize",),
    "router_aux_loss_coef": ("aux_loss_alpha",),
}
_ALWAYS = ("rope_theta", "partial_rotary_factor", "rope_local_base_freq", "alibi", "norm_eps", "hidden_act",
           "swiglu_limit")  # fmt: skip
_WITH_EXPERTS = ("scoring_func", "norm_topk_prob", "routed_scaling_factor", "n_group", "topk_group", "topk_method",
                 "router_aux_loss_coef")  # fmt: skip
SETTING_KEYS = (*_ALWAYS, *_WITH_EXPERTS)


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _rope(config: Config) -> Config:
    """transformers 5 keeps these in rope_parameters, by layer type where they differ."""
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    if not isinstance(rope, dict):
        return {}
    found: Config = {}
    if isinstance(sliding := rope.get("sliding_attention"), dict):
        found["rope_local_base_freq"] = sliding.get("rope_theta")
    if isinstance(full := rope.get("full_attention"), dict):
        rope = full
    found |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = {key: value for key, value in rope.items() if key not in found and _is_plain(value)}
    is_scaled = scaling.get("rope_type", scaling.get("type", "default")) != "default"
    return found | ({"rope_scaling": scaling} if is_scaled else {})


def settings_of(given: Config, defaults: Config, *, has_experts: bool) -> Fields:
    rope = _rope(given)
    config = {"scoring_func": "softmax"} | defaults | respelt(given, _SPELLINGS) | rope
    settings = {key: config[key] for key in (SETTING_KEYS if has_experts else _ALWAYS) if _is_plain(config.get(key))}
    if not settings.get("alibi"):
        settings.pop("alibi", None)
    if "rope_scaling" in rope:
        settings["rope_scaling"] = rope["rope_scaling"]
    return settings

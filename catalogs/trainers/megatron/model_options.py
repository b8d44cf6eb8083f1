"""The Megatron-LM options that build a model: its sizes, and the settings that cost nothing but make it that model."""

from typing import Any

from llmplan.catalogs.trainers.megatron.models import has_rotary, is_hybrid, layer_letters, rope_kind
from llmplan.catalogs.trainers.options import Settings
from llmplan.engine.model.shape import Model, Shape

# The coefficient in Megatron's own guide to experts. Its default, 0, leaves them unbalanced.
USUAL_AUX_LOSS = 1e-2
# DeepSeek-V3 balances with a bias, and keeps only a slight loss for each sequence (arXiv 2412.19437, section 4.2).
_SEQUENCE_AUX_LOSS = 1e-4
# What transformers' code for a family does, and its config.json doesn't say in these words.
_OF_FAMILY: dict[str, Settings] = {
    "gpt_oss": {"swiglu": False, "quick_geglu": True, "glu_linear_offset": 1.0},
    "llama4_text": {"no_rope_freq": 4, "moe_apply_probs_on_input": True},
    "smollm3": {"no_rope_freq": 4},
    **{
        family: {"apply_layernorm_1p": True}
        for family in ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "nemotron")
    },
}
_SCALED_FAMILIES = ("granite", "minicpm")


def _as_list(flags: list[bool]) -> str:
    return "[" + ",".join(str(int(flag)) for flag in flags) + "]"


def _rope_scaling(model: Model) -> Settings:
    scaling, kind = model.settings.get("rope_scaling", {}), rope_kind(model)
    if kind == "llama3":
        return {"use_rope_scaling": True, "rope_scaling_factor": scaling.get("factor")}
    if kind == "linear":
        return {"rotary_seq_len_interpolation_factor": round(scaling.get("factor", 1))}
    if kind != "yarn":
        return {"rope_type": "rope"} if model.shape.kv_lora_rank else {}
    yarn = {
        "rotary_scaling_factor": scaling.get("factor"),
        **{key: scaling.get(key) for key in ("mscale", "mscale_all_dim")},
    }
    original = scaling.get("original_max_position_embeddings")
    if model.shape.kv_lora_rank:
        return {"rope_type": "yarn", **yarn, "original_max_position_embeddings": original}
    return {
        "position_embedding_type": "yarn",
        **yarn,
        "yarn_original_max_position_embeddings": original,
        "yarn_beta_fast": scaling.get("beta_fast"),
        "yarn_beta_slow": scaling.get("beta_slow"),
        "no_yarn_correction_range_round_to_int": scaling.get("truncate") is False,
    }


def _positions(model: Model) -> Settings:
    shape, settings = model.shape, model.settings
    if not has_rotary(shape):
        return {"position_embedding_type": "none"} if is_hybrid(shape) else {}  # otherwise GPT's, which are learned
    share = settings.get("partial_rotary_factor", 1)
    return {
        "position_embedding_type": "rope",
        "rotary_base": round(settings["rope_theta"]) if "rope_theta" in settings else None,
        "rotary_percent": share if share != 1 and not shape.kv_lora_rank else None,
        **_rope_scaling(model),
    }


def _window(shape: Shape, seq_len: int) -> Settings:
    """A shape gives only the share of layers with a window. The full ones are spread evenly, each after its group."""
    if not 0 < shape.window < seq_len:
        return {}
    period = round(1 / (1 - shape.window_share)) if shape.window_share < 1 else None
    return {"window_size": f"{shape.window - 1},0", "window_attn_skip_freq": period}


def _attention(shape: Shape) -> Settings:
    options: dict[str, Any] = {
        "qk_layernorm": shape.qk_norm == "head" or bool(shape.kv_lora_rank),
        "attention_output_gate": shape.blocks.get("attention", {}).get("output_gate") == "in-query",
        "softmax_type": "learnable" if shape.attention_sinks else None,
    }
    if shape.kv_lora_rank:
        options |= {
            "kv_channels": shape.v_head_dim or shape.head_dim,
            "group_query_attention": False,
            "num_query_groups": None,
            "multi_latent_attention": True,
            "q_lora_rank": shape.q_lora_rank or None,
            "kv_lora_rank": shape.kv_lora_rank,
            "qk_head_dim": shape.head_dim - shape.rope_head_dim,
            "qk_pos_emb_head_dim": shape.rope_head_dim,
            "v_head_dim": shape.v_head_dim or shape.head_dim,
        }
    return options


def _newer_blocks(shape: Shape) -> Settings:
    names = {
        "mamba2": {"mamba_heads": "mamba_num_heads", "mamba_head_dim": "mamba_head_dim", "state": "mamba_state_dim",
                   "groups": "mamba_num_groups"},
        "gated_delta": {"key_heads": "linear_num_key_heads", "value_heads": "linear_num_value_heads",
                        "key_dim": "linear_key_head_dim", "value_dim": "linear_value_head_dim"},
        "sparse_attention": {"top_k": "dsa_indexer_topk", "index_heads": "dsa_indexer_n_heads",
                             "index_head_dim": "dsa_indexer_head_dim"},
        "experts": {"latent": "moe_latent_size"},
    }  # fmt: skip
    options: dict[str, Any] = {
        option: shape.blocks[kind].get(field) or None
        for kind, fields in names.items()
        for field, option in fields.items()
        if kind in shape.blocks
    }
    if "sparse_attention" in shape.blocks:
        # The indexer learns from a loss of its own, and neither it nor attention works with fused rotary.
        options |= {"experimental_attention_variant": "dsa", "dsa_indexer_loss_coeff": 1e-3, "no_rope_fusion": True}
    if "gated_delta" in shape.blocks and not is_hybrid(shape):
        is_linear = [layer[0] == "G" for layer in layer_letters(shape)]
        options |= {"experimental_attention_variant": "gated_delta_net", "linear_attention_freq": _as_list(is_linear)}
    return options


def _router(model: Model) -> Settings:
    """Megatron's softmax is over the chosen experts unless it comes first; its sigmoids are always normalised."""
    shape, settings = model.shape, model.settings
    score = settings.get("scoring_func", "softmax")
    is_biased = score != "softmax" and shape.experts_per_token > 1
    is_grouped, scale = settings.get("n_group", 1) > 1, settings.get("routed_scaling_factor", 1)
    return {
        "moe_router_score_function": score,
        "moe_router_pre_softmax": score == "softmax"
        and (shape.experts_per_token == 1 or not settings.get("norm_topk_prob", True)),
        "moe_router_topk_scaling_factor": scale if scale != 1 else None,
        "moe_router_num_groups": settings["n_group"] if is_grouped else None,
        "moe_router_group_topk": settings.get("topk_group", 1) if is_grouped else None,
        "moe_router_enable_expert_bias": is_biased,
        "moe_router_dtype": "fp32",
        "moe_router_load_balancing_type": "seq_aux_loss" if is_biased else "aux_loss",
        "moe_aux_loss_coeff": _SEQUENCE_AUX_LOSS if is_biased else _aux_loss(settings.get("router_aux_loss_coef")),
    }


def _aux_loss(published: float | None) -> float:
    """gpt-oss's config has 0.9, which no one trains with."""
    return published if published and published <= 2 * USUAL_AUX_LOSS else USUAL_AUX_LOSS


def _experts(model: Model) -> Settings:
    shape = model.shape
    has_experts = ["E" in layer for layer in layer_letters(shape)]
    if not any(has_experts):
        return dict.fromkeys(("num_experts", "moe_router_topk", "moe_ffn_hidden_size", "moe_token_dispatcher_type"))
    return {
        "moe_shared_expert_intermediate_size": shape.shared_experts * (shape.shared_expert_ffn or shape.expert_ffn)
        or None,
        "moe_shared_expert_gate": shape.shared_expert_gate,
        "moe_layer_freq": None if all(has_experts) or is_hybrid(shape) else _as_list(has_experts),
        **_router(model),
    }


def model_options(model: Model, seq_len: int) -> Settings:
    """Beyond the shape keys, which the table of options has. None takes one of the table's away."""
    shape, settings = model.shape, model.settings
    return {
        "max_position_embeddings": max(seq_len, shape.positions),
        **_positions(model),
        **_attention(shape),
        **_window(shape, seq_len),
        "normalization": "RMSNorm" if shape.norm.startswith("rms") else "LayerNorm",
        "norm_epsilon": settings.get("norm_eps"),
        "squared_relu": settings.get("hidden_act") == "relu2",
        "activation_func_clamp_value": settings.get("swiglu_limit"),
        "disable_bias_linear": not shape.mlp_bias,
        "add_qkv_bias": shape.qkv_bias and not shape.mlp_bias,
        **({} if shape.dropout else {"hidden_dropout": 0, "attention_dropout": 0}),
        **_newer_blocks(shape),
        **_experts(model),
        **_OF_FAMILY.get(model.family, {}),
    }


def model_notes(model: Model) -> list[str]:
    notes = []
    if has_rotary(model.shape) and not {"rope_theta", "norm_eps"} <= model.settings.keys():
        notes.append("The model's rotary base and norm epsilon are not known, so check Megatron's: 10,000 and 1e-5.")
    if rope_kind(model) not in ("default", "llama3", "linear", "yarn", "mrope"):
        notes.append(f"It has no flag for the model's {rope_kind(model)} rotary scaling, so that is left out.")
    if model.family.startswith(_SCALED_FAMILIES):
        notes.append("It has no flags for this family's multipliers, so the published weights won't suit it.")
    return notes

"""Writes small random configs of every family, or every causal model's default one, counted by transformers and peft.

    python scripts/count_configs.py random [CASES [SEED [FAMILY ...]]] > tests/data/family_configs.jsonl
    python scripts/count_configs.py defaults > tests/data/default_configs.jsonl

It needs torch, transformers and peft, and not llmplan. Every other random config is as transformers saves it.
"""

import copy
import dataclasses
import json
import random
import re
import sys
import tomllib
import warnings
from pathlib import Path

import peft
import torch
import transformers
from transformers import CONFIG_MAPPING, AutoModel, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

FAMILIES = tomllib.loads((Path(__file__).parents[1] / "catalogs/data/families.toml").read_text())
ENCODERS = ("bert", "roberta", "xlm-roberta", "camembert", "modernbert")
TOWER = re.compile(r"vision|visual|audio|multi_modal|mm_projector|connector|image_newline")
PARTS = {"tower": "vision_config", "audio": "audio_config"}
ATTEMPTS = 12
# The first pattern that matches a key gives its values. They are chosen so that most draws are legal together.
VALUES = {
    r"(num_hidden_layers|encoder_layers|n_layers?|depth)": [5, 6, 7, 9],
    r"(hidden_size|n_embd|d_model|embed_dim)": [96, 192, 288],
    r"((num|encoder)_attention_heads|n_heads?|num_heads|mamba_n(um)?_heads|linear_num_value_heads)": [4, 12],
    r"(num_key_value_heads|num_kv_heads|(mamba_)?n_groups|linear_num_key_heads|o_groups)": [1, 2],
    r"(num_experts_per_tok|moe_k|top_k_experts)": [1, 2, 3],
    r"(num_experts|num_local_experts|n_routed_experts|moe_num_experts)": [4, 6, 10],
    r"(n_shared_experts|moe_num_shared_experts|decoder_sparse_step|moe_layer_interval|type_vocab_size)": [1, 2],
    r"(first_k_dense_replace|num_dense_layers|num_kv_shared_layers|moe_layer_start_index)": [0, 1, 2],
    r"(.*conv_kernel.*|mamba_d_conv|conv_L_cache|hc_mult|index_kpool|index_n_heads|linear_num_heads)": [2, 4],
    r"(.*expand|.*merge_size|temporal_patch_size|patch_temporal|mlp_ratio|attn_layer_offset)": [1, 2, 3],
    r"(.*head_dim|.*state_size|mamba_d_state|pos_emb_\w+|patch_size|hidden_size_per_layer_input)": [8, 16, 24],
    r"(.*intermediate_size\w*|ffn_dim|n_inner|.*lora_rank|.*_hidden_size|moe_latent_size|.*_dims?)": range(40, 400, 8),
    r"(vocab_size\w*|max_position_embeddings|n_positions|num_position_embeddings)": range(300, 2000),
    r"mamba_d_ssm": [96, 192],
}
FLAGS = re.compile(
    r".*bias|tie_word_embeddings|use_qk_norm|qk_layernorm|multi_query|.*parallel.*|new_decoder_architecture"
    r"|mamba_rms_norm|attention_k_eq_v|enable_moe_block|use_double_wide_mlp|block_auto_adjust_ff_dim|vision_use_head"
)


def published_keys(family, layers, rng):
    """Keys that published files have, and that the configuration class turns into others."""

    def some(*choices):
        return [rng.choice(choices) for _ in range(layers)]

    full = sorted(rng.sample(range(layers), 2))
    delta = {"num_heads": rng.choice([2, 4]), "head_dim": rng.choice([8, 16]), "short_conv_kernel_size": 3}
    counted_from_one = {"full_attn_layers": [n + 1 for n in full]}
    counted_from_one["kda_layers"] = [n + 1 for n in range(layers) if n not in full]
    sparse = {"sparse_index_dim": 16, "sparse_num_index_heads": 2, "sparse_attention_freq": some(0, 1)}
    gemma = {"global_head_dim": 32, "num_global_key_value_heads": 1}
    gemma["layer_types"] = ["sliding_attention", "full_attention", *some("sliding_attention", "full_attention")[2:]]
    return {
        "nemotron_h": {"hybrid_override_pattern": "".join(some(*"ME*-"))},
        "granitemoehybrid": {"layer_types": some("mamba", "attention")},
        "bamba": {"attn_layer_indices": full},
        "lfm2": {"full_attn_idxs": full, "block_ff_dim": rng.randrange(100, 900)},
        "lfm2_moe": {"layer_types": some("conv", "full_attention")},
        "kimi_linear": {"linear_attn_config": delta | counted_from_one, "first_k_dense_replace": rng.choice([1, 2])},
        "glm5_next_text": {"linear_attn_config": delta, "qk_rope_head_dim": 0},
        "glm_moe_dsa": {"index_topk_freq": rng.choice([1, 3]), "index_skip_topk_offset": rng.choice([2, 3])},
        "deepseek_v4": {"compress_ratios": [*some(0, 4, 128), 0], "num_key_value_heads": 1},
        "minimax_m3_vl_text": {"sparse_attention_config": sparse, "moe_layer_freq": some(0, 1)},
        "gemma4_text": gemma,
        "qwen3_next": {"full_attention_interval": rng.choice([2, 3]), "mlp_only_layers": full},
        "qwen3_5_text": {"full_attention_interval": rng.choice([2, 3])},
    }.get(family, {})


def random_keys(config_class, rng):
    keys = {}
    for field in dataclasses.fields(config_class):
        values = next((values for pattern, values in VALUES.items() if re.fullmatch(pattern, field.name)), None)
        if isinstance(field.default, bool):
            keys |= {field.name: rng.random() < 0.5} if FLAGS.fullmatch(field.name) else {}
        elif values:
            keys[field.name] = rng.choice(values)
        elif field.name == "pad_token_id":
            keys[field.name] = 1
    if "kv_lora_rank" in keys:
        keys.pop("head_dim", None)
        keys["num_key_value_heads"] = keys["num_attention_heads"]
    if config_class.model_type == "mamba2":
        keys["head_dim"] = keys["hidden_size"] * keys["expand"] // keys["num_heads"]
    return keys | published_keys(config_class.model_type, keys.get("num_hidden_layers", 6), rng)


def random_config(family, rng):
    config_class = CONFIG_MAPPING[family]
    keys = random_keys(config_class, rng) | {"model_type": family}
    if "text" in FAMILIES[family]:
        parts = ["text_config", *(part for row, part in PARTS.items() if row in FAMILIES[family])]
        usual = config_class(**{part: {} for part in parts}) if family == "gemma4" else config_class()
        keys |= {part: random_keys(type(getattr(usual, part)), rng) for part in parts}
        if "tie_word_embeddings" in keys:
            keys["text_config"]["tie_word_embeddings"] = keys["tie_word_embeddings"]
        else:
            keys["text_config"].pop("tie_word_embeddings", None)
    return keys


def lora_params(model):
    """Of the language model, without routers and routed experts. None where peft refuses the family."""
    try:
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    except ValueError:
        return None
    sizes = {name: weights.numel() for name, weights in adapted.named_parameters() if "lora_" in name}
    left_out = re.compile(rf"{TOWER.pattern}|\.experts\.|\.(gate|router)\.|lm_head")
    return sum(size for name, size in sizes.items() if not left_out.search(name) or ".router.proj." in name)


def counts(family, config):
    if "audio" in FAMILIES[family] and family != "gemma4":
        build = getattr(transformers, type(config).__name__.replace("Config", "ForConditionalGeneration"))
    elif family == "mistral4":  # no auto class has it
        build = transformers.Mistral4ForCausalLM
    elif "text" in FAMILIES[family]:
        build = AutoModelForImageTextToText.from_config
    else:
        build = (AutoModel if family in ENCODERS else AutoModelForCausalLM).from_config
    with torch.device("meta"):
        model = build(config)
    sizes = {name: weights.numel() for name, weights in model.named_parameters()}
    towers = sum(size for name, size in sizes.items() if TOWER.search(name))
    text, unvisited = config.get_text_config(), 0
    per_token = getattr(text, "num_experts_per_tok", None) or getattr(text, "top_k_experts", None)
    for name, weights in model.named_parameters():
        if ".experts." in name:
            unvisited += weights.numel() // len(weights) * (len(weights) - per_token)
    total = sum(sizes.values()) - towers
    return {"total": total, "active": total - unvisited, "towers": towers, "lora_r16": lora_params(model)}


def case(family, rng, *, as_saved):
    for _ in range(ATTEMPTS):
        keys = random_config(family, rng)
        try:
            config = CONFIG_MAPPING[family].from_dict(copy.deepcopy(keys))
            saved = json.loads(config.to_json_string())
            return counts(family, config) | {"config": saved if as_saved else keys}
        except Exception as error:  # a draw that transformers refuses
            last_error = error
    print(f"{family}: {last_error!r:.200}", file=sys.stderr)
    return None


def random_cases(cases="2", seed="0", *families):
    rows = {name: row for name, row in FAMILIES.items() if "defaults" in row}
    whole_models = [name for name, row in rows.items() if "text" in row or name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
    for family in families or [*dict.fromkeys([*whole_models, *ENCODERS])]:
        rng = random.Random(f"{family} {seed}")
        for index in range(int(cases)):
            if found := case(family, rng, as_saved=index % 2 == 1):
                yield found


def default_cases():
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            config = CONFIG_MAPPING[model_type]()
            saved = json.loads(config.to_json_string())
            with torch.device("meta"):
                model = AutoModelForCausalLM.from_config(config)
        except Exception as error:  # a few defaults describe no model
            print(f"{model_type}: {error!r:.200}", file=sys.stderr)
        else:
            yield {"total": sum(weights.numel() for weights in model.parameters()), "config": saved}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    for record in {"random": random_cases, "defaults": default_cases}[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(record, separators=(",", ":")), flush=True)

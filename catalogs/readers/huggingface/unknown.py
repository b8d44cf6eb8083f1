"""A family that has no row: its config.json is read as Llama's or GPT's, but only if all of it is understood."""

import re
from collections.abc import Iterator

from llmplan.catalogs.readers.huggingface.families import ModelFamily
from llmplan.catalogs.readers.huggingface.shapes import ATTENTION_LAYERS, shape_fields
from llmplan.catalogs.readers.huggingface.values import SPELLINGS, Config, Fields, is_on, size
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import first_of, listed

_SWITCHES = {"qkv_bias": "attention_bias", "output_bias": "attention_bias", "mlp_bias": "mlp_bias"}
_READ = {
    *SPELLINGS, *(other for others in SPELLINGS.values() for other in others),
    "vocab_size", "num_key_value_heads", "head_dim", "v_head_dim", "sliding_window", "attention_chunk_size",
    "kv_lora_rank", "q_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "qk_head_dim",
    "moe_intermediate_size", "shared_expert_intermediate_size", "decoder_sparse_step", "interleave_moe_layer_step",
    "mlp_only_layers", "moe_layers", "mlp_layer_types",
}  # fmt: skip
# Keys whose numbers are no sizes: of tokens, positions, scaling, routing, generation and the saving of the file.
_HARMLESS = re.compile(
    r".*(token_ids?|token_index|rope|rotary|dropout|pdrop|eps|softcap|multiplier|scal(e|ing|ar)|init|quantiz|label"
    r"|penalty|_coef|clip_|_limit|position_embeddings|suppress_tokens|version).*"
    r"|_.*|auto_map|architectures|pretraining_tp|ep_size|n_group|topk_group|max_window_layers|max_length|top_k"
    r"|num_beams|n_ctx|seq_length|(num_)?logits_to_keep|task_specific_params|compression_config|dim_model_base"
)
# Flags that add or tie weights, whatever the sizes are.
_STRUCTURAL = re.compile(r"gat(e|ing)|glu|share|tie_(?!word)|multi_query|conv|lora|cross|recurr|loop|mamba|is_moe")
_MOST_KEYS_NAMED = 8
_ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "activation_function")


def _holds_a_size(value: object) -> bool:
    if isinstance(value, dict):
        return any(_holds_a_size(item) for key, item in value.items() if not _HARMLESS.fullmatch(key))
    if isinstance(value, list):
        return bool(value)
    return isinstance(value, int | float) and value > 1


def _keys_not_understood(config: Config) -> Iterator[str]:
    for key, value in config.items():
        if key in _READ or _HARMLESS.fullmatch(key):
            continue
        if _holds_a_size(value) or (value is True and _STRUCTURAL.search(key)):
            yield key
    types = config.get("layer_types")
    if isinstance(types, list) and any(kind not in ATTENTION_LAYERS for kind in types):
        yield "layer_types"
    if size(config, "num_experts") and not size(config, "num_experts_per_tok"):
        yield "num_experts without num_experts_per_tok"


def _mlp_fields(config: Config) -> Fields | None:
    """No key says whether the MLP has a gate, which is a third of it. None where its activation doesn't tell."""
    activation = next((str(config[key]).lower() for key in _ACTIVATION_KEYS if config.get(key)), "")
    hidden, ffn = size(config, "hidden_size"), size(config, "intermediate_size")
    is_gemmas = "hidden_activation" in config and "rms_norm_eps" in config
    has_width = ffn or size(config, "moe_intermediate_size")
    if has_width and (activation in ("silu", "swish", "") or "glu" in activation or is_gemmas):
        has_layer_norm = any("layer_norm" in key for key in config) and "rms_norm_eps" not in config
        return None if has_layer_norm and not activation else {}
    is_gpt = activation.startswith(("gelu", "relu")) and ffn in (0, 4 * hidden) and "rms_norm_eps" not in config
    return {"gated_mlp": False, "norm": "layer"} if is_gpt else None


def is_causal(config: Config) -> bool:
    is_encoder = "ForMaskedLM" in str(config.get("architectures")) or "bert" in str(config.get("model_type")).lower()
    return not is_encoder or is_on(config, "is_decoder")


def estimated_fields(config: Config, model_type: str) -> Fields:
    mlp = _mlp_fields(config)
    problems = list(dict.fromkeys(_keys_not_understood(config)))
    if mlp is None:
        named = next((key for key in _ACTIVATION_KEYS if key in config), "hidden_act")
        problems.append(f"{named} with intermediate_size (is the MLP gated?)")
    if problems or mlp is None:
        shown = first_of([key[:60] for key in problems], _MOST_KEYS_NAMED)
        raise InputError(
            f"the family {quoted(model_type)} is unknown, and these keys are not understood: {listed(shown, 'and')}. "
            "Give the folder that holds its .safetensors files too, or set params"
        )
    fixed = mlp | {"causal": is_causal(config)}
    family = ModelFamily(
        model_type,
        defaults={},
        spellings={},
        fixed=fixed,
        switches=_SWITCHES,
        sizes={},
        blocks={},
        layers={},
        ignores=[],
    )
    # transformers 4 left this key out of a file when it was true.
    is_tied = is_on({"tie_word_embeddings": "transformers_version" in config} | config, "tie_word_embeddings")
    return shape_fields(config | {"tie_word_embeddings": is_tied}, family)

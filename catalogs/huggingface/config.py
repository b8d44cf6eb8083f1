"""Finds a config.json, refuses what is not a decoder-only transformer, and reads the rest."""

import json
import os
import re
from pathlib import Path

from llmplan.catalogs.huggingface.families import (
    SAME_FAMILY,
    Config,
    known_families,
    shape_fields,
    with_usual_spellings,
)
from llmplan.catalogs.text import check_nesting, decode, in_file, read_bytes
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.entries import validated
from llmplan.engine.model.shape import Model, Shape

# What a model is, with the model_types and the config keys that give it away.
_NOT_DECODERS = (
    ("an encoder", r".*bert.*|electra|mpnet|xlm.*|vit|clip|siglip|wav2vec2|esm", ()),
    ("an encoder-decoder", r"u?m?t5.*|m?bart|whisper|pegasus|marian", ("is_encoder_decoder",)),
    (
        "a hybrid of attention and recurrent layers",
        r"nemotron_h|qwen3_next|[jzb]amba2?|falcon_h1|.*hybrid|recurrent_gemma|lfm2.*|minimax(_text_01)?",
        ("hybrid_override_pattern", "linear_num_key_heads", "linear_attn_config", "layers_block_type",
         "attn_layer_period", "mamba_d_state"),
    ),
    ("a state-space or recurrent model", r".*mamba.*|rwkv.*|xlstm", ("state_size", "ssm_cfg")),
    ("a model with cross-attention layers", r"mllama.*", ("cross_attention_layers", "add_cross_attention")),
    ("a model whose layers differ, built by remote code", r"nemotron-nas|deci", ("block_configs",)),
    ("an old format that needs remote code", r"phi-msft|mixformer-sequential|RefinedWeb.*", ()),
)  # fmt: skip
_ATTENTION_LAYERS = ("full_attention", "sliding_attention", "chunked_attention")


def _refusal(config: Config, model_type: str) -> str | None:
    for what, pattern, keys in _NOT_DECODERS:
        if re.fullmatch(pattern, model_type) or any(config.get(key) for key in keys):
            return what
    layer_types = config.get("layer_types")
    if isinstance(layer_types, list) and any(kind not in _ATTENTION_LAYERS for kind in layer_types):
        return "a hybrid with layers other than attention"
    return "an encoder" if "ForMaskedLM" in str(config.get("architectures")) else None


def _parse_json(text: str) -> Config:
    check_nesting(text)
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON at line {error.lineno}: {error.msg.lower()}") from None
    except (ValueError, RecursionError):
        raise InputError("not valid JSON: a value is far too long or too deeply nested") from None
    if not isinstance(config, dict):
        raise InputError("not a model's config.json: it should be one JSON object")
    return {key.lower(): value for key, value in config.items()}


def model_from_json(text: str, name: str) -> Model:
    outer = _parse_json(text)
    if "base_model_name_or_path" in outer:
        raise InputError(f"this is an adapter's config; use its base, {quoted(outer['base_model_name_or_path'])}")
    inner = outer.get("text_config") or None
    config = with_usual_spellings(inner if isinstance(inner, dict) else outer)
    model_type = str(config.get("model_type") or outer.get("model_type") or "").lower()[:100]
    if what := _refusal(config, model_type):
        named = outer.get("model_type") or model_type or name
        raise InputError(f"{quoted(named)} is {what}; llmplan plans decoder-only transformers")
    if not isinstance(inner, dict) and not {"hidden_size", "num_hidden_layers"} & set(config):
        raise InputError("not a model's config.json: it has no hidden_size or num_hidden_layers")
    family = SAME_FAMILY.get(model_type, model_type)
    caveats = []
    if family not in known_families():
        caveats.append(f"The family {quoted(model_type)} is unknown, so its size is estimated from the usual keys.")
    if absent := [key for key in ("hidden_size", "num_hidden_layers", "num_attention_heads") if key not in config]:
        caveats.append(f"The file has no {listed(absent)}, so the family's default is used.")
    if isinstance(inner, dict):
        caveats.append("Only the language model is counted, not the vision tower.")
    shape = validated(Shape, shape_fields(config, family))
    return Model(id=name, name=name, family=family, caveats=tuple(caveats), shape=shape)


def read_config(path: Path, name: str | None = None) -> Model:
    """The model that a Hugging Face config.json describes."""
    try:
        own_name = path.absolute().parent.name if path.name == "config.json" else path.stem
        return model_from_json(decode(read_bytes(path)), name or own_name.encode(errors="replace").decode())
    except InputError as error:
        raise in_file(path, error) from None


def _hub_cache() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return Path(os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub")


def _in_hub_cache(hub_id: str) -> Path | None:
    repository = _hub_cache().expanduser() / f"models--{hub_id.replace('/', '--')}"
    main = repository / "refs" / "main"
    if main.is_file():
        config = repository / "snapshots" / main.read_text(errors="replace").strip() / "config.json"
        if config.is_file():
            return config
    return max(repository.glob("snapshots/*/config.json"), key=lambda path: path.stat().st_mtime, default=None)


def find_model(text: str, folder: Path) -> Model | None:
    """A config.json, its folder, or a hub id in the local cache. None if `text` is none of those."""
    try:
        for spelling in dict.fromkeys((text, text.replace("\\", "/"))):
            path = folder / Path(spelling).expanduser()
            if path.is_file() or path.is_dir():
                return read_config(path / "config.json" if path.is_dir() else path)
        if re.fullmatch(r"[\w.-]+(/[\w.-]+)?", text) and (cached := _in_hub_cache(text)):
            return read_config(cached, text)
    except PermissionError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except (OSError, RuntimeError):  # too long for a path, or ~ of no user
        pass
    return None

"""Reads a config.json by its family's row, by its weights' headers, or by the usual keys."""

import re
from pathlib import Path

from llmplan.catalogs.readers.huggingface.families import ModelFamily, family_of
from llmplan.catalogs.readers.huggingface.headers import Shapes, tensors_in
from llmplan.catalogs.readers.huggingface.settings import settings_of
from llmplan.catalogs.readers.huggingface.shapes import shape_fields
from llmplan.catalogs.readers.huggingface.towers.reading import towers_of
from llmplan.catalogs.readers.huggingface.unknown import estimated_fields
from llmplan.catalogs.readers.huggingface.values import Config, Fields, is_on, json_object, respelt, table
from llmplan.catalogs.readers.huggingface.weights import fields_from_tensors, tower_fields
from llmplan.catalogs.text import decode, naming_file, read_bytes
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.entries import validated
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.shape import Model, Shape

MAX_CONFIG_BYTES = 64 * 2**20  # a quantised model's lists every layer, and reaches 3 MB

# What no block describes, with the model_types and the config keys that give it away.
_REFUSED = (
    ("an encoder-decoder", r"u?m?t5.*|m?bart|whisper|pegasus|marian", ("is_encoder_decoder", "encoder_layers")),
    ("a model with cross-attention layers", r"mllama.*", ("cross_attention_layers", "add_cross_attention")),
    ("a model whose layers differ, built by remote code", r"nemotron-nas|deci", ("block_configs",)),
    ("an old format that needs remote code", r"phi-msft|mixformer-sequential|refinedweb.*", ()),
    ("not a language model", r"vit|clip|siglip2?|wav2vec2", ()),
)
_MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads")


def _model_type(config: Config) -> str:
    return str(config.get("model_type") or "").lower()[:100]


class _File:
    """A config.json, whose language model is all of it or its text_config."""

    def __init__(self, text: str) -> None:
        outer = {key.lower(): value for key, value in json_object(text).items()}
        self.outer = outer = table(outer, "thinker_config") or outer  # an omni model's speech output is not trained
        if "base_model_name_or_path" in outer:
            raise InputError(f"this is an adapter's config; use its base, {quoted(outer['base_model_name_or_path'])}")
        inner = {key.lower(): value for key, value in table(outer, "text_config").items()}
        self.given = respelt(inner or outer)
        self.outer_family = family_of(_model_type(outer))
        self.model_type = _model_type(inner) or (self.outer_family and self.outer_family.text) or _model_type(outer)
        self.family = family_of(self.model_type)
        if self.family and self.family.text:
            self.family = family_of(self.family.text)

    def check_is_supported(self) -> None:
        for what, pattern, keys in _REFUSED:
            if re.fullmatch(pattern, self.model_type) or any(self.given.get(key) for key in keys):
                named = _model_type(self.outer) or self.model_type or "this"
                raise InputError(f"{quoted(named)} is {what}, which llmplan can't plan")

    @property
    def tie(self) -> Config:
        """The whole file's word comes first, then the language model's, then the defaults in that order."""
        key, outer_family = "tie_word_embeddings", self.outer_family
        if outer_family and outer_family.quirk == "tied_by_either" and is_on(self.given, key):
            return {key: True}
        given = respelt(self.given, self.family.spellings) if self.family else self.given
        sources = (self.outer, given, outer_family.defaults if outer_family else {})
        return next(({key: source[key]} for source in sources if key in source), {})

    @property
    def tower_keys(self) -> list[str]:
        return [key for key in ("vision_config", "audio_config") if self.outer.get(key)]


def _known_fields(file: _File, family: ModelFamily) -> tuple[Fields, list[str]]:
    config = family.completed(file.given) | file.tie
    fields, caveats = shape_fields(config, family), []
    given = family._replace(defaults={}, ignores=[]).completed(file.given)
    known = {*given, *family.ignores}
    if given.get("layer_types") or given.get("hybrid_override_pattern"):
        known.add("num_hidden_layers")
    if absent := [key for key in _MAIN_SIZES if key not in known]:
        caveats.append(f"The file has no {listed(absent)}, so the family's default is used.")
    if file.outer_family:
        fields["towers"] = towers_of(file.outer, file.outer_family, fields["hidden"])
    return fields, caveats


def _tensors(file: _File, folder: Path | None) -> Shapes:
    return tensors_in(folder, file.outer | file.given) if folder else {}


def _fields(file: _File, folder: Path | None) -> tuple[Fields, list[str]]:
    refusal = next((family for family in (file.outer_family, file.family) if family and family.refused), None)
    if file.family and not refusal:
        fields, caveats = _known_fields(file, file.family)
        if file.tower_keys and not fields.get("towers"):
            fields["towers"] = tower_fields(_tensors(file, folder))
        return fields, caveats
    unknown = f"The family {quoted(file.model_type)} is unknown"
    if tensors := _tensors(file, folder):
        caveat = f"{unknown}: its parameters are counted from its weights' headers, and its activations are rough."
        return fields_from_tensors(tensors, file.given | file.tie), [caveat]
    if not {"hidden_size", "num_hidden_layers"} & set(file.given):
        what = f"the family {quoted(file.model_type)} is unknown" if file.model_type else "not a model's config.json"
        raise InputError(f"{what}: it has no hidden_size or num_hidden_layers")
    fields = estimated_fields(file.given | file.tie, file.model_type)
    if refusal:
        raise InputError(
            f"the family {quoted(refusal.name)} has {refusal.refused}. "
            "Give the folder that holds its .safetensors files too, or set params"
        )
    return fields, [f"{unknown}, so its size is estimated from the usual keys."]


def model_from_json(text: str, name: str, folder: Path | None = None) -> Model:
    """`folder` is where its weights may be."""
    file = _File(text)
    file.check_is_supported()
    fields, caveats = _fields(file, folder)
    shape = validated(Shape, fields)
    architecture_of(shape)  # which checks the blocks' tables
    if file.tower_keys and not shape.towers:
        caveats.append(f"Only the language model is counted, not its {listed(file.tower_keys)}.")
    family, defaults = (file.family.name, file.family.defaults) if file.family else (file.model_type, {})
    settings = settings_of(file.given, defaults, has_experts=shape.experts > 0)
    about = {"id": name, "name": name, "family": family, "caveats": tuple(caveats), "settings": settings}
    return validated(Model, about | {"shape": shape})


def read_config(path: Path, name: str | None = None) -> Model:
    """The model that a Hugging Face config.json describes."""
    is_usual_name = path.name == "config.json"  # the weights beside a file of another name may be anyone's
    with naming_file(path):
        own_name = (path.absolute().parent.name if is_usual_name else path.stem).encode(errors="replace").decode()
        text = decode(read_bytes(path, MAX_CONFIG_BYTES))
        return model_from_json(text, name or own_name, path.parent if is_usual_name else None)

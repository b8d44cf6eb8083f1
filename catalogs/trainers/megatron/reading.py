"""Megatron-LM's and Megatron-DeepSpeed's command lines, which give a shape and no model's name."""

import math
import re
from dataclasses import replace

from llmplan.catalogs.readers.settings import from_flags, is_unresolved
from llmplan.catalogs.trainers.megatron.options import MEGATRON
from llmplan.catalogs.trainers.megatron.recomputing import read_partial_recompute
from llmplan.catalogs.trainers.models import model_within
from llmplan.catalogs.trainers.options import SET, DirectOption, OptionMapping, Settings, is_on, whole
from llmplan.catalogs.trainers.readers import PATH, CommandReader
from llmplan.catalogs.trainers.reading import USUAL_GPUS, ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers.sharding_files import follow_deepspeed
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.keys import SHAPE_KEYS
from llmplan.engine.model.shape import Model

_SWITCHES = {
    name
    for row in MEGATRON.rows
    if isinstance(row, OptionMapping)
    for name, word in {**row.says, **row.adds}.items()
    if word is True or word == SET
} | {"group_query_attention", "deepspeed", "disable_bias_linear", "overlap_grad_reduce", "use_flash_attn"}
WITH_DEEPSPEED = replace(
    MEGATRON,
    label="Megatron-DeepSpeed",
    rows=(
        *(OptionMapping({"zero": stage}, {"zero_stage": stage}) for stage in range(4)),
        DirectOption("cp", "ds_sequence_parallel_size"),
        OptionMapping({"offload": "optimizer"}, {"cpu_optimizer": True}),
        *MEGATRON.rows,
    ),
    covered=f"{MEGATRON.covered}|deepspeed_activation_checkpointing|no_pipeline_parallel",
)
_VOCABULARIES = {"GPT2BPETokenizer": 50_257, "Llama2Tokenizer": 32_000}
_SWIGLU_STEP = 64
# What a catalog's shape says, and the shape keys can't.
_OF_THE_BLOCKS = re.compile(
    "latent|hybrid_(layer|override)|attention_variant|window_|lora_rank|head_dim|^(mamba|linear|dsa|csa|mhc)_|_mhc_"
    "|^spec$|softmax_type|attention_output_gate|is_hybrid"
)


def _expert_layers(pattern: str) -> list[bool]:
    """--moe-layer-freq as a list, such as [0]*3+[1]*58 or ([0,1]*24)."""
    layers: list[bool] = []
    for items, times in re.findall(r"\[([01, ]*)\](?:\s*\*\s*([0-9]{1,4}))?", pattern)[:100]:
        layers += [digit == "1" for digit in re.findall("[01]", items)[:4096]] * int(times or 1)
    return layers


def _read_experts(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    if values.get("experts", 1) == 1:
        for key in ("experts", "experts_per_token", "expert_ffn", "expert_dispatch"):
            values.pop(key, None)
        return
    usual = 1 if source.table is WITH_DEEPSPEED else 2
    reading.default("experts_per_token", whole(settings, "topk", usual), f"the default of {source.table.label}")
    width = values.get("expert_ffn") or values.get("ffn")
    if width and (shared := whole(settings, "moe_shared_expert_intermediate_size")):
        values["shared_experts"] = max(1, round(shared / width))
    if layers := _expert_layers(str(settings.get("moe_layer_freq"))):
        values["dense_layers"] = layers.count(False)
    elif (step := whole(settings, "moe_layer_freq", 1)) > 1:
        values["dense_layers"] = values["layers"] - math.ceil(values["layers"] / step)


def _pattern(settings: Settings) -> str:
    """Of a hybrid's blocks, without the ends of its stages and its layers for multi-token prediction."""
    pattern = settings.get("hybrid_layer_pattern") or settings.get("hybrid_override_pattern") or ""
    return str(pattern).partition("/")[0].replace("|", "")


def _is_shaped_like(model: Model, values: Settings, settings: Settings) -> bool:
    shape = model.shape
    keys = {"layers", "hidden", "heads", "kv_heads", "head_dim", "ffn", "gated_mlp", "experts", "expert_ffn", "vocab"}
    given = {"kv_heads": values["heads"], "experts": 0} | {key: values[key] for key in keys if key in values}
    pattern, variant = _pattern(settings), str(settings.get("experimental_attention_variant"))
    blocks = {"mamba2": "M" in pattern, "sparse_attention": variant == "dsa", "gated_delta": variant.startswith("g")}
    has_dense_layers = shape.dense_layers or shape.other_dense_layers or shape.expert_layer_step > 1
    if values.get("dense_layers") and not has_dense_layers:
        return False
    if shape.kv_lora_rank != whole(settings, "kv_lora_rank"):
        return False
    if any((kind in shape.blocks) != is_there for kind, is_there in blocks.items()):
        return False
    if pattern:  # in which each block counts as a layer
        given["layers"] = len(pattern) // max(1, shape.norms_per_layer)
    if shape.kv_lora_rank:
        given.pop("head_dim", None)
    if shape.experts and not shape.dense_layers:
        given.pop("ffn", None)
    return all(getattr(shape, key) == value for key, value in given.items())


def _read_vocab(reading: ConfigReading, settings: Settings, tokenizer: Model | None) -> None:
    if padded := whole(settings, "padded_vocab_size") or whole(settings, "pad_vocab_size_to"):
        reading.values.setdefault("vocab", padded)
    kind = settings.get("tokenizer_type", "GPT2BPETokenizer" if "merge_file" in settings else "")
    if vocab := tokenizer.shape.vocab if tokenizer else _VOCABULARIES.get(kind):
        reading.default("vocab", vocab, "the tokenizer's")


def _read_model(reading: ConfigReading, source: OptionSource) -> None:
    """A shape that is a catalog model's gets that model's blocks and vocabulary too."""
    settings, values = source.settings, reading.values
    tokenizer = model_within(reading.catalog, re.sub(r"/tokenizer\.\w+$", "", str(settings.get("tokenizer_model"))))
    _read_vocab(reading, settings, tokenizer)
    alike = [model for model in reading.catalog.models.values() if _is_shaped_like(model, values, settings)]
    base = whole(settings, "rotary_base", 10_000)
    alike.sort(key=lambda model: (model is not tokenizer, model.settings.get("rope_theta", base) != base))
    if alike:
        reading.assume("model", alike[0].id, "it has this shape, and gives what the flags leave out")
        reading.understood.update(filter(_OF_THE_BLOCKS.search, settings))
        values.pop("dense_layers", None)
        values.pop("shared_experts", None)
        if alike[0].shape.kv_lora_rank:
            values.pop("head_dim", None)
        values["layers"] = alike[0].shape.layers
    else:
        reading.default("vocab", 32_000, "the tokenizer decides it, and is not known here")


def _read_shape(reading: ConfigReading, source: OptionSource) -> None:
    values = reading.values
    if pattern := _pattern(source.settings):
        values.setdefault("layers", len(pattern))
    if not {"layers", "hidden", "heads"} <= values.keys():
        for key in SHAPE_KEYS:
            values.pop(key, None)
        reading.ignored.append("The model's shape is not all there; set model, or the shape keys.")
        return
    gated_ffn = 8 * values["hidden"] // 3 // _SWIGLU_STEP * _SWIGLU_STEP
    reading.default("ffn", gated_ffn if values.get("gated_mlp") else 4 * values["hidden"], "Megatron's default")
    _read_experts(reading, source)
    _read_model(reading, source)


def _read_length(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    tokens = whole(settings, "train_tokens") or whole(settings, "train_samples") * values.get("seq_len", 0)
    if tokens and (whole(settings, "train_tokens") or "steps" not in values):
        values.pop("steps", None)
        values["tokens"] = tokens
    elif is_unresolved(settings.get("train_samples")):
        reading.ignore(source, "train_samples", "could not be worked out from the text")
    reading.default("accumulation", 1, "without `--global-batch-size`, a step is one micro-batch")


def _check_gpus(reading: ConfigReading) -> None:
    values = reading.values
    split = math.prod(values.get(axis, 1) for axis in ("tp", "pp", "cp"))
    least = max(split, values.get("ep", 1) * values.get("pp", 1))
    if least > values.get("gpus", least):
        reading.ignored.append(
            f"The script asks for {values['gpus']:,} GPUs, but its layout needs {least:,}; set gpus."
        )
    elif least > USUAL_GPUS:
        reading.default("gpus", least, "the fewest that the layout allows")
    if (groups := values.pop("shard_groups", 0)) and "gpus" in values:
        values["shard_size"] = max(1, values["gpus"] // split * values.get("cp", 1) // groups)


def _note_overlaps(reading: ConfigReading, source: OptionSource) -> None:
    """They are off by default, and the runs that the prediction rests on had them on."""
    values = reading.values
    has_replicas = values.get("gpus", USUAL_GPUS) > values.get("tp", 1) * values.get("pp", 1)
    per_node, is_16_bit = values.get("gpus_per_node", USUAL_GPUS), values.get("precision") not in ("fp32", "tf32")
    applies = {
        "overlap_grad_reduce": has_replicas,
        "overlap_param_gather": has_replicas and values.get("zero") == 1,
        "tp_comm_overlap": 1 < values.get("tp", 1) <= per_node and values.get("sequence_parallel") and is_16_bit,
    }
    absent = [name for name, is_used in applies.items() if is_used and not is_on(source.settings.get(name))]
    if absent and source.table is MEGATRON:
        flags = listed([f"`{source.option(name)}`" for name in absent], "and")
        reading.ignored.append(f"The plan counts on {flags}, which the script lacks, so it may run slower.")


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    settings = from_flags(words, _SWITCHES)[0]
    has_deepspeed = is_on(settings.get("deepspeed"))
    source = reading.take(WITH_DEEPSPEED if has_deepspeed else MEGATRON, settings, "hyphens")
    named = has_deepspeed and settings.get("deepspeed_config")
    if named and ("zero" not in reading.values or reading.text_at(named)):
        follow_deepspeed(reading, source, "deepspeed_config")
    reading.tool, reading.may_pretrain = "megatron", True
    reading.values["framework"] = "megatron-deepspeed" if has_deepspeed else "megatron"
    reading.values["objective"] = "train"
    reading.fill_defaults(source.table.label, source.table.defaults)
    read_partial_recompute(reading, source)
    _read_shape(reading, source)
    _read_length(reading, source)
    _check_gpus(reading)
    _note_overlaps(reading, source)


_COMMAND = rf"{PATH}pretrain_\w+\.py|(\S+\.py )?.*--(num-layers|hidden-size)\b"
READERS = (CommandReader("Megatron-LM", _COMMAND, _read_command, rank=1, switches=_SWITCHES),)

"""torchtune (0.6.1: recipes/configs)."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from llmplan.catalogs.trainers.documents import read_yaml_command
from llmplan.catalogs.trainers.models import built_model
from llmplan.catalogs.trainers.options import (
    Derived,
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    Settings,
    Values,
    choices,
    is_on,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import PATH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf

_BUILDER, _LOSS, _OPTIMIZER = (f"{part}._component_" for part in ("model", "loss", "optimizer"))
_ATTENTION, _MLP = "model.lora_attn_modules", "model.apply_lora_to_mlp"
_MLP_TARGETS = ("gate", "up", "down")
_OPTIMIZERS = {
    "paged-adamw-8bit": "bitsandbytes.optim.PagedAdamW8bit",
    "adamw-8bit": "bitsandbytes.optim.AdamW8bit",
    "adamw": "torch.optim.AdamW",
    "adafactor": "torch.optim.Adafactor",
    "sgd": "torch.optim.SGD",
}
_COLUMNS = {
    "column": "text",
    "conversation_column": "messages",
    "column_map.input": "prompt",
    **{f"column_map.{role}": role for role in ("output", "chosen", "rejected", "image")},
}
_DATA_BUILDER = r"dataset\.(\d+\.)?_component_"
_SOURCES = {"alpaca_cleaned_dataset": "yahma/alpaca-cleaned"}
_OTHER_NAMES = {"phi3_mini": "phi-3-mini-4k", "phi4_14b": "phi-4", "mistral_7b": "mistral-7b-v0.1"}


def _read_targets(settings: Settings) -> Values:
    mlp = [f"{name}_proj" for name in _MLP_TARGETS] if is_on(settings.get(_MLP)) else []
    return trainer.targets_in([*trainer.names_in(settings.get(_ATTENTION)), *mlp])


def _write_targets(values: Values) -> Settings:
    targets = values["lora_targets"].replace("all", "q k v o up").split()
    attention = ["output_proj" if name == "o" else f"{name}_proj" for name in targets if name not in _MLP_TARGETS]
    return {_ATTENTION: attention, _MLP: len(attention) < len(targets)}


def _method_row(builder: str) -> Derived:
    """The builder's name holds both the method and the model."""
    package, _, name = builder.rpartition(".")
    model = re.sub("^q?lora_", "", name)

    def read(settings: Settings) -> Values:
        method = re.search(r"\.(q?lora)_\w+$", str(settings.get(_BUILDER)))
        if method is None:
            return {"method": "full"}
        return {"method": "qlora" if is_on(settings.get("model.quantize_base")) else method[1]}

    def write(values: Values) -> Settings:
        return {_BUILDER: f"{package}.{values['method']}_{model}".replace(".full_", ".")}

    return Derived(("method",), (_BUILDER, "model.quantize_base"), read, write)


def _optimizer_rows() -> Iterator[OptionMapping]:
    """The Trainer's patterns, written as classes."""
    for row in hf.optimizer_rows(_OPTIMIZER):
        if _OPTIMIZER in row.says:
            written = _OPTIMIZERS[row.values["optimizer"]]
            yield row._replace(says={_OPTIMIZER: row.says[_OPTIMIZER]._replace(written=written)})


_ROWS: tuple[Row, ...] = (
    DirectOption("lora_rank", "model.lora_rank"),
    Derived(("lora_targets",), (_ATTENTION, _MLP), _read_targets, _write_targets),
    DirectOption("seq_len", "tokenizer.max_seq_len"),
    DirectOption("micro_batch", "batch_size"),
    DirectOption("accumulation", "gradient_accumulation_steps"),
    DirectOption("epochs", "epochs"),
    *switch("packing", "dataset.packed"),
    *choices("precision", "dtype", {"pure-bf16": "bf16", "fp32": "fp32"}),
    *_optimizer_rows(),
    *switch("recompute", "enable_activation_checkpointing", "full", "none"),
    *switch("offload_activations", "enable_activation_offloading"),
    *switch("offload", "fsdp_cpu_offload", "all", "none"),
    *switch("zero", "fsdp_reshard_after_forward", 3, 2),
    *switch("compiled", "compile"),
    OptionMapping({"objective": "distill"}, {"teacher_model._component_": Pattern(".")}),
    OptionMapping({"objective": "dpo"}, {_LOSS: Pattern("dpoloss|rsoloss")}),
    OptionMapping({"objective": "ppo"}, {_LOSS: Pattern("ppoloss")}),
    OptionMapping({"objective": "grpo"}, {_LOSS: Pattern("grpo")}),
    OptionMapping(
        {"fused_loss": True, "objective": "train"},
        {_LOSS: Pattern("chunked|linearcross", "torchtune.modules.loss.CEWithChunkedOutputLoss")},
    ),
    OptionMapping(
        {"fused_loss": False, "objective": "train"}, {_LOSS: Pattern("nn.crossentropy", "torch.nn.CrossEntropyLoss")}
    ),
    DirectOption("samples_per_prompt", "grpo_samples"),
    DirectOption("max_response_tokens", "max_generated_tokens"),
    DirectOption("tp", "tensor_parallel_dim"),
    DirectOption("cp", "context_parallel_dim"),
)
_LIKE_THE_TRAINER = ("accumulation", "packing", "optimizer", "recompute", "compiled", "fused_loss")
TABLE = OptionTable(
    "torchtune",
    _ROWS,
    {**{key: hf.DEFAULTS[key] for key in _LIKE_THE_TRAINER}, "objective": "train", "offload": "none", "tp": 1},
    {"policy_model._component_": _BUILDER, "num_epochs": "epochs"},
    folders=("torchtune",),
)


def _recognises(config: ConfigFile) -> bool:
    return any(name.endswith("_component_") and "torchtune." in str(value) for name, value in config.settings.items())


def _model(reading: ConfigReading, builder: object, folder: object) -> str:
    """llama3_1_8b is Llama 3.1 8B, and qwen2_5_0_5b is Qwen2.5 0.5B."""
    name = re.sub("^q?lora_|_(instruct|base)$", "", str(builder).rpartition(".")[2])
    return built_model(reading, _OTHER_NAMES.get(name, name), folder)


def _read_launch(reading: ConfigReading, source: OptionSource, text: str, recipe: str) -> None:
    """The recipe and the GPUs are on the command line, which the file shows only in comments."""
    commands = re.findall(r"(?m)^#.*(tune run .*)", text)
    own = [command for command in commands if re.search(rf"/{re.escape(reading.path.stem)}\b", command)]
    if not recipe and commands:
        recipe = own[0] if own else commands[-1]
        gpus = math.prod(map(int, re.findall(r"--(?:nnodes|nproc.per.node)[ =]([0-9]{1,5})", recipe)))
        reading.default("gpus", max(1, gpus), "from the `tune run` command in the file's comments")
    if "single_device" in recipe:
        reading.values["zero"] = 0
    reading.default("zero", 3, "torchtune's distributed recipes shard fully")


def _read_data(reading: ConfigReading, settings: Settings) -> None:
    """A builder such as alpaca_cleaned_dataset has a source of its own, unless one is given."""
    entries = [name.removesuffix("._component_") for name in settings if re.fullmatch(_DATA_BUILDER, name)]
    for entry in entries or ["dataset"]:
        builder = str(settings.get(f"{entry}._component_", "")).rpartition(".")[2]
        for option, role in _COLUMNS.items():
            if column := settings.get(f"{entry}.{option}"):
                reading.columns[str(column)] = role
        named = settings.get(f"{entry}.data_files") or settings.get(f"{entry}.source") or _SOURCES.get(builder, builder)
        for each in named if isinstance(named, list) else [named]:
            reading.add_data(each, split=settings.get(f"{entry}.split", ""))


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    settings, _, text, file, recipe = config
    reading.tool, reading.shards_bf16_weights = "torchtune", True
    builder = settings.get(_BUILDER) or settings.get("policy_model._component_", "")
    source = reading.take(replace(TABLE, rows=(_method_row(str(builder)), *_ROWS)), settings, "yaml", file)
    values = reading.values
    values |= {"framework": "fsdp", "model": _model(reading, builder, settings.get("checkpointer.checkpoint_dir"))}
    if teacher := settings.get("teacher_model._component_"):
        values["teacher"] = _model(reading, teacher, settings.get("teacher_checkpointer.checkpoint_dir"))
    _read_launch(reading, source, text, recipe)
    reading.fill_defaults("torchtune", source.table.defaults)
    if values.get("objective") in ("grpo", "ppo"):
        trainer.rollouts(reading, values.get("seq_len", 0))
    if steps := whole(settings, "max_steps_per_epoch"):
        reading.ignore(source, "max_steps_per_epoch", f"caps the run at {steps * values.get('epochs', 1):,g} steps")
    _read_data(reading, settings)


READERS = (
    ConfigReader("torchtune", _recognises, _read),
    CommandReader(
        "torchtune",
        rf"{PATH}tune run\b",
        lambda reading, words: read_yaml_command(reading, words, " ".join(words)),
        own_words=r"(^|/)tune$",
        gpus_per_node=1,
        starts_own_processes=True,
    ),
)

"""LLaMA-Factory (0.9.5: src/llamafactory/hparams), with its web UI's files and its Megatron back end."""

from dataclasses import replace

from llmplan.catalogs.readers.settings import from_json
from llmplan.catalogs.trainers.documents import own_flags, read_yaml_command, yaml_named_in
from llmplan.catalogs.trainers.megatron import options as megatron
from llmplan.catalogs.trainers.options import (
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    choices,
    is_on,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import PATH, SCRIPT_WITH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows
from llmplan.catalogs.trainers.transformers.sharding_files import usual_offload
from llmplan.engine.errors import InputError

_DEEPSPEED_FILE = "examples/deepspeed/ds_z{}_config.json"
_LIGER = "enable_liger_kernel"
_WEB_UI = {
    "top.model_path": "model_name_or_path",
    "top.finetuning_type": "finetuning_type",
    "top.quantization_bit": "quantization_bit",
    "train.batch_size": "per_device_train_batch_size",
    **{
        f"train.{name}": name
        for name in (
            *("cutoff_len", "gradient_accumulation_steps", "num_train_epochs", "max_samples", "packing"),
            *("neat_packing", "lora_rank", "lora_target", "dataset", "dataset_dir", "pref_loss", "freeze_vision_tower"),
        )
    },
}
_SCHEMA_V1 = {
    "model": "model_name_or_path",
    "micro_batch_size": "per_device_train_batch_size",
    "peft_config.r": "lora_rank",
    "peft_config.target_modules": "lora_target",
    "quant_config.quantization_bit": "quantization_bit",
    "dist_config.config_file": "deepspeed",
    "peft_config.modules_to_save": "additional_target",
    "train_dataset": "dataset",
}

TABLE = OptionTable(
    "LLaMA-Factory",
    (
        DirectOption("model", "model_name_or_path"),
        DirectOption("seq_len", "cutoff_len"),
        *hf.BATCH_ROWS,
        DirectOption("global_batch", "global_batch_size"),
        *choices("objective", "stage", {"train": Pattern("^(sft|pt)$", "sft"), "dpo": "dpo", "ppo": "ppo"}),
        OptionMapping({"objective": "reward"}, {"stage": "rm"}),
        OptionMapping({"objective": "dpo"}, {"train.training_stage": Pattern("^dpo$")}),
        OptionMapping({"objective": "ppo"}, {"train.training_stage": Pattern("^ppo$")}),
        OptionMapping({"reference": False}, {"pref_loss": Pattern("orpo|simpo", "simpo")}),
        DirectOption("max_response_tokens", "max_new_tokens"),
        DirectOption("update_epochs", "ppo_epochs"),
        *evaluation_rows(held_out="val_size"),
        DirectOption("image_max_pixels", "image_max_pixels"),
        DirectOption("video_max_pixels", "video_max_pixels"),
        OptionMapping({"base_precision": "int8"}, {"quantization_bit": Pattern("^[568]$", 8)}),
        OptionMapping({"base_precision": "bf16"}, {}, {"quantization_bit": None}),
        *trainer.embeddings_rows("additional_target", "embed_tokens,lm_head"),
        OptionMapping({"method": "full"}, {"finetuning_type": "full"}),
        OptionMapping({"method": "qlora"}, {"quantization_bit": Pattern("^[234]$", 4)}, {"finetuning_type": "lora"}),
        OptionMapping({"method": "lora"}, {"finetuning_type": "lora"}, {"quantization_bit": None}),
        DirectOption("lora_rank", "lora_rank"),
        trainer.targets_row("lora_target", {"lora_target": "all"}, ",".join),
        OptionMapping({"packing": True}, {"neat_packing": True}),
        *switch("packing", "packing"),
        OptionMapping({"packing": True}, {"stage": Pattern("^pt$")}),
        OptionMapping({"packing": True}, {"train.training_stage": Pattern("^pre-training$")}),
        OptionMapping({"precision": "pure-bf16"}, {"pure_bf16": True}),
        OptionMapping({"precision": "fp8"}, {"fp8": True}),
        *hf.PRECISION_ROWS,
        *(OptionMapping({"precision": name}, {"train.compute_type": Pattern(f"^{name.replace('-', '_')}$")})
          for name in ("bf16", "fp16", "fp32", "pure-bf16")),
        OptionMapping({"optimizer": "muon"}, {"use_muon": True}),
        OptionMapping({"optimizer": "muon"}, {"optim_config.name": Pattern("muon")}),
        *hf.optimizer_rows("optim"),
        *switch("recompute", "disable_gradient_checkpointing", "none", "full"),
        *switch("recompute", "enable_activation_checkpointing", "full", "none"),
        OptionMapping({"padding": "none"}, {"batching_strategy": Pattern("^padding_free")}),
        DirectOption("cp", "dist_config.cp_size"),
        OptionMapping({"framework": "unsloth"}, {"use_unsloth": True}),
        OptionMapping({"framework": "unsloth"}, {"top.booster": Pattern("unsloth")}),
        *switch("offload_activations", "use_unsloth_gc"),
        OptionMapping({"fused_loss": True}, {_LIGER: True}),
        OptionMapping({"fused_loss": False}, {_LIGER: False}),
        *switch("fused_kernels", _LIGER),
        OptionMapping({"fused_loss": True, "fused_kernels": True}, {"top.booster": Pattern("liger")}),
        *trainer.attention_rows("flash_attn", "disabled", "fa2"),
        *switch("train_vision", "freeze_vision_tower", False, True),
        *hf.STEP_ROWS,
    ),
    {**hf.DEFAULTS, "objective": "train", "method": "lora", "seq_len": 2048, "recompute": "full",
     **trainer.KEEPS_EMBEDDINGS},
    {**_WEB_UI, **_SCHEMA_V1},
    (
        *trainer.deepspeed_presets(
            {
                (0, "none"): _DEEPSPEED_FILE.format(0),
                (2, "none"): _DEEPSPEED_FILE.format(2),
                (2, "optimizer"): _DEEPSPEED_FILE.format("2_offload"),
                (3, "none"): _DEEPSPEED_FILE.format(3),
                (3, "all"): _DEEPSPEED_FILE.format("3_offload"),
            }
        ),
        *hf.FSDP_PRESETS,
    ),
    folders=("llamafactory", "transformers"),
)  # fmt: skip
_OF_THE_TRAINER = ("recompute", "optimizer", "fused_loss", "fused_kernels", "compiled")
ON_MEGATRON = replace(
    TABLE,
    rows=(
        *(row for row in TABLE.rows if not set(row.keys) & set(_OF_THE_TRAINER)),
        *megatron.LAYOUT_ROWS,
        *megatron.KERNEL_ROWS,
    ),
    defaults={
        **{key: value for key, value in TABLE.defaults.items() if key not in _OF_THE_TRAINER},
        **megatron.LAYOUT_DEFAULTS,
        "zero": 0,
        "recompute": "none",
        "optimizer": "adamw",
        "fused_loss": False,
    },
    spellings={**TABLE.spellings, **megatron.SPELLINGS},
    presets=(),
    covered=megatron.COVERED,
    folders=(*TABLE.folders, "megatron"),
)
_OWN_KEYS = ("stage", "finetuning_type", "cutoff_len", "template", "lora_target", "lora_rank", "quantization_bit")


def _read_data(reading: ConfigReading, source: OptionSource) -> None:
    """A data set is a name in dataset_info.json, and max_samples caps each."""
    settings = source.settings
    names, folder = trainer.names_in(settings.get("dataset")), settings.get("dataset_dir", "data")
    reading.cap_examples(whole(settings, "max_samples") * max(1, len(names)), source.option("max_samples"))
    try:
        listing = from_json(reading.text_at(f"{folder}/dataset_info.json") or "{}")
    except InputError as error:
        reading.ignored.append(f"The data was not found, as dataset_info.json can't be read: {error}.")
        return
    for name in names:
        roles = {
            str(value): key.rpartition(".")[2] for key, value in listing.items() if key.startswith(f"{name}.columns.")
        }
        reading.columns |= {column: "context" if role == "query" else role for column, role in roles.items()}
        file, hub_id = listing.get(f"{name}.file_name"), listing.get(f"{name}.hf_hub_url")
        guesses = (f"{folder}/{name}{suffix}" for suffix in (".jsonl", ".json"))
        named = f"{folder}/{file}" if file else hub_id or next(filter(reading.data_file, guesses), name)
        reading.add_data(named, most_rows=whole(settings, "max_samples"))


def _read_other_forms(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    if stage := whole(settings, "train.ds_stage"):
        offload = usual_offload(stage) if is_on(settings.get("train.ds_offload")) else "none"
        values |= {"framework": "deepspeed", "zero": stage, "offload": offload}
    if "top.model_name" in settings:
        values.setdefault("model", settings["top.model_name"])
    if source.written.get("model_name_or_path") == "model":
        values.setdefault("method", "lora" if settings.get("peft_config.name") == "lora" else "full")
        reading.fill_defaults("LLaMA-Factory v1", {"micro_batch": 1, "precision": "bf16"})
        if settings.get("peft_config.name", "lora") != "lora":
            reading.ignore(source, "peft_config.name", "is planned as method = full, which needs no less")
        if settings.get("model_class") == "cls":
            values["objective"] = "reward"
    if "fsdp" in str(settings.get("dist_config.name")):
        values |= {"framework": "hf", "zero": 3, "offload": "none", "sync_each_batch": True}


def _read_stage(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    if settings.get("stage") == "kto":
        trainer.planned_as(reading, source, "stage", "dpo")
        values["reference"] = True
    if values.get("objective", "train") != "train" and values.get("fused_loss"):
        reading.assume("fused_loss", False, "Liger fuses the loss only for the pt and sft stages")
    if values.get("objective") == "ppo":
        reading.default("max_response_tokens", 1024, "LLaMA-Factory's default")
        values["samples_per_prompt"] = 1
        if settings.get("reward_model_type") in ("full", "api"):
            values["reward_model"] = settings.get("reward_model") if settings["reward_model_type"] == "full" else "none"
    else:
        trainer.drop_generation(reading)
    if settings.get("finetuning_type") in ("freeze", "oft"):
        values["method"] = "full" if settings["finetuning_type"] == "freeze" else values.get("method", "lora")
        reading.ignore(source, "finetuning_type", f"is planned as method = {values['method']}, which needs no less")


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    reading.tool = "llamafactory"
    is_on_megatron = is_on(reading.environment.get("USE_MCA")) or any(
        "model_parallel_size" in key for key in config.settings
    )
    source = reading.take(ON_MEGATRON if is_on_megatron else TABLE, config.settings, config.syntax, config.file)
    values = reading.values
    _read_other_forms(reading, source)
    _read_stage(reading, source)
    if is_on_megatron:
        values["framework"] = "megatron"
    else:
        trainer.read_sharding(reading, source)
        reading.default("zero", 0, "the file names no DeepSpeed or FSDP settings")
    if values["framework"] == "unsloth":
        values |= {"fused_loss": True, "fused_kernels": True}
    trainer.finish(reading, source, {"lora_rank": 8, "lora_targets": "all"})
    if values.get("precision") in (None, "fp32") and values.get("method") != "full":
        reading.assume("precision", "pure-bf16", "with neither bf16 nor fp16, adapters work in FP32 on a 16-bit base")
    reading.default("precision", "fp32", "neither bf16 nor fp16 is set")
    if values.get("objective") == "ppo":
        trainer.rollouts(reading, values.get("seq_len", 0))
    _read_data(reading, source)


def _recognises(config: ConfigFile) -> bool:
    is_v1 = config.has("model") and config.has("dist_config", "cutoff_len", "peft_config", "model_class")
    return is_v1 or config.has("top.finetuning_type") or (config.has("model_name_or_path") and config.has(*_OWN_KEYS))


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    if yaml_named_in(words):
        read_yaml_command(reading, words)
    else:
        _read(reading, ConfigFile(own_flags(words), "flags"))


READERS = (
    ConfigReader("LLaMA-Factory", _recognises, _read, rank=2),
    CommandReader(
        "LLaMA-Factory",
        rf"{PATH}(llamafactory-cli|lmf) (train|sft|rm|dpo)\b|llamafactory\.launcher\b"
        rf"|{SCRIPT_WITH}(finetuning_type|cutoff_len)\b",
        _read_command,
        own_words=r"(^|/)(lmf|llamafactory-cli)$",
        starts_own_processes=True,
    ),
)

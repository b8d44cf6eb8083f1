"""LLaMA-Factory (0.9.5: src/llamafactory/hparams), with its web UI's files and its Megatron back end."""

from dataclasses import replace

from llmplan.catalogs.trainers.documents import from_json
from llmplan.catalogs.trainers.reading import Reading, Source, Syntax
from llmplan.catalogs.trainers.tools import trainer
from llmplan.catalogs.trainers.tools.sharding import usual_offload
from llmplan.engine.errors import InputError
from llmplan.engine.exports.options import megatron
from llmplan.engine.exports.options import trainer as hf
from llmplan.engine.exports.options.table import Holds, Like, Means, Settings, Table, choices, is_on, switch, whole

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
}

TABLE = Table(
    "LLaMA-Factory",
    (
        Holds("model", "model_name_or_path"),
        Holds("seq_len", "cutoff_len"),
        *hf.BATCH_ROWS,
        Holds("global_batch", "global_batch_size"),
        *choices("objective", "stage", {"train": Like("^(sft|pt)$", "sft"), "dpo": "dpo", "ppo": "ppo"}),
        Means({"objective": "dpo"}, {"train.training_stage": Like("^dpo$")}),
        Means({"objective": "ppo"}, {"train.training_stage": Like("^ppo$")}),
        Means({"reference": False}, {"pref_loss": Like("orpo|simpo", "simpo")}),
        Holds("max_response_tokens", "max_new_tokens"),
        Means({"method": "full"}, {"finetuning_type": "full"}),
        Means({"method": "qlora"}, {"quantization_bit": Like("^[234]$", 4)}, {"finetuning_type": "lora"}),
        Means({"method": "lora"}, {"finetuning_type": "lora"}, {"quantization_bit": None}),
        Holds("lora_rank", "lora_rank"),
        trainer.targets_row("lora_target", {"lora_target": "all"}, ",".join),
        Means({"packing": True}, {"neat_packing": True}),
        *switch("packing", "packing"),
        Means({"packing": True}, {"stage": Like("^pt$")}),
        Means({"packing": True}, {"train.training_stage": Like("^pre-training$")}),
        Means({"precision": "pure-bf16"}, {"pure_bf16": True}),
        Means({"precision": "fp8"}, {"fp8": True}),
        *hf.PRECISION_ROWS,
        *(Means({"precision": name}, {"train.compute_type": Like(f"^{name.replace('-', '_')}$")})
          for name in ("bf16", "fp16", "fp32", "pure-bf16")),
        Means({"optimizer": "muon"}, {"use_muon": True}),
        *hf.optimizer_rows("optim"),
        *switch("recompute", "disable_gradient_checkpointing", "none", "full"),
        Means({"framework": "unsloth"}, {"use_unsloth": True}),
        Means({"framework": "unsloth"}, {"top.booster": Like("unsloth")}),
        *switch("offload_activations", "use_unsloth_gc"),
        Means({"fused_loss": True}, {_LIGER: True}),
        Means({"fused_loss": False}, {_LIGER: False}),
        *switch("fused_kernels", _LIGER),
        Means({"fused_loss": True, "fused_kernels": True}, {"top.booster": Like("liger")}),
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
    covered="gradient_checkpointing$|train.ds_offload",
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
)
_OWN_KEYS = ("stage", "finetuning_type", "cutoff_len", "template", "lora_target", "lora_rank", "quantization_bit")


def recognises(settings: Settings) -> bool:
    is_v1 = "model" in settings and any(name in settings for name in ("dist_config", "cutoff_len", "peft_config"))
    is_plain = "model_name_or_path" in settings and any(name in settings for name in _OWN_KEYS)
    return is_plain or is_v1 or "top.finetuning_type" in settings


def _read_data(reading: Reading, source: Source) -> None:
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
        file, hub_id = listing.get(f"{name}.file_name"), listing.get(f"{name}.hf_hub_url")
        guesses = (f"{folder}/{name}{suffix}" for suffix in (".jsonl", ".json"))
        named = f"{folder}/{file}" if file else hub_id or next(filter(reading.data_file, guesses), name)
        reading.add_data(named, most_rows=whole(settings, "max_samples"))


def _read_other_forms(reading: Reading, source: Source) -> None:
    settings, values = source.settings, reading.values
    if stage := whole(settings, "train.ds_stage"):
        offload = usual_offload(stage) if is_on(settings.get("train.ds_offload")) else "none"
        values |= {"framework": "deepspeed", "zero": stage, "offload": offload}
    if "top.model_name" in settings:
        values.setdefault("model", settings["top.model_name"])
    if source.written.get("model_name_or_path") == "model":
        values.setdefault("method", "lora" if settings.get("peft_config.name") == "lora" else "full")
        values.setdefault("micro_batch", 1)
    if "fsdp" in str(settings.get("dist_config.name")):
        values |= {"framework": "hf", "zero": 3, "offload": "none", "sync_each_batch": True}


def _read_stage(reading: Reading, source: Source) -> None:
    settings, values = source.settings, reading.values
    if settings.get("stage") in ("rm", "kto"):
        trainer.planned_as(reading, source, "stage", "dpo")
        values["reference"] = settings["stage"] == "kto"
    if values.get("objective", "train") != "train" and values.get("fused_loss"):
        reading.assume("fused_loss", False, "Liger fuses the loss only for the pt and sft stages")
    if values.get("objective") == "ppo":
        reading.default("max_response_tokens", 1024, "LLaMA-Factory's default")
        values |= {"samples_per_prompt": 1, "rollout_gpus": 0}
    else:
        values.pop("max_response_tokens", None)
    if settings.get("finetuning_type") in ("freeze", "oft"):
        values["method"] = "full" if settings["finetuning_type"] == "freeze" else values.get("method", "lora")
        reading.ignore(source, "finetuning_type", f"is planned as method = {values['method']}, which needs no less")
    if whole(settings, "quantization_bit") > 4:
        trainer.planned_unquantised(reading, source, "quantization_bit")


def read(reading: Reading, settings: Settings, syntax: Syntax, file: str = "") -> None:
    reading.tool = "llamafactory"
    is_on_megatron = is_on(reading.environment.get("USE_MCA")) or any("model_parallel_size" in key for key in settings)
    source = reading.take(ON_MEGATRON if is_on_megatron else TABLE, settings, syntax, file)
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

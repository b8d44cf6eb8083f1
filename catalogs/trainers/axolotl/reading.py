"""axolotl (0.21: src/axolotl/utils/schemas)."""

import math
import re

from llmplan.catalogs.trainers.documents import read_yaml_command
from llmplan.catalogs.trainers.options import (
    SET,
    Derived,
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Settings,
    Values,
    choices,
    is_on,
    matches,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import PATH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import USUAL_GPUS, ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows
from llmplan.catalogs.trainers.transformers.sharding_options import hybrid_shard_size

_LIGER = "axolotl.integrations.liger.LigerPlugin"
_CUT_LOSS = Pattern("cutcrossentropy")
_MESH = ("dp_replicate_size", "dp_shard_size", "context_parallel_size")


def _read_rank_batch(settings: Settings) -> Values:
    """batch_size is for one data-parallel rank, and stands in for either of the other two."""
    batch, micro_batch = whole(settings, "batch_size"), whole(settings, "micro_batch_size")
    accumulation = whole(settings, "gradient_accumulation_steps")
    if batch and micro_batch:
        return {"accumulation": max(1, batch // micro_batch)}
    return {"micro_batch": max(1, batch // accumulation)} if batch and accumulation else {}


def _fsdp_preset(zero: int, offload: str) -> OptionMapping:
    options = {"fsdp_config.reshard_after_forward": zero == 3, "fsdp_config.offload_params": offload == "all"}
    wrapping = {"fsdp_version": 2, "fsdp_config.auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    return OptionMapping({"framework": "fsdp", "zero": zero, "offload": offload}, options, wrapping)


TABLE = OptionTable(
    "axolotl",
    (
        DirectOption("model", "base_model"),
        DirectOption("seq_len", "sequence_len"),
        DirectOption("micro_batch", "micro_batch_size"),
        DirectOption("accumulation", "gradient_accumulation_steps"),
        Derived(("micro_batch", "accumulation"), ("batch_size",), _read_rank_batch),
        DirectOption("steps", "max_steps"),
        DirectOption("epochs", "num_epochs"),
        DirectOption("checkpoints_kept", "save_total_limit"),
        DirectOption("learning_rate", "learning_rate"),
        OptionMapping({"objective": "dpo", "reference": False}, {"rl": Pattern("orpo|simpo")}),
        *choices("objective", "rl", {"dpo": Pattern("^(dpo|ipo)$", "dpo"), "grpo": Pattern("^(grpo|gdpo)$", "grpo")}),
        DirectOption("samples_per_prompt", "trl.num_generations"),
        DirectOption("max_response_tokens", "trl.max_completion_length"),
        OptionMapping({"objective": "reward"}, {"reward_model": True}),
        *switch("rollout_engine", "trl.use_vllm", "vllm", "transformers"),
        *switch("rollout_sleeps", "trl.vllm_enable_sleep_mode"),
        DirectOption("update_epochs", "trl.num_iterations"),
        DirectOption("rollout_memory", "vllm.gpu_memory_utilization"),
        DirectOption("rollout_tp", "vllm.tensor_parallel_size"),
        *evaluation_rows("eval_batch_size", "val_set_size"),
        *switch("base_precision", "load_in_8bit", "int8", "bf16"),
        *trainer.embeddings_rows("lora_modules_to_save"),
        OptionMapping({"method": "qlora"}, {"adapter": "qlora"}, {"load_in_4bit": True, "load_in_8bit": None}),
        OptionMapping({"method": "qlora"}, {"adapter": Pattern("^lora$"), "load_in_4bit": True}),
        OptionMapping({"method": "lora"}, {"adapter": "lora"}, {"load_in_4bit": None}),
        OptionMapping({"method": "full"}, {}, {"adapter": None, "load_in_4bit": None, "load_in_8bit": None}),
        DirectOption("lora_rank", "lora_r"),
        OptionMapping({"lora_targets": "all"}, {"lora_target_linear": True}),
        trainer.targets_row("lora_target_modules", {"lora_target_linear": True}),
        OptionMapping({"lora_experts": True}, {"lora_target_parameters": Pattern("experts")}),
        *switch("packing", "sample_packing"),
        OptionMapping(
            {"padding": "none"}, {"batch_flattening": Pattern("^true$", True)}, {"pad_to_sequence_len": False}
        ),
        *switch("padding", "pad_to_sequence_len", "max", "longest"),
        OptionMapping({"precision": "fp8"}, {"fp8": True}),
        OptionMapping({"precision": "fp32"}, {"float32": True}),
        OptionMapping({"precision": "bf16"}, {"bf16": Pattern("^true$", True)}),
        OptionMapping({"precision": "fp16"}, {"fp16": True}, {"bf16": False}),
        OptionMapping({"precision": "fp32"}, {"bf16": False}),
        OptionMapping({"optimizer": "muon"}, {"optimizer": "muon"}),
        *hf.optimizer_rows("optimizer"),
        *hf.RECOMPUTE_ROWS,
        OptionMapping({"offload_activations": True}, {"activation_offloading": True}, {"gradient_checkpointing": True}),
        OptionMapping({"offload_activations": True}, {"gradient_checkpointing": Pattern("offload|unsloth")}),
        OptionMapping({"fused_loss": True}, {"plugins": _CUT_LOSS}),
        OptionMapping({"fused_loss": True}, {"liger_fused_linear_cross_entropy": True}, {"plugins": [_LIGER]}),
        OptionMapping({"fused_loss": True}, {"chunked_cross_entropy": SET}),
        OptionMapping(
            {"fused_kernels": True},
            {"liger_rms_norm": True},
            {"liger_rope": True, "liger_glu_activation": True, "plugins": [_LIGER]},
        ),
        OptionMapping({"flash_attention": False}, {"eager_attention": SET}),
        *trainer.attention_rows("attn_implementation"),
        OptionMapping({"attention_kernel": "flash2"}, {"flash_attention": Pattern("^true$")}),
        DirectOption("tp", "tensor_parallel_size"),
        DirectOption("cp", "context_parallel_size"),
        DirectOption("ep", "expert_parallel_size"),
        Derived(("shard_size",), _MESH, lambda settings: hybrid_shard_size(settings, *_MESH)),
        *hf.STEP_ROWS,
    ),
    {**hf.DEFAULTS, "objective": "train", "seq_len": 512, "micro_batch": 1, "epochs": 1, **trainer.KEEPS_EMBEDDINGS},
    {**hf.SPELLINGS, "sequence_parallel_degree": "context_parallel_size"},
    (
        *trainer.deepspeed_presets(
            {
                (1, "none"): "deepspeed_configs/zero1.json",
                (2, "optimizer"): "deepspeed_configs/zero2.json",
                (3, "none"): "deepspeed_configs/zero3_bf16.json",
                (3, "all"): "deepspeed_configs/zero3_bf16_cpuoffload_all.json",
            }
        ),
        _fsdp_preset(3, "all"),
        _fsdp_preset(3, "none"),
        _fsdp_preset(2, "none"),
    ),
    folders=("axolotl", "transformers"),
)


def _read_data(reading: ConfigReading, settings: Settings) -> None:
    for name, value in settings.items():
        if column := re.fullmatch(r"(datasets|pretraining_dataset)\.\d+\.(type\.)?(field(_\w+)?|text_column)", name):
            reading.columns[str(value)] = (column[4] or "_text")[1:]
        if re.fullmatch(r"(datasets|pretraining_dataset)(\.\d+\.(path|data_files))?", name):
            entry = name.rpartition(".")[0]
            if name.endswith(".path") and f"{entry}.data_files" in settings:  # only those files are read
                continue
            for each in value if isinstance(value, list) else [value]:
                reading.add_data(each, split=settings.get(f"{entry}.split", ""))


def _read_mesh(reading: ConfigReading, source: OptionSource) -> None:
    """With dp_shard_size, the degrees multiply out to the GPUs."""
    degrees = (*_MESH, "tensor_parallel_size", "expert_parallel_size")
    gpus = math.prod(whole(source.settings, name, 1) for name in degrees)
    if whole(source.settings, "dp_shard_size") or gpus > USUAL_GPUS:
        reading.default("gpus", gpus, "the product of the parallel sizes")


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    reading.tool = "axolotl"
    source = reading.take(TABLE, config.settings, config.syntax, config.file)
    settings, values = source.settings, reading.values
    if {"batch_size", "micro_batch_size"} <= settings.keys() and "gradient_accumulation_steps" not in config.text:
        reading.assume("accumulation", 1, "axolotl's loader fills that in before it looks at `batch_size`")
    if is_on(settings.get("rl")) and "objective" not in values:
        trainer.planned_as(reading, source, "rl", "dpo" if settings["rl"] == "kto" else "grpo")
    if matches(settings.get("plugins"), Pattern("^(?!.*(liger|cutcrossentropy|lm_eval|swanlab))")):
        reading.ignore(source, "plugins", "has a plugin that is not taken into account")
    trainer.read_sharding(reading, source, is_fsdp_config_enough=True)
    reading.default("zero", 0, "the file names no DeepSpeed or FSDP settings")
    trainer.finish(reading, source, {"lora_targets": "q v"})
    trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, axolotl trains the bf16 weights that it loads")
    if values["objective"] == "grpo":
        reading.fill_defaults("TRL", {"samples_per_prompt": 8, "max_response_tokens": 512})
        values["reference"] = is_on(settings.get("trl.beta"))
        trainer.read_vllm_mode(reading, source, "trl.vllm_mode")
        if settings.get("trl.vllm_mode") != "colocate":  # only then does axolotl pass these on
            values.pop("rollout_memory", None)
            values.pop("rollout_tp", None)
        trainer.read_rounds(reading, source, "trl.")
        trainer.rollouts(reading, values.get("seq_len", 0))
    else:
        trainer.drop_generation(reading)
    if values.get("method") == "qlora" and values.get("zero") and not matches(settings.get("plugins"), _CUT_LOSS):
        reading.ignored.append("Under FSDP, axolotl keeps QLoRA's embeddings in FP32. They are planned in 16 bits.")
    _read_mesh(reading, source)
    _read_data(reading, settings)


READERS = (
    ConfigReader("axolotl", lambda config: config.has("base_model"), _read, rank=1),
    CommandReader(
        "axolotl",
        rf"{PATH}axolotl train\b|axolotl\.cli\.train",
        read_yaml_command,
        own_words=r"^axolotl\.|(^|/)axolotl$",
        starts_own_processes=True,
    ),
)

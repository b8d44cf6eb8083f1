"""ms-swift (4.6: swift/arguments and swift/megatron/arguments): its `swift` and `megatron` commands."""

import math
import re

from llmplan.catalogs.readers.settings import from_flags, from_yaml
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.megatron import options as megatron
from llmplan.catalogs.trainers.models import known_model
from llmplan.catalogs.trainers.options import (
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    choices,
    is_on,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import PATH, CommandReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows

_USUAL_BATCH = 16
_CAPS = (
    ("image_max_pixels", "MAX_PIXELS", "IMAGE_MAX_TOKEN_NUM"),
    ("video_max_pixels", "VIDEO_MAX_PIXELS", "VIDEO_MAX_TOKEN_NUM"),
)
_LORA_DEFAULTS = {"lora_rank": 8, "lora_targets": "all"}
_SHARED_ROWS: tuple[Row, ...] = (
    DirectOption("model", "model"),
    DirectOption("teacher", "teacher_model"),
    DirectOption("seq_len", "max_length"),
    OptionMapping({"objective": "dpo", "reference": False}, {"rlhf_type": Pattern("orpo|simpo|cpo")}),
    *choices("objective", "rlhf_type", {"dpo": "dpo", "grpo": "grpo", "ppo": "ppo", "distill": "gkd", "reward": "rm"}),
    *choices("objective", "task_type", {"classify": Pattern("^(seq_cls|reranker)$", "seq_cls"), "embed": "embedding"}),
    DirectOption("samples_per_prompt", "num_generations"),
    DirectOption("max_response_tokens", "max_completion_length"),
    DirectOption("rollout_tp", "vllm_tensor_parallel_size"),
    DirectOption("rollout_memory", "vllm_gpu_memory_utilization"),
    *switch("rollout_engine", "use_vllm", "vllm", "transformers"),
    OptionMapping({"rollout_sleeps": True}, {"sleep_level": Pattern("^[12]$", 1)}),
    OptionMapping({"rollout_sleeps": False}, {"sleep_level": 0}),
    OptionMapping({"rollout_offload": "all"}, {"offload_model": True}, {"offload_optimizer": True}),
    OptionMapping({"rollout_offload": "optimizer"}, {"offload_optimizer": True}),
    DirectOption("update_epochs", "num_iterations"),
    DirectOption("update_epochs", "num_ppo_epochs"),
    DirectOption("reward_model", "reward_model"),
    DirectOption("image_max_pixels", "max_pixels"),
    *trainer.embeddings_rows("modules_to_save"),
    OptionMapping({"base_precision": "int8"}, {"quant_bits": 8}),
    *switch("asynchronous", "async_generate"),
    OptionMapping({"method": "full"}, {"tuner_type": "full"}),
    OptionMapping(
        {"method": "qlora"}, {"quant_bits": Pattern("^[234]$", 4)}, {"tuner_type": "lora", "quant_method": "bnb"}
    ),
    OptionMapping({"method": "lora"}, {"tuner_type": "lora"}, {"quant_bits": None}),
    DirectOption("lora_rank", "lora_rank"),
    trainer.targets_row("target_modules", {"target_modules": "all-linear"}),
    *switch("packing", "packing"),
    *switch("train_vision", "freeze_vit", False, True),
)
_SPELLINGS = {"train_type": "tuner_type", "sft_type": "tuner_type", "model_id_or_path": "model"}

TABLE = OptionTable(
    "ms-swift",
    (
        *_SHARED_ROWS,
        *hf.BATCH_ROWS,
        *evaluation_rows(held_out="split_dataset_ratio"),
        OptionMapping({"precision": "fp16"}, {"torch_dtype": "float16"}),
        OptionMapping({"precision": "bf16"}, {"torch_dtype": "bfloat16"}),
        *hf.PRECISION_ROWS[:2],
        OptionMapping({"precision": "fp32"}, {"torch_dtype": "float32"}),
        OptionMapping({"optimizer": "muon"}, {"optimizer": "muon"}),
        *hf.optimizer_rows("optim"),
        *hf.RECOMPUTE_ROWS,
        *hf.LIGER_ROWS,
        OptionMapping({"framework": "unsloth"}, {"tuner_backend": "unsloth"}),
        *trainer.attention_rows("attn_impl"),
        DirectOption("cp", "sequence_parallel_size"),
        *hf.STEP_ROWS,
    ),
    {**hf.DEFAULTS, "method": "lora", "micro_batch": 1, "recompute": "full", **trainer.KEEPS_EMBEDDINGS},
    {**hf.SPELLINGS, **_SPELLINGS},
    (
        *trainer.deepspeed_presets(
            {(zero, "none"): f"zero{zero}" for zero in range(4)}
            | {(2, "optimizer"): "zero2_offload", (3, "all"): "zero3_offload"}
        ),
        OptionMapping({"framework": "fsdp", "zero": 3, "offload": "none"}, {"fsdp": "fsdp2"}),
    ),
    covered="vllm_|quant_method",
)
ON_MEGATRON = OptionTable(
    "ms-swift's Megatron",
    (
        *_SHARED_ROWS,
        *megatron.BATCH_ROWS,
        DirectOption("epochs", "num_train_epochs"),
        DirectOption("checkpoints_kept", "save_total_limit"),
        *megatron.LAYOUT_ROWS,
        *megatron.KERNEL_ROWS,
    ),
    {
        **megatron.LAYOUT_DEFAULTS,
        "method": "full",
        "micro_batch": 1,
        "global_batch": _USUAL_BATCH,
        "packing": False,
        "zero": 1,
        "recompute": "selective",
        "optimizer": "adamw",
        "fused_loss": True,
    },
    {**_SPELLINGS, **megatron.SPELLINGS, "max_epochs": "num_train_epochs", "load": "model", "mcore_model": "model"},
    covered=f"{megatron.COVERED}|{TABLE.covered}",
)


def _take(reading: ConfigReading, table: OptionTable, words: list[str]) -> OptionSource:
    reading.tool = "ms-swift"
    flags, left_over = from_flags(words)
    named = flags.pop("config", None) or next((word for word in left_over if word.endswith((".yaml", ".yml"))), None)
    text = reading.text_at(named) if named else None
    if named and text is None:
        reading.ignored.append(f"{named} can't be opened from here.")
    with naming_file(str(named)):
        settings = from_yaml(text) if text else {}
    source = reading.take(table, settings | flags, "flags")
    values, subcommand = reading.values, " ".join(words[:2])
    if "rlhf" not in subcommand:
        if values.get("objective") not in ("classify", "embed"):
            values["objective"] = "train"
    elif "objective" not in values and "rlhf_type" in source.settings:
        trainer.planned_as(reading, source, "rlhf_type", "dpo")
        values["reference"] = True
    reading.default("objective", "dpo", "the default of `--rlhf_type`")
    return source


def _read_data(reading: ConfigReading, source: OptionSource) -> None:
    """`name#500` takes 500 examples."""
    sets = [name.partition("#") for name in trainer.names_in(source.settings.get("dataset"))]
    for name, _, count in sets:
        reading.add_data(re.sub("^(hf|ms)::", "", name), most_rows=int(count[:12]) if count.isdecimal() else 0)
    if sets and all(count.isdecimal() for _, _, count in sets):
        reading.cap_examples(sum(int(count[:12]) for _, _, count in sets), source.option("dataset"))


def _read_pixels(reading: ConfigReading) -> None:
    """Its caps on images and video are variables of the environment, in pixels or in tokens."""
    model = known_model(reading.catalog, reading.values.get("model"))
    rule = model and reading.catalog.image_rule(model.family)
    for key, in_pixels, in_tokens in _CAPS:
        from_tokens = whole(reading.environment, in_tokens) * rule.token_side**2 if rule else 0
        if pixels := from_tokens or whole(reading.environment, in_pixels):
            reading.values[key] = pixels


def _finish(reading: ConfigReading, source: OptionSource) -> None:
    values, settings = reading.values, source.settings
    if not reading.has("seq_len") and (model := known_model(reading.catalog, values.get("model"))):
        limit = f"{model.shape.max_seq_len:,}" if model.shape.max_seq_len else "length"
        reading.assumed.append(f"`--max_length` is not set, so a row may reach the model's own {limit}; set seq_len.")
    if values["objective"] in ("grpo", "ppo"):
        samples = 8 if values["objective"] == "grpo" else 1
        reading.fill_defaults("ms-swift", {"samples_per_prompt": samples, "max_response_tokens": 512})
        values["reference"] = is_on(settings.get("beta", 0.04))
        trainer.read_generation_batch(reading, source)
        trainer.read_vllm_mode(reading, source)
        trainer.read_iterations(reading, source)
        if values["framework"] == "megatron":  # it removes the padding, whether it packs or not
            values.pop("packing", None)
        trainer.rollouts(reading, values.get("seq_len", 0))
    else:
        trainer.drop_generation(reading)
    _read_pixels(reading)
    _read_data(reading, source)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    source = _take(reading, TABLE, words)
    values = reading.values
    trainer.read_sharding(reading, source)
    reading.default("zero", 0, "the command names no DeepSpeed or FSDP settings")
    if values["objective"] != "grpo" and not reading.has("accumulation"):
        dp = max(1, values.get("gpus", _USUAL_BATCH) // (values.get("pp", 1) * values.get("cp", 1)))
        accumulation = math.ceil(_USUAL_BATCH / (values.get("micro_batch", 1) * dp))
        reading.assume("accumulation", accumulation, f"ms-swift brings the global batch up to {_USUAL_BATCH}")
    trainer.finish(reading, source, _LORA_DEFAULTS)
    trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, ms-swift trains the bf16 weights that it loads")
    _finish(reading, source)


def _read_megatron_command(reading: ConfigReading, words: list[str]) -> None:
    source = _take(reading, ON_MEGATRON, words)
    values = reading.values
    values["framework"] = "megatron"
    if str(values.get("model")).endswith("-mcore"):
        reading.assume("model", values["model"].removesuffix("-mcore"), "the folder is its converted checkpoint")
    trainer.finish(reading, source, _LORA_DEFAULTS)
    _finish(reading, source)


READERS = (
    CommandReader(
        "ms-swift",
        rf"{PATH}(swift (sft|pt|rlhf)\b|swift[./]cli[./](sft|pt|rlhf))",
        _read_command,
        rank=-1,
        own_words=r"^swift\.|(^|/)swift$",
        gpus_per_node=1,
        splits_model_over_visible_gpus=True,
    ),
    CommandReader(
        "ms-swift",
        rf"{PATH}megatron (sft|pt|rlhf)\b",
        _read_megatron_command,
        own_words="(^|/)megatron$",
        gpus_per_node=1,
    ),
)

"""ms-swift (4.6: swift/arguments and swift/megatron/arguments): its `swift` and `megatron` commands."""

import math
import re

from llmplan.catalogs.readers.settings import from_flags, from_json, from_yaml
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.megatron import options as megatron
from llmplan.catalogs.trainers.megatron.recomputing import read_partial_recompute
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
from llmplan.catalogs.trainers.readers import PATH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows

_USUAL_BATCH = 16
_CONFIGS = (".yaml", ".yml", ".json")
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
        OptionMapping({"precision": "fp32"}, {"torch_dtype": "float32", "fp16": False, "bf16": False}),
        *hf.PRECISION_ROWS[:2],
        OptionMapping({"precision": "bf16"}, {"torch_dtype": "bfloat16"}),
        OptionMapping({"precision": "fp16"}, {"torch_dtype": Pattern("^float(16|32)", "float16")}),
        OptionMapping({"base_precision": "fp32"}, {"torch_dtype": "float32"}),
        *trainer.PADDING_ROWS,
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
    folders=("swift", "trl", "transformers"),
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
    covered=f"{megatron.COVERED}|padding_free",
    folders=(*TABLE.folders, "megatron"),
)


def _command_config(reading: ConfigReading, words: list[str]) -> ConfigFile:
    """Flags override the YAML or JSON that it names."""
    flags, left_over = from_flags(words)
    named = flags.pop("config", None) or next((word for word in left_over if word.endswith(_CONFIGS)), None)
    text = reading.needed_text_at(named) if named else None
    with naming_file(str(named)):
        settings = (from_json if str(named).endswith(".json") else from_yaml)(text) if text else {}
    return ConfigFile(settings | flags, "flags", program=" ".join(words[:2]))


def _take(reading: ConfigReading, table: OptionTable, config: ConfigFile) -> OptionSource:
    reading.tool = "ms-swift"
    own_variables = {name[len("ENV.") :]: str(value) for name, value in config.settings.items() if name[:4] == "ENV."}
    reading.environment = {**own_variables, **reading.environment}
    if processes := whole(own_variables, "NPROC_PER_NODE"):
        reading.values["gpus"] = processes * whole(reading.environment, "NNODES", 1)
    source = reading.take(table, config.settings, config.syntax)
    values, subcommand = reading.values, config.program or ("rlhf" if config.has("rlhf_type") else "sft")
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
    for name, role in source.settings.items():
        if name.startswith("columns."):
            reading.columns[name.partition(".")[2]] = "prompt" if role == "query" else str(role)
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
        reading.never_cuts = True
    distils_own_text = values["objective"] == "distill" and trainer.read_own_text(reading, source, usual_share=0.5)
    if values["objective"] in ("grpo", "ppo") or distils_own_text:
        samples = 8 if values["objective"] == "grpo" else 1
        reading.fill_defaults("ms-swift", {"samples_per_prompt": samples, "max_response_tokens": 512})
        if distils_own_text:
            trainer.student_writes(reading)
        else:
            values["reference"] = is_on(settings.get("beta", 0.04))
        trainer.read_vllm_mode(reading, source)
        trainer.read_rounds(reading, source)
        if values["framework"] == "megatron":  # it removes the padding, whether it packs or not
            values.pop("packing", None)
        trainer.rollouts(reading, values.get("seq_len", 0))
    else:
        trainer.drop_generation(reading)
    _read_pixels(reading)
    _read_data(reading, source)


def _with_fsdp_file(reading: ConfigReading, config: ConfigFile) -> ConfigFile:
    """`fsdp` may name a JSON file, which holds the Trainer's own two options."""
    named = str(config.settings.get("fsdp"))
    if not named.endswith(".json") or (text := reading.text_at(named)) is None:
        return config
    with naming_file(named):
        options = {name: value for name, value in from_json(text).items() if name.startswith("fsdp")}
    return config._replace(settings={**config.settings, **options})


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    source = _take(reading, TABLE, _with_fsdp_file(reading, config))
    values = reading.values
    trainer.read_sharding(reading, source)
    reading.default("zero", 0, "the command names no DeepSpeed or FSDP settings")
    if values["objective"] != "grpo" and not reading.has("accumulation"):
        accumulation = math.ceil(
            _USUAL_BATCH / (values.get("micro_batch", 1) * reading.gpu_count() / values.get("pp", 1))
        )
        reading.assume("accumulation", accumulation, f"ms-swift brings the global batch up to {_USUAL_BATCH}")
    trainer.finish(reading, source, _LORA_DEFAULTS, packs_for=("train", "distill"))
    if source.settings.get("torch_dtype") != "float32":
        trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, ms-swift trains the bf16 weights that it loads")
    if values["objective"] == "train" and not values.get("fused_loss") and not values.get("packing"):
        reading.assumed.append("Logits are planned for all tokens. ms-swift may leave out the prompts', and need less.")
    _finish(reading, source)


def _read_on_megatron(reading: ConfigReading, config: ConfigFile) -> None:
    source = _take(reading, ON_MEGATRON, config)
    values = reading.values
    values["framework"] = "megatron"
    if str(values.get("model")).endswith("-mcore"):
        reading.assume("model", values["model"].removesuffix("-mcore"), "the folder is its converted checkpoint")
    read_partial_recompute(reading, source)
    trainer.finish(reading, source, _LORA_DEFAULTS)
    _finish(reading, source)


def _recognises(config: ConfigFile) -> bool:
    has_model = any(isinstance(config.settings.get(name), str) for name in ("model", "mcore_model"))
    return has_model and config.has("dataset", "tuner_type", "train_type", "rlhf_type", "cached_dataset")


def _read_file(reading: ConfigReading, config: ConfigFile) -> None:
    is_on_megatron = config.has("micro_batch_size", "global_batch_size", "train_iters", "tensor_model_parallel_size")
    (_read_on_megatron if is_on_megatron else _read)(reading, config._replace(program=""))


READERS = (
    ConfigReader("ms-swift", _recognises, _read_file, rank=2),
    CommandReader(
        "ms-swift",
        rf"{PATH}(swift (sft|pt|rlhf)\b|swift[./]cli[./](sft|pt|rlhf))",
        lambda reading, words: _read(reading, _command_config(reading, words)),
        rank=-1,
        own_words=r"^swift\.|(^|/)swift$",
        gpus_per_node=1,
        splits_model_over_visible_gpus=True,
    ),
    CommandReader(
        "ms-swift",
        rf"{PATH}megatron (sft|pt|rlhf)\b",
        lambda reading, words: _read_on_megatron(reading, _command_config(reading, words)),
        own_words="(^|/)megatron$",
        gpus_per_node=1,
    ),
)

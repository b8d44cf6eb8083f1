"""TRL (1.21: trl/trainer/*_config.py), the recipes built on it, and other scripts that take the Trainer's arguments."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from llmplan.catalogs.readers.settings import from_flags, from_yaml
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.documents import read_yaml_command
from llmplan.catalogs.trainers.options import (
    DirectOption,
    OptionMapping,
    OptionTable,
    Pattern,
    Settings,
    is_on,
    matches,
    switch,
    whole,
)
from llmplan.catalogs.trainers.readers import PATH, SCRIPT_WITH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.transformers.evaluation import evaluation_rows

_OBJECTIVES = {
    "sft": "train",
    "dpo": "dpo",
    "grpo": "grpo",
    "ppo": "ppo",
    "reward": "reward",
    "gkd": "distill",
    "distillation": "distill",
}
_NEAREST = {"kto": "dpo", "orpo": "dpo", "cpo": "dpo", "rloo": "grpo", "gspo": "grpo"}
_DATA_OPTION = re.compile(
    r"(train_)?dataset(_name|_path|_id_or_path)?|(train_)?data_(path|files)(\.train)?|train_file"
    r"|(dataset_mixture\.)?datasets\.\d+\.(path|id|data_files(\.train)?)"
)
_WITHOUT_REFERENCE = ("orpo", "cpo")

TABLE = OptionTable(
    "TRL",
    (
        DirectOption("model", "model_name_or_path"),
        DirectOption("teacher", "teacher_model_name_or_path"),
        DirectOption("seq_len", "max_length"),
        *hf.BATCH_ROWS,
        DirectOption("samples_per_prompt", "num_generations"),
        DirectOption("max_response_tokens", "max_completion_length"),
        DirectOption("rollout_tp", "vllm_tensor_parallel_size"),
        DirectOption("rollout_memory", "vllm_gpu_memory_utilization"),
        *switch("rollout_engine", "use_vllm", "vllm", "transformers"),
        *switch("rollout_sleeps", "vllm_enable_sleep_mode"),
        DirectOption("update_epochs", "num_iterations"),
        DirectOption("update_epochs", "num_ppo_epochs"),
        DirectOption("reward_model", "reward_model_name_or_path"),
        *evaluation_rows(),
        OptionMapping({"base_precision": "int8"}, {"load_in_8bit": True}),
        OptionMapping({"base_precision": "bf16"}, {"dtype": Pattern("float16|auto", "bfloat16")}),
        OptionMapping({"base_precision": "fp32"}, {"dtype": "float32"}),
        *trainer.embeddings_rows("lora_modules_to_save"),
        OptionMapping({"method": "qlora"}, {"use_peft": True, "load_in_4bit": True}),
        OptionMapping({"method": "lora"}, {"use_peft": True}),
        OptionMapping({"method": "full"}, {"use_peft": False}, {"load_in_4bit": None}),
        DirectOption("lora_rank", "lora_r"),
        trainer.targets_row("lora_target_modules", {"lora_target_modules": "all-linear"}),
        OptionMapping({"lora_experts": True}, {"lora_target_parameters": Pattern("experts")}),
        *switch("packing", "packing"),
        OptionMapping({"precision": "pure-bf16"}, {}, {"dtype": "bfloat16"}),
        *hf.PRECISION_ROWS,
        *hf.optimizer_rows("optim"),
        *switch("offload_activations", "activation_offloading")[:1],
        *hf.PARTIAL_RECOMPUTE_ROWS,
        *hf.RECOMPUTE_ROWS,
        OptionMapping({"fused_loss": True}, {"loss_type": Pattern("chunked")}),
        *hf.LIGER_ROWS[:-1],
        *trainer.attention_rows("attn_implementation"),
        *hf.STEP_ROWS,
    ),
    {**hf.DEFAULTS, "recompute": "full", "offload_activations": False, **trainer.KEEPS_EMBEDDINGS},
    {
        **hf.SPELLINGS,
        **dict.fromkeys(("max_seq_length", "model_max_length", "block_size"), "max_length"),
        "torch_dtype": "dtype",
        "use_liger": "use_liger_kernel",
        "reward_model_path": "reward_model_name_or_path",
        "response_length": "max_completion_length",
    },
    (
        *(
            OptionMapping(
                {"framework": "deepspeed", "zero": zero, "offload": "none"}, {"accelerate_config": f"zero{zero}"}
            )
            for zero in (1, 2, 3)
        ),
        *hf.FSDP_PRESETS,
    ),
    covered="load_in_4bit|vllm_",
)
# A script that is not TRL's has only the Trainer's own defaults.
OTHER_SCRIPT = replace(TABLE, label=hf.TRAINER.label, defaults=hf.DEFAULTS, presets=hf.FSDP_PRESETS)


def _trainer_named(program: str) -> str:
    words = re.findall("[a-z]+", program.lower())
    return next((word for word in reversed(words) if word in _OBJECTIVES or word in _NEAREST), "")


def _read_objective(reading: ConfigReading, source: OptionSource, named: str) -> None:
    settings, values = source.settings, reading.values
    hints = {"grpo": ("num_generations", "reward_funcs"), "distill": ("teacher_model_name_or_path",), "dpo": ("beta",)}
    hinted = next(((objective, name) for objective, names in hints.items() for name in names if name in settings), None)
    if named in _OBJECTIVES:
        values["objective"] = _OBJECTIVES[named]
    elif named:
        reading.assume("objective", _NEAREST[named], f"it does the most similar work to {named}")
        values["reference"] = named not in _WITHOUT_REFERENCE
    elif hinted:
        reading.assume("objective", hinted[0], f"no key names it, but the file has `{source.option(hinted[1])}`")
    else:
        reading.assume("objective", "train", "no key suggests another")


def _read_generation(reading: ConfigReading, source: OptionSource) -> None:
    settings, values = source.settings, reading.values
    samples = 8 if values["objective"] == "grpo" else 1
    reading.fill_defaults("TRL", {"samples_per_prompt": samples, "max_response_tokens": 512})
    values["reference"] = is_on(settings.get("beta")) or values["objective"] == "ppo"
    trainer.read_generation_batch(reading, source)
    trainer.read_vllm_mode(reading, source)
    trainer.read_iterations(reading, source)
    trainer.rollouts(reading, whole(settings, "max_prompt_length"))


def _read_data(reading: ConfigReading, settings: Settings) -> None:
    for name, value in settings.items():
        entry = name.rpartition(".")[0]
        split = settings.get(f"{entry}.split") or settings.get("dataset_train_split", "")
        if name.startswith("dataset_mixer."):  # its values are shares of each set
            share = f"[:{round(100 * value)}%]" if isinstance(value, int | float) and value < 1 else ""
            reading.add_data(name.partition(".")[2], split=share)
        elif _DATA_OPTION.fullmatch(name):
            for each in value if isinstance(value, list) else [value]:
                reading.add_data(each, split=split)


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    settings, syntax, _, file, program = config
    named = _trainer_named(program)
    is_trl = not program or bool(named) or ("dataset_name" in settings and "block_size" not in settings)
    reading.tool = reading.tool or ("trl" if is_trl else "trainer")
    source = reading.take(TABLE if is_trl else OTHER_SCRIPT, settings, syntax, file)
    settings, values = source.settings, reading.values
    _read_objective(reading, source, named)
    if "accelerate_config" in settings:
        reading.launcher = {"accelerate_config": settings["accelerate_config"], **reading.launcher}
    trainer.read_sharding(reading, source)
    if reading.is_launch_known:
        reading.default("zero", 0, "the script names no DeepSpeed or FSDP settings")
    elif not reading.has("zero"):
        reading.assumed.append("The launcher decides the sharding, so zero is searched.")
    if is_trl and values["objective"] != "ppo" and named != "gkd":
        reading.default("fused_loss", True, "TRL 1.21 computes the loss in chunks; an earlier one may need more memory")
    if is_trl and values["objective"] not in ("grpo", "ppo"):
        reading.default("seq_len", 1024, "TRL's default")
    trainer.finish(reading, source, {"lora_rank": 16, "lora_targets": "q v"})
    if matches(settings.get("dtype"), Pattern("bfloat16|auto")):
        trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, the Trainer trains the bf16 weights as loaded")
    elif is_trl and values.get("method") == "lora" and values["framework"] != "deepspeed":
        reading.default("base_precision", "fp32", "TRL's default, as `dtype` is not set")
    if values["objective"] in ("grpo", "ppo"):
        _read_generation(reading, source)
    else:
        trainer.drop_generation(reading)
    _read_data(reading, settings)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    """Flags override the YAML that --config names."""
    flags = from_flags(words)[0]
    program = " ".join(words[:2]) if words[0].endswith("trl") else PurePosixPath(words[0]).name
    if "config" not in flags:
        _read(reading, ConfigFile(flags, "flags", program=program))
        return
    text = reading.needed_text_at(flags["config"])
    with naming_file(flags["config"]):
        settings = from_yaml(text)
    _read(reading, ConfigFile(settings | flags, "yaml", text, PurePosixPath(str(flags["config"])).name, program))


_ANY_TRAINERS = ("model_name_or_path", "per_device_train_batch_size")
READERS = (
    ConfigReader("TRL", lambda config: config.has(*_ANY_TRAINERS), _read, rank=3),
    CommandReader(
        "TRL", rf"{PATH}trl (sft|dpo|grpo|kto|rloo|reward|distillation)\b", _read_command, own_words="(^|/)trl$"
    ),
    CommandReader("TRL", rf"{SCRIPT_WITH}({'|'.join(_ANY_TRAINERS)})\b", _read_command, rank=3),
    # Whichever tool's keys the file has.
    CommandReader("TRL", r"\S+\.py (.* )?\S+\.ya?ml\b", read_yaml_command, rank=4, starts_own_processes=True),
)

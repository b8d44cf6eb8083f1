"""TRL (1.20: trl/trainer/*_config.py), the recipes built on it, and other scripts that take the Trainer's arguments."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.documents import from_flags, from_yaml
from llmplan.catalogs.trainers.reading import Reading, Source, Syntax
from llmplan.catalogs.trainers.tools import trainer
from llmplan.engine.exports.options import trainer as hf
from llmplan.engine.exports.options.table import Holds, Like, Means, Settings, Table, is_on, matches, switch, whole

_OBJECTIVES = {
    "sft": "train",
    "dpo": "dpo",
    "grpo": "grpo",
    "ppo": "ppo",
    "gkd": "distill",
    "distillation": "distill",
}
_NEAREST = {"kto": "dpo", "orpo": "dpo", "cpo": "dpo", "reward": "dpo", "rloo": "grpo", "gspo": "grpo"}
_DATA_OPTION = re.compile(
    r"(train_)?dataset(_name|_path|_id_or_path)?|(train_)?data_(path|files)(\.train)?|train_file"
    r"|(dataset_mixture\.)?datasets\.\d+\.(path|id|data_files(\.train)?)"
)
_WITHOUT_REFERENCE = ("orpo", "cpo", "reward")

TABLE = Table(
    "TRL",
    (
        Holds("model", "model_name_or_path"),
        Holds("teacher", "teacher_model_name_or_path"),
        Holds("seq_len", "max_length"),
        *hf.BATCH_ROWS,
        Holds("samples_per_prompt", "num_generations"),
        Holds("max_response_tokens", "max_completion_length"),
        Holds("rollout_tp", "vllm_tensor_parallel_size"),
        Holds("rollout_memory", "vllm_gpu_memory_utilization"),
        Means({"method": "qlora"}, {"use_peft": True, "load_in_4bit": True}),
        Means({"method": "lora"}, {"use_peft": True}),
        Means({"method": "full"}, {"use_peft": False}, {"load_in_4bit": None}),
        Holds("lora_rank", "lora_r"),
        trainer.targets_row("lora_target_modules", {"lora_target_modules": "all-linear"}),
        Means({"lora_experts": True}, {"lora_target_parameters": Like("experts")}),
        *switch("packing", "packing"),
        Means({"precision": "pure-bf16"}, {}, {"dtype": "bfloat16"}),
        *hf.PRECISION_ROWS,
        *hf.optimizer_rows("optim"),
        *switch("offload_activations", "activation_offloading")[:1],
        *hf.PARTIAL_RECOMPUTE_ROWS,
        *hf.RECOMPUTE_ROWS,
        Means({"fused_loss": True}, {"loss_type": Like("chunked")}),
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
        "response_length": "max_completion_length",
    },
    (
        *(
            Means({"framework": "deepspeed", "zero": zero, "offload": "none"}, {"accelerate_config": f"zero{zero}"})
            for zero in (1, 2, 3)
        ),
        *hf.FSDP_PRESETS,
    ),
    covered="load_in_4bit|vllm_",
)
# A script that is not TRL's has only the Trainer's own defaults.
OTHER_SCRIPT = replace(TABLE, label=hf.TRAINER.label, defaults=hf.DEFAULTS, presets=hf.FSDP_PRESETS)


def recognises(settings: Settings) -> bool:
    return "model_name_or_path" in settings or "per_device_train_batch_size" in settings


def _trainer_named(program: str) -> str:
    words = re.findall("[a-z]+", program.lower())
    return next((word for word in reversed(words) if word in _OBJECTIVES or word in _NEAREST), "")


def _read_objective(reading: Reading, source: Source, named: str) -> None:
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


def _read_generation(reading: Reading, source: Source) -> None:
    settings, values = source.settings, reading.values
    samples = 8 if values["objective"] == "grpo" else 1
    reading.fill_defaults("TRL", {"samples_per_prompt": samples, "max_response_tokens": 512})
    values["reference"] = is_on(settings.get("beta")) or values["objective"] == "ppo"
    trainer.read_generation_batch(reading, source)
    if not is_on(settings.get("use_vllm")):
        reading.count_on(source, "use_vllm", True, "transformers generates, which is far slower than is planned here")
    else:
        trainer.read_vllm_mode(reading, source)
    trainer.rollouts(reading, whole(settings, "max_prompt_length"))


def _read_data(reading: Reading, settings: Settings) -> None:
    for name, value in settings.items():
        entry = name.rpartition(".")[0]
        split = settings.get(f"{entry}.split") or settings.get("dataset_train_split", "")
        if name.startswith("dataset_mixer."):  # its values are shares of each set
            share = f"[:{round(100 * value)}%]" if isinstance(value, int | float) and value < 1 else ""
            reading.add_data(name.partition(".")[2], split=share)
        elif _DATA_OPTION.fullmatch(name):
            for each in value if isinstance(value, list) else [value]:
                reading.add_data(each, split=split)


def read(reading: Reading, settings: Settings, syntax: Syntax, file: str = "", program: str = "") -> None:
    """`program` is the script or subcommand, where a launch script shows it."""
    named = _trainer_named(program)
    is_trl = not program or bool(named) or ("dataset_name" in settings and "block_size" not in settings)
    reading.tool = reading.tool or ("trl" if is_trl else "trainer")
    source = reading.take(TABLE if is_trl else OTHER_SCRIPT, settings, syntax, file)
    settings, values = source.settings, reading.values
    _read_objective(reading, source, named)
    if is_on(settings.get("load_in_8bit")):
        trainer.planned_unquantised(reading, source, "load_in_8bit")
    if "accelerate_config" in settings:
        reading.launcher = {"accelerate_config": settings["accelerate_config"], **reading.launcher}
    trainer.read_sharding(reading, source)
    if reading.is_launch_known:
        reading.default("zero", 0, "the script names no DeepSpeed or FSDP settings")
    elif not reading.has("zero"):
        reading.assumed.append("The launcher decides the sharding, so zero is searched.")
    if is_trl and values["objective"] != "ppo":
        reading.default("fused_loss", True, "TRL 1.21 computes the loss in chunks; an earlier one may need more memory")
    if is_trl and values["objective"] not in ("grpo", "ppo"):
        reading.default("seq_len", 1024, "TRL's default")
    trainer.finish(reading, source, {"lora_rank": 16, "lora_targets": "q v"})
    if matches(settings.get("dtype"), Like("bfloat16|auto")):
        trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, the Trainer trains the bf16 weights as loaded")
    elif is_trl and values.get("method") == "lora" and "dtype" not in settings:
        reading.count_on(source, "dtype", "bfloat16", "TRL loads the frozen weights in FP32, at twice the size planned")
    if values["objective"] in ("grpo", "ppo"):
        _read_generation(reading, source)
    _read_data(reading, settings)


def read_command(reading: Reading, words: list[str]) -> None:
    """Flags override the YAML that --config names."""
    flags = from_flags(words)[0]
    program = " ".join(words[:2]) if words[0].endswith("trl") else PurePosixPath(words[0]).name
    if "config" not in flags:
        read(reading, flags, "flags", program=program)
        return
    text = reading.needed_text_at(flags["config"])
    with naming_file(flags["config"]):
        settings = from_yaml(text)
    read(reading, settings | flags, "yaml", PurePosixPath(str(flags["config"])).name, program)

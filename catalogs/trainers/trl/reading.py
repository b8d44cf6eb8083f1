"""TRL's configs and commands, the recipes built on it, and other scripts that take the Trainer's arguments."""

import re
from pathlib import PurePosixPath

from llmplan.catalogs.readers.settings import from_yaml, is_unresolved
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.documents import own_flags, read_yaml_command
from llmplan.catalogs.trainers.options import Pattern, Settings, is_on, matches, whole
from llmplan.catalogs.trainers.readers import PATH, SCRIPT_WITH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.trl.options import OTHER_SCRIPT, TABLE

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

# Responses to a prompt, their cap, and the weight of the reference.
_GENERATION = {"rloo": (2, 512, 0.05), "gkd": (1, 128, 0), "grpo": (8, 512, 0), "gspo": (8, 512, 0)}


def trainer_named(program: str) -> str:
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


def _read_generation(reading: ConfigReading, source: OptionSource, named: str) -> None:
    settings, values = source.settings, reading.values
    samples, cap, beta = _GENERATION.get(named or values["objective"], (1, 512, 0))
    reading.fill_defaults("TRL", {"samples_per_prompt": samples, "max_response_tokens": cap})
    if values["objective"] == "distill":
        trainer.student_writes(reading)
    elif not is_unresolved(settings.get("beta")):
        values["reference"] = is_on(settings.get("beta", beta)) or values["objective"] == "ppo"
    else:
        reading.ignore(source, "beta", "could not be worked out from the text; set reference")
    trainer.read_vllm_mode(reading, source)
    trainer.read_rounds(reading, source)
    trainer.rollouts(reading, whole(settings, "max_prompt_length"))


def _read_data(reading: ConfigReading, settings: Settings) -> None:
    if column := settings.get("dataset_text_field"):
        reading.columns[str(column)] = "text"
    if cap := whole(settings, "max_train_samples"):
        reading.cap_examples(cap, "max_train_samples")
    for name, value in settings.items():
        entry = name.rpartition(".")[0]
        split = settings.get(f"{entry}.split") or settings.get("dataset_train_split", "")
        if name.startswith("dataset_mixer."):  # its values are shares of each set
            share = f"[:{round(100 * value)}%]" if isinstance(value, int | float) and value < 1 else ""
            reading.add_data(name.partition(".")[2], split=share)
        elif _DATA_OPTION.fullmatch(name):
            for each in value if isinstance(value, list) else [value]:
                reading.add_data(each, split=split)


def read_options(reading: ConfigReading, source: OptionSource, named: str, *, is_trl: bool) -> None:
    """What follows from the options, however they were given. `named` is the trainer: sft, dpo and so on."""
    settings, values = source.settings, reading.values
    _read_objective(reading, source, named)
    trainer.read_sharding(reading, source)
    if reading.is_launch_known:
        reading.default("zero", 0, "the script names no DeepSpeed or FSDP settings")
    elif not reading.has("zero"):
        reading.assumed.append("The launcher decides the sharding, so zero is searched.")
    generates = values["objective"] in ("grpo", "ppo")
    if values["objective"] == "distill":
        generates = trainer.read_own_text(reading, source, usual_share=0.5 if named == "gkd" else 1)
    if is_trl and values["objective"] != "ppo" and named != "gkd":
        reading.default("fused_loss", True, "TRL 1.21 computes the loss in chunks; an earlier one may need more memory")
    if reading.never_cuts:
        reading.assumed.append("No example is cut, so seq_len is that of the longest; measure the data, or set it.")
    elif is_trl and not generates:
        reading.default("seq_len", 1024, "TRL's default")
    trainer.finish(reading, source, {"lora_rank": 16, "lora_targets": "q v"})
    if matches(settings.get("dtype"), Pattern("bfloat16|auto")):
        trainer.keeps_bf16_weights(reading, "without DeepSpeed or FSDP, the Trainer trains the bf16 weights as loaded")
    elif is_trl and values.get("method") == "lora" and values["framework"] != "deepspeed":
        reading.default("base_precision", "fp32", "TRL's default, as `dtype` is not set")
    if generates:
        _read_generation(reading, source, named)
    else:
        trainer.drop_generation(reading)
    _read_data(reading, settings)


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    settings, syntax, text, file, program = config
    named = trainer_named(program)
    is_trl = not program or bool(named) or ("dataset_name" in settings and "block_size" not in settings)
    reading.tool = reading.tool or ("trl" if is_trl else "trainer")
    is_null = re.search(r"(?mi)^\W*max_(seq_)?length\W*:\s*(null|none|~)?\s*(,|#|$)", text)
    reading.never_cuts = bool(is_null or str(settings.get("max_length", "")).lower() == "none")
    source = reading.take(TABLE if is_trl else OTHER_SCRIPT, settings, syntax, file)
    if program.endswith(".py"):
        reading.assumed.append(
            f"{program} was not read, so its options are taken to mean what {source.table.label}'s do."
        )
        if "lora_r" in source.settings and "use_peft" not in source.settings and not is_trl:
            reading.assume("method", "qlora" if is_on(settings.get("load_in_4bit")) else "lora", "it has a rank")
    if "accelerate_config" in settings:
        reading.launcher = {"accelerate_config": settings["accelerate_config"], **reading.launcher}
    read_options(reading, source, named, is_trl=is_trl)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    """Flags override the YAML that --config names."""
    flags = own_flags(words)
    program = " ".join(words[:2]) if words[0].endswith("trl") else PurePosixPath(words[0]).name
    if "config" not in flags:
        _read(reading, ConfigFile(flags, "flags", program=program))
        return
    text = reading.needed_text_at(flags["config"])
    with naming_file(flags["config"]):
        settings = from_yaml(text)
    name = PurePosixPath(str(flags.pop("config"))).name
    _read(reading, ConfigFile(settings | flags, "yaml", text, name, program))


_ANY_TRAINERS = ("model_name_or_path", "per_device_train_batch_size")
READERS = (
    ConfigReader("TRL", lambda config: config.has(*_ANY_TRAINERS), _read, rank=3),
    CommandReader(
        "TRL", rf"{PATH}trl (sft|dpo|grpo|kto|rloo|reward|distillation)\b", _read_command, own_words="(^|/)trl$"
    ),
    CommandReader("TRL", r"trl\.scripts\.\w+", _read_command, own_words=r"^trl\.scripts\."),
    CommandReader("TRL", rf"{SCRIPT_WITH}({'|'.join(_ANY_TRAINERS)})\b", _read_command, rank=3),
    # Whichever tool's keys the file has.
    CommandReader("TRL", r"\S+\.py (.* )?\S+\.ya?ml\b", read_yaml_command, rank=4, starts_own_processes=True),
)

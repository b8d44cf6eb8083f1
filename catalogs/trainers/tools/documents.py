"""Tells the tools' YAML, JSON and TOML apart by their keys."""

import re
from pathlib import PurePosixPath

from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.documents import from_flags, from_json, from_overrides, from_toml, from_yaml
from llmplan.catalogs.trainers.reading import Reading, Syntax
from llmplan.catalogs.trainers.tools import axolotl, llamafactory, sharding, torchtitan, torchtune, trainer, trl
from llmplan.engine.errors import InputError
from llmplan.engine.exports.options.table import Settings
from llmplan.engine.exports.options.trainer import TRAINER

_DEEPSPEED_KEYS = ("zero_optimization", "train_batch_size", "train_micro_batch_size_per_gpu")


def _read_accelerate(reading: Reading, settings: Settings, text: str) -> None:
    reading.tool = "accelerate"
    sharding.read_accelerate(reading, settings)
    if arguments := sharding.trainer_arguments_in(text):
        source = reading.take(TRAINER, arguments, "flags", "the Trainer's arguments")
        reading.fill_defaults(TRAINER.label, {key: TRAINER.defaults[key] for key in ("recompute", "fused_loss")})
        trainer.read_sharding(reading, source)
    else:
        trainer.read_sharding(reading, reading.sources[0])


def _read_settings(
    reading: Reading, settings: Settings, syntax: Syntax, text: str, file: str = "", program: str = ""
) -> None:
    if torchtune.recognises(settings):
        torchtune.read(reading, settings, text, file, program)
    elif axolotl.recognises(settings):
        axolotl.read(reading, settings, syntax, file)
    elif llamafactory.recognises(settings):
        llamafactory.read(reading, settings, syntax, file)
    elif trl.recognises(settings):
        trl.read(reading, settings, syntax, file, program)
    elif "distributed_type" in settings or "compute_environment" in settings:
        _read_accelerate(reading, settings, text)
    elif any(name in settings for name in _DEEPSPEED_KEYS):
        reading.tool = "deepspeed"
        sharding.read_deepspeed(reading, settings)
    elif "model_type" in settings or "hidden_size" in settings:
        raise InputError("this is a model's config.json, not a trainer's; give it as the model")
    else:
        tools = "LLaMA-Factory, axolotl, torchtune, TRL, accelerate or DeepSpeed"
        found = ", ".join(name[:30] for name in list(settings)[:5]) or "none"
        raise InputError(f"its keys ({found}) are not those of {tools}")


def read_document(reading: Reading, text: str, suffix: str) -> None:
    if suffix == ".py":
        torchtitan.read_recipe(reading, text)
    elif suffix == ".toml" or (suffix not in (".json", ".yaml", ".yml") and re.search(r"(?m)^\[\w+\]", text)):
        settings = from_toml(text)
        if "training" not in settings and "model.flavor" not in settings:
            raise InputError("not a trainer's config: torchtitan's TOML has [model] and [training] tables")
        torchtitan.read(reading, settings, "toml")
    elif suffix == ".json":
        _read_settings(reading, from_json(text), "json", text)
    else:
        _read_settings(reading, from_yaml(text), "yaml", text)


def read_command(reading: Reading, words: list[str]) -> None:
    """A command that names a YAML file, and may override its keys with key=value or --key value."""
    flags = {name: value for name, value in from_flags(words)[0].items() if name not in sharding.LAUNCHER_FLAGS}
    named = flags.pop("config", None) or next((word for word in words if word.endswith((".yaml", ".yml"))), None)
    if named is None:
        llamafactory.read(reading, flags, "flags")
        return
    named = str(named[0] if isinstance(named, list) else named)
    if (text := reading.text_at(named) or reading.text_at(f"{named}.yaml")) is None:
        raise InputError(f"it names {named}, which can't be opened from here")
    with naming_file(named):
        settings = from_yaml(text) | from_overrides(words) | flags
    program = " ".join(words) if words[0].endswith("tune") else PurePosixPath(words[0]).name
    _read_settings(reading, settings, "yaml", text, PurePosixPath(named).name, program)

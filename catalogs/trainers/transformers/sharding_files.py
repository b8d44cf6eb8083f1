"""DeepSpeed's JSON, accelerate's YAML and the Trainer's fsdp options: alone, or named by another config."""

import re
from pathlib import PurePosixPath

from llmplan.catalogs.readers.settings import from_flags, from_json, from_yaml
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.options import Pattern, Settings, is_on, matches, whole
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers.sharding_options import (
    ACCELERATE,
    ACCELERATE_DEEPSPEED,
    ACCELERATE_FSDP,
    DEEPSPEED,
)
from llmplan.engine.errors import InputError


def usual_offload(zero: int) -> str:
    """In the tools' own files, offload is of the optimizer at stage 2, and of everything at stage 3."""
    return "all" if zero == 3 else "optimizer"


def _guess_from_name(reading: ConfigReading, source: OptionSource, option: str) -> None:
    name = PurePosixPath(str(source.settings[option]).lower()).name
    stage = re.search(r"(?<![a-z])(?:z|zero|stage|ds)[-_]?(?:stage)?[-_]?([0-3])(?![0-9])", name)
    is_preset = bool(re.fullmatch(r"zero[0-3](_offload)?", name))
    if stage is None:
        reading.unresolved.add("zero")
        reading.ignore(source, option, "can't be opened from here, so its ZeRO stage and offload are not known")
        return
    zero, offloads = int(stage[1]), "offload" in name and not re.search("no[-_]?offload", name)
    reason = "is built in" if is_preset else "can't be opened, so this is a guess from its name"
    reading.assume("zero", zero, f"{source.quote(option)} {reason}")
    reading.assume("offload", usual_offload(zero) if offloads else "none", "likewise")


def read_deepspeed(reading: ConfigReading, settings: Settings, file: str = "") -> None:
    source = reading.take(DEEPSPEED, settings, "json", file)
    settings = source.settings
    reading.values["framework"] = "deepspeed"
    reading.fill_defaults("DeepSpeed", DEEPSPEED.defaults)
    if reading.values.get("offload") == "all" and reading.values.get("zero") != 3:
        has_optimizer = is_on(settings.get("zero_optimization.offload_optimizer.device"))
        reading.values["offload"] = "optimizer" if has_optimizer else "none"
        reading.ignore(source, "zero_optimization.offload_param.device", "has no effect below stage 3")
    for name in (name for name, value in settings.items() if name.endswith(".device") and value == "nvme"):
        reading.ignore(source, name, "is planned as host RAM, which is faster")


def follow_deepspeed(reading: ConfigReading, source: OptionSource, option: str) -> None:
    """The option holds a path, JSON itself, or a table."""
    named = source.settings[option]
    reading.understood.add(option)
    reading.values["framework"] = "deepspeed"
    inline = {
        name[len(option) + 1 :]: value for name, value in source.settings.items() if name.startswith(f"{option}.")
    }
    reading.understood.update(f"{option}.{name}" for name in inline)
    file = f"`{source.option(option)}`"
    text = str(named) if str(named).startswith("{") else None
    if not inline and text is None:
        file, text = PurePosixPath(str(named)).name, reading.text_at(named)
        if text is None:
            _guess_from_name(reading, source, option)
            return
    with naming_file(file):
        # A here-document may hold variables that are not known, which are not JSON unless quoted.
        settings = inline or from_json(re.sub(r"(?<=:)\s*(\$[{(][^,}\n)]*[})])", r'"\1"', text or ""))
    read_deepspeed(reading, settings, file)


def read_hybrid_sharding(reading: ConfigReading, *strategies: object) -> None:
    """FSDP 1's hybrid strategies, which have the numbers 4 and 5 too, shard within a node."""
    if any(matches(strategy, Pattern("hybrid_shard|^[45]$")) for strategy in strategies):
        per_node = reading.values.get("gpus_per_node") or reading.gpu().gpus_per_node
        if reading.gpu_count() > per_node:
            reading.default("shard_size", per_node, "hybrid sharding keeps one copy of the states in each node")


def read_accelerate(reading: ConfigReading, settings: Settings, file: str = "") -> None:
    kind = str(settings.get("distributed_type")).upper()
    table = {"FSDP": ACCELERATE_FSDP, "DEEPSPEED": ACCELERATE_DEEPSPEED}.get(kind, ACCELERATE)
    source = reading.take(table, settings, "yaml", file)
    if kind in ("FSDP", "DEEPSPEED"):
        reading.values["framework"] = kind.lower()
    elif kind not in ("NO", "FALSE", "MULTI_GPU", "NONE"):
        reading.ignore(source, "distributed_type", "is planned as plain data parallelism")
    if kind == "DEEPSPEED" and settings.get("deepspeed_config.deepspeed_config_file"):
        follow_deepspeed(reading, source, "deepspeed_config.deepspeed_config_file")
    if kind in ("FSDP", "DEEPSPEED") or reading.values.get("framework") in (None, "hf"):
        reading.fill_defaults(table.label, table.defaults)
    machines, gpus = whole(settings, "num_machines", 1), reading.values.get("gpus", 0)
    if machines > 1 and gpus and gpus % machines == 0:
        reading.values.setdefault("gpus_per_node", gpus // machines)
    strategies = (settings.get(f"fsdp_config.fsdp_{name}") for name in ("sharding_strategy", "reshard_after_forward"))
    read_hybrid_sharding(reading, *strategies)


def _launch_flags_as_yaml(flags: Settings) -> dict[str, object]:
    """accelerate launch takes its file's options as flags too."""
    settings: dict[str, object] = {name: flags[name] for name in ("mixed_precision",) if name in flags}
    settings |= {f"dynamo_config.{name}": value for name, value in flags.items() if name.startswith("dynamo_")}
    for backend, belongs in (("fsdp", "fsdp_"), ("deepspeed", "zero_stage|offload_|deepspeed_config_file")):
        settings |= {f"{backend}_config.{name}": value for name, value in flags.items() if re.match(belongs, name)}
        if flags.get(f"use_{backend}"):
            settings["distributed_type"] = backend.upper()
    return settings


def follow_launcher(reading: ConfigReading) -> None:
    """The accelerate config that a script names, by its path or as one of TRL's own."""
    named = reading.launcher.get("config_file") or reading.launcher.get("accelerate_config")
    named = named[0] if isinstance(named, list) else named
    flags = _launch_flags_as_yaml(reading.launcher)
    if named and (text := reading.text_at(named)) is not None:
        name = PurePosixPath(str(named)).name
        with naming_file(name):
            settings = from_yaml(text)
        read_accelerate(reading, settings | flags, name)
    elif named:
        stage = re.search(r"(?:zero|z)[-_]?([123])|fsdp", PurePosixPath(str(named).lower()).name)
        if stage:
            reading.values["framework"] = "deepspeed" if stage[1] else "fsdp"
            reading.assume("zero", int(stage[1] or 3), f"a guess from the name of {named}, which can't be opened")
        elif not re.search("gpu|ddp", PurePosixPath(str(named)).name):
            reading.is_launch_known = False
            reading.ignored.append(f"{named} can't be opened from here, so its sharding is not known.")
    elif flags:
        read_accelerate(reading, flags, "the launcher's flags")


def trainer_arguments_in(text: str) -> Settings:
    """The comment with which `llmplan export accelerate` ends."""
    import shlex

    comment = re.search(r"(?m)^# Trainer arguments:\s*\n# (.*)", text)
    try:
        return from_flags(shlex.split(comment[1]))[0] if comment else {}
    except ValueError as error:
        raise InputError(f"the Trainer arguments in its comment can't be read: {str(error).lower()}") from None

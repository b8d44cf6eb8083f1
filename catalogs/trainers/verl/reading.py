"""verl's commands and its YAML."""

import re

from llmplan.catalogs.readers.settings import from_flags, from_overrides, from_yaml
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.megatron.recomputing import read_partial_recompute
from llmplan.catalogs.trainers.models import known_model
from llmplan.catalogs.trainers.options import Settings, is_on, matches, whole
from llmplan.catalogs.trainers.readers import CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import common as trainer
from llmplan.catalogs.trainers.verl.options import (
    ACTOR,
    MODEL,
    ROLLOUT,
    SFT,
    TABLE,
    USUAL_GPUS_PER_NODE,
    USUAL_PROMPT_TOKENS,
    USUAL_SFT_TOKEN_BUDGET,
    USUAL_TOKEN_BUDGET,
)

_OWN_CONFIGS = re.compile(r"(_generated_)?(ppo(_megatron|_veomni)?_trainer|sft_trainer\w*)(\.yaml)?")
_REFERENCE, _TURNS = "actor_rollout_ref.ref.model.path", f"{ROLLOUT}multi_turn.max_assistant_turns"
_OF_CRITIC = {  # each with the actor's, by which the critic is planned
    "critic.ppo_micro_batch_size_per_gpu": f"{ACTOR}ppo_micro_batch_size_per_gpu",
    **{f"critic.model.{name}": f"{MODEL}{name}" for name in ("lora_rank", "enable_gradient_checkpointing")},
}
_TEACHER = re.compile(r"distillation\.teacher_models?(\.\w+)?\.model_path")


def _generating_gpus(source: OptionSource, per_node: int) -> int:
    settings = source.settings
    prefix = ROLLOUT if settings.get("trainer.v1.trainer_mode") == "separate_async" else "rollout."
    return whole(settings, f"{prefix}nnodes") * whole(settings, f"{prefix}n_gpus_per_node", per_node)


def _read_gpus(reading: ConfigReading, source: OptionSource) -> None:
    """Ray starts the workers, so the launcher doesn't decide."""
    settings, values = source.settings, reading.values
    values.pop("gpus", None)
    values.pop("gpus_per_node", None)
    sizes = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": USUAL_GPUS_PER_NODE}
    if unknown := [name for name in sizes if name in settings and not whole(settings, name)]:
        reading.ignore(source, unknown[0], "could not be worked out from the text; set gpus")
        return
    nodes, per_node = (whole(settings, name, usual) for name, usual in sizes.items())
    generating = _generating_gpus(source, per_node)
    values |= {"gpus": nodes * per_node + generating, "rollout_gpus": generating}
    if generating:
        values["asynchronous"] = True
        reading.understood.add("trainer.v1.trainer_mode")
    if nodes > 1 or generating >= per_node:
        values["gpus_per_node"] = per_node
    if not sizes.keys() & settings.keys():
        reading.assume("gpus", values["gpus"], "verl's default")


def _read_engine(reading: ConfigReading, source: OptionSource, program: str) -> None:
    settings, values = source.settings, reading.values
    choices = (settings.get(name) for name in ("engine", "model_engine", f"{ACTOR}strategy"))
    is_megatron = "megatron" in program or any(matches(choice, "megatron") for choice in choices)
    values["framework"] = "megatron" if is_megatron and source.table is SFT else "verl"
    if is_megatron or any(".megatron." in name for name in settings):
        prefix = (f"{ACTOR}megatron." if source.table is TABLE else "engine.") + "override_transformer_config."
        if f"{prefix}recompute_granularity" not in settings:
            reading.assume("recompute", "none", "verl's Megatron engine does not read the model's own switch")
        reading.fill_defaults("verl", {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "vpp": 1, "zero": 1})
        read_partial_recompute(reading, source, prefix)
    else:
        reading.default("zero", 3, "verl shards fully, with FSDP")
        reading.fill_defaults("verl", {"cp": 1})
        values |= {"tp": 1, "pp": 1, "ep": 1}  # which only its Megatron engine has
    for name in ("engine", "model_engine", f"{ACTOR}strategy"):
        if not re.match("dp|fsdp|megatron|true", str(settings.get(name, "dp")).lower()):
            reading.ignore(source, name, "is planned as FSDP")


def _read_token_budget(reading: ConfigReading, source: OptionSource, *, is_usual: bool) -> None:
    """Its switch decides which of the two sizes counts, and covers the scoring passes too."""
    values, is_sft = reading.values, source.table is SFT
    if not is_on(source.settings.get("data.use_dynamic_bsz" if is_sft else f"{ACTOR}use_dynamic_bsz", is_usual)):
        values.pop("micro_batch_tokens", None)
        reading.fill_defaults("verl", {"micro_batch": 4} if is_sft else {})
        return
    values.pop("micro_batch", None)
    values.pop("score_micro_batch", None)
    reading.fill_defaults("verl", {"micro_batch_tokens": USUAL_SFT_TOKEN_BUDGET if is_sft else USUAL_TOKEN_BUDGET})


def _read_other_models(reading: ConfigReading, source: OptionSource) -> None:
    """A plan's reference and critic are of the policy's size, and a reward model may be of any."""
    settings, values = source.settings, reading.values
    if not any(is_on(settings.get(f"{table}.enable")) for table in ("reward_model", "reward.reward_model")):
        values.pop("reward_model", None)
    policy = known_model(reading.catalog, values.get("model"))

    def differs(option: str) -> bool:
        other = known_model(reading.catalog, settings.get(option))
        is_same = settings.get(option) in (None, settings.get(f"{MODEL}path"))
        return not (is_same or (other and policy and other.shape == policy.shape))

    if values.get("reference") and differs(_REFERENCE) and "reward_model" in values:
        reading.ignore(source, _REFERENCE, "is planned at the policy's size")
    elif values.get("reference") and differs(_REFERENCE):
        values["reference"] = False
        reading.assume("reward_model", settings[_REFERENCE], "it stands for the reference, which is another model")
    if values.get("objective") == "ppo" and differs("critic.model.path"):
        reading.ignore(source, "critic.model.path", "is planned at the policy's size")
    reading.understood.update(
        own for own, actors in _OF_CRITIC.items() if own in settings and settings[own] == settings.get(actors)
    )
    if is_on(settings.get("distillation.enabled")):
        teacher = next((name for name in settings if _TEACHER.fullmatch(name)), "distillation.enabled")
        if teacher != "distillation.enabled" and "reward_model" not in values:
            reading.assume("reward_model", settings[teacher], "it stands for the teacher, which scores each response")
        reading.ignore(source, teacher, "is planned on the trainer's GPUs; add those that verl gives it to gpus")


def _read_turns(reading: ConfigReading, source: OptionSource) -> None:
    if is_on(source.settings.get(f"{ROLLOUT}multi_turn.enable")):
        if cap := whole(source.settings, _TURNS):
            reading.assume("turns", max(1, cap / 2), f"half of `{source.option(_TURNS)}`")
        reading.ignored.append("The config does not say what its tools take; set turns, tool_time and tool_tokens.")


def _read_data(reading: ConfigReading, source: OptionSource) -> None:
    settings = source.settings
    reading.cap_examples(whole(settings, "data.train_max_samples"), source.option("data.train_max_samples"))
    for role in ("prompt", "response", "messages", "image"):
        if column := settings.get(f"data.{role}_key"):
            reading.columns[str(column)] = role
    for name in trainer.names_in(settings.get("data.train_files")):
        reading.add_data(name)


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    reading.tool = "verl"
    source = reading.take(SFT if "sft" in config.program else TABLE, config.settings, config.syntax)
    reading.understood.update(name for name in source.settings if name.startswith(("hydra", "defaults")))
    settings, values = source.settings, reading.values
    _read_engine(reading, source, config.program)
    is_new_sft = source.table is SFT and "fsdp_sft" not in config.program  # which verl 0.6 brought
    _read_token_budget(reading, source, is_usual=is_new_sft)
    defaults = {**source.table.defaults, **({"lora_targets": "all"} if values.get("method") == "lora" else {})}
    reading.fill_defaults("verl", defaults | ({"padding": "none"} if is_new_sft else {}))
    if source.table is TABLE:
        _read_gpus(reading, source)
        _read_other_models(reading, source)
        _read_turns(reading, source)
        trainer.rollouts(reading, whole(settings, "data.max_prompt_length", USUAL_PROMPT_TOKENS))
    _read_data(reading, source)


def _defaults_in(settings: Settings) -> str:
    """The files of verl's own that Hydra builds on."""
    return " ".join(str(value) for name, value in settings.items() if name.startswith("defaults"))


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    """Overrides come on top of the YAML that --config-name gives."""
    flags, settings = from_flags(words)[0], {}
    name, folder = (flags.get(f"config_{part}", "") for part in ("name", "path"))
    name, folder = (str(value[0] if isinstance(value, list) else value).strip("'\"") for value in (name, folder))
    if name and not _OWN_CONFIGS.fullmatch(name):
        file = f"{folder or '.'}/{name.removesuffix('.yaml')}.yaml"
        if (text := reading.text_at(file)) is None:
            reading.ignored.append(f"{file} can't be opened from here, and may set any option that the script doesn't.")
        with naming_file(file):
            settings = from_yaml(text) if text else {}
    program = f"{words[0]} {name} {_defaults_in(settings)}"
    _read(reading, ConfigFile(settings | from_overrides(words), "overrides", program=program))


_COMMAND = r"verl\.\S*(main_\w+|sft_trainer\w*)|\S+ .*actor_rollout_ref\."
READERS = (
    ConfigReader(
        "verl",
        lambda config: config.has("actor_rollout_ref") or "sft_trainer" in _defaults_in(config.settings),
        lambda reading, config: _read(reading, config._replace(program=_defaults_in(config.settings))),
    ),
    CommandReader("verl", _COMMAND, _read_command, own_words=r"^(verl|recipe)\."),
)

"""What the tools that are built on transformers' Trainer have in common."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from llmplan.catalogs.readers.settings import from_json, from_yaml, is_unresolved
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.options import (
    Derived,
    OptionMapping,
    OptionTable,
    Pattern,
    Row,
    Settings,
    Values,
    choices,
    is_on,
    switch,
    whole,
)
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers.evaluation import read_evaluation
from llmplan.catalogs.trainers.transformers.sharding_files import (
    follow_deepspeed,
    follow_launcher,
    read_hybrid_sharding,
)
from llmplan.catalogs.trainers.transformers.sharding_options import fsdp_rows
from llmplan.engine.inputs.keys import LORA_TARGETS, PLAIN_GENERATION

# Matrices' names in the models and tools that don't follow Llama's.
_MATRICES = {
    "all": LORA_TARGETS,
    "all-linear": LORA_TARGETS,
    "output_proj": ("o",),
    "out_proj": ("o",),
    "linear_proj": ("o",),
    "dense": ("o",),
    "gate_up_proj": ("gate", "up"),
    "linear_fc1": ("gate", "up"),
    "linear_fc2": ("down",),
    **dict.fromkeys(("qkv_proj", "query_key_value", "c_attn", "w_pack", "linear_qkv"), ("q", "k", "v")),
    **{f"{name}_proj": (name,) for name in LORA_TARGETS},
}
_OF_VLLM = ("rollout_tp", "rollout_memory", "rollout_sleeps", "rollout_offload", "asynchronous")
# Under QLoRA, none of the four tools is left with the FP32 embeddings of peft's prepare_model_for_kbit_training.
KEEPS_EMBEDDINGS = {"fp32_embeddings": False}
_FSDP_FILE = OptionTable("FSDP", fsdp_rows(""), folders=("transformers",))
PADDING_ROWS = switch("padding", "padding_free", "none", "longest")


def names_in(value: object) -> list[str]:
    """From a list, or from text with commas or spaces between the names."""
    return re.findall(r"[^\s,\[\]'\"]+", " ".join(map(str, value)) if isinstance(value, list) else str(value or ""))


def targets_in(value: object) -> Values:
    """lora_targets, if any is known. The names may be inside a regular expression, such as `(q|v)_proj`."""
    text = " ".join(names_in(value)).lower()
    groups = re.findall(r"(?<![\w|])([\w|]++)\)_proj", text)
    text += "".join(f" {name}_proj" for group in groups for name in group.split("|"))
    found = {matrix for name in re.findall(r"[\w-]+", text) for matrix in _MATRICES.get(name, ())}
    if len(found) == len(LORA_TARGETS):
        return {"lora_targets": "all"}
    return {"lora_targets": " ".join(sorted(found, key=LORA_TARGETS.index))} if found else {}


def targets_row(name: str, everything: Settings, joined: Callable[[list[str]], object] = list) -> Derived:
    def read(settings: Settings) -> Values:
        return targets_in(settings.get(name))

    def write(values: Values) -> Settings:
        targets = values["lora_targets"]
        return everything if targets == "all" else {name: joined([f"{matrix}_proj" for matrix in targets.split()])}

    return Derived(("lora_targets",), (name,), read, write)


def attention_rows(name: str, eager: str = "eager", flash2: str = "flash_attention_2") -> tuple[Row, ...]:
    """PyTorch's sdpa and flex attention store no scores either. FlashAttention-4 is planned as 3."""
    flash3 = f"{flash2.removesuffix('_2').removesuffix('2')}{'3' if flash2 == 'fa2' else '_3'}"
    kernels: dict[object, object] = {
        "eager": Pattern(f"^{eager}$", eager),
        "sdpa": Pattern("sdpa", "sdpa"),
        "flash3": Pattern("(flash.*|^fa)[34]", flash3),
        "flash2": Pattern("flash|^fa2", flash2),
    }
    return (
        OptionMapping({"flash_attention": False}, {name: kernels["eager"]}),
        OptionMapping(
            {"flash_attention": True}, {name: Pattern("flash|sdpa|flex|^fa[0-9]|auto|xformers|sage|varlen", "sdpa")}
        ),
        *choices("attention_kernel", name, kernels),
    )


def embeddings_rows(name: str, both: object = ("embed_tokens", "lm_head")) -> tuple[Row, ...]:
    """For an option that names whole modules to train beside the adapters."""
    written = list(both) if isinstance(both, tuple) else both
    return (
        OptionMapping({"train_embeddings": True}, {name: Pattern("embed|lm_head|wte", written)}),
        OptionMapping({"train_embeddings": False}, {}, {name: None}),
    )


def deepspeed_presets(files: Mapping[tuple[int, str], str]) -> tuple[OptionMapping, ...]:
    """The DeepSpeed files that come with a tool, by ZeRO stage and offload."""
    return (
        *(
            OptionMapping({"framework": "deepspeed", "zero": zero, "offload": offload}, {"deepspeed": file})
            for (zero, offload), file in files.items()
        ),
        OptionMapping({"framework": "hf", "zero": 0, "offload": "none"}, {}, {"deepspeed": None, "fsdp": None}),
    )


def _zero_of(strategy: str) -> int:
    if re.search("shard_grad_op|zero2", strategy):
        return 2
    return 0 if "no_shard" in strategy else 3


def _read_fsdp(reading: ConfigReading, source: OptionSource) -> None:
    settings = source.settings
    reading.values["framework"] = "fsdp"
    inline = {name.partition(".")[2]: value for name, value in settings.items() if name.startswith("fsdp_config.")}
    reading.understood.update(f"fsdp_config.{name}" for name in inline)
    named, file = settings.get("fsdp_config"), "`fsdp_config`"
    if isinstance(named, str) and (text := named if named.startswith("{") else reading.text_at(named)):
        file = file if text == named else named
        with naming_file(file):
            inline = from_json(text) if text.lstrip().startswith("{") else from_yaml(text)
    spellings = {name: name.removeprefix("fsdp_") for name in inline}
    reading.take(replace(_FSDP_FILE, spellings=spellings), inline, "yaml", file)
    words = " ".join(names_in(settings.get("fsdp"))).lower()
    reading.values.setdefault("zero", _zero_of(words))
    read_hybrid_sharding(reading, words, *(value for name, value in inline.items() if name.endswith("_strategy")))
    reading.values["offload"] = "all" if "offload" in words else reading.values.get("offload", "none")


def read_sharding(reading: ConfigReading, source: OptionSource, *, is_fsdp_config_enough: bool = False) -> None:
    settings = source.settings
    if is_on(settings.get("deepspeed")):
        follow_deepspeed(reading, source, "deepspeed")
    elif is_on(settings.get("fsdp")) or (is_on(settings.get("fsdp_config")) and is_fsdp_config_enough):
        _read_fsdp(reading, source)
    elif is_on(settings.get("fsdp_config")):
        reading.understood.update(name for name in settings if name.startswith("fsdp_config"))
        reading.assumed.append(f"`{source.option('fsdp_config')}` has no effect, as `{source.option('fsdp')}` is off.")
    follow_launcher(reading)
    values = reading.values
    values.setdefault("framework", "hf")
    if values["framework"] == "fsdp" and values.get("offload") == "all" and values.get("zero") != 3:
        reading.assume("zero", 3, "FSDP's offload is planned only with full sharding")
    if values["framework"] == "fsdp":
        reading.default("sync_each_batch", False, "under FSDP, the Trainer keeps whole gradients while it accumulates")
    # hf is the Trainer with FSDP too, but it would leave offload to DeepSpeed.
    if values["framework"] == "fsdp" and values.get("offload") != "all":
        values["framework"] = "hf"


def is_unsharded(reading: ConfigReading) -> bool:
    return reading.values["framework"] in ("hf", "unsloth") and reading.values.get("zero") == 0


def keeps_bf16_weights(reading: ConfigReading, reason: str) -> None:
    """A full fine-tune trains the weights in the type that they are loaded in, unless sharding raises them."""
    values = reading.values
    is_bf16 = values.get("precision", "bf16") == "bf16" and reading.gpu().has_bf16
    if values.get("method") == "full" and is_bf16 and is_unsharded(reading):
        reading.assume("precision", "pure-bf16", reason)


def _read_other_optimizer(reading: ConfigReading, source: OptionSource) -> None:
    settings = source.settings
    name = next((name for name in ("optim", "optimizer") if name in settings), None)
    if name and not source.table.deciding_row("optimizer", settings) and not is_unresolved(settings[name]):
        nearest = "adamw-8bit" if re.search("[48]bit|fp8", str(settings[name])) else "adamw"
        reading.values["optimizer"] = nearest
        reading.ignore(source, name, f"is planned as {nearest}")


def finish(
    reading: ConfigReading, source: OptionSource, lora_defaults: Values, packs_for: tuple[str, ...] = ("train",)
) -> None:
    """The tool's defaults, and then those of its adapters."""
    table, values = source.table, reading.values
    is_lora = values.get("method", table.defaults["method"]) != "full"
    if values.get("objective", "train") not in packs_for:
        values["packing"] = False
    if values.get("packing"):
        values.pop("padding", None)
    read_evaluation(reading, source)
    _read_other_optimizer(reading, source)
    reading.fill_defaults(table.label, {**table.defaults, **(lora_defaults if is_lora else {})})
    is_offloaded = values["framework"] == "deepspeed" and values.get("offload", "none") != "none"
    if is_offloaded and values.get("optimizer", "adamw") != "adamw":
        reading.ignored.append("DeepSpeed's offload may replace the optimizer with its own Adam, in host RAM.")


def planned_as(reading: ConfigReading, source: OptionSource, option: str, objective: str) -> None:
    """For an objective that llmplan lacks, the one that does the most similar work."""
    reading.values["objective"] = objective
    reading.ignore(source, option, f"is planned as objective = {objective}, which does the most similar work")


def read_vllm_mode(reading: ConfigReading, source: OptionSource, option: str = "vllm_mode") -> None:
    values = reading.values
    reading.fill_defaults(source.table.label, {"rollout_engine": PLAIN_GENERATION})
    if values.get("rollout_engine") == PLAIN_GENERATION:
        for key in _OF_VLLM:
            values.pop(key, None)
    elif source.settings.get(option) == "server":
        values.pop("rollout_memory", None)  # which is of a colocated engine
        reading.ignore(source, option, "generates on other GPUs; add them to gpus, and set rollout_gpus")
    else:
        values["rollout_gpus"] = 0


def _updates_per_round(reading: ConfigReading, source: OptionSource, prefix: str) -> float:
    """A round is one update's responses, unless either of two options makes it more."""
    values, options = reading.values, (f"{prefix}generation_batch_size", f"{prefix}steps_per_generation")
    responses, micro_batches = (whole(source.settings, option) for option in options)
    if not responses and not micro_batches:
        return 1
    on_all_gpus = values.get("micro_batch", 1) * reading.gpu_count()
    responses = responses or micro_batches * on_all_gpus
    updates = responses / values.get("global_batch", on_all_gpus * values.get("accumulation", 1))
    if updates < 1:
        option = next(option for option in options if option in source.settings)
        reading.ignore(source, option, "makes several rounds for one update, which are planned as one")
        return 1
    values["prompts_per_step"] = max(1, responses // values.get("samples_per_prompt", 1))
    return float(updates)


def read_rounds(reading: ConfigReading, source: OptionSource, prefix: str = "") -> None:
    """The Trainer counts each update as a step, and a plan counts the round."""
    values = reading.values
    updates = _updates_per_round(reading, source, prefix) * values.get("update_epochs", 1)
    if "steps" in values and updates > 1 and values["objective"] == "grpo":
        reason = f"each round is {updates:g} of `{source.option('max_steps')}`"
        reading.assume("steps", math.ceil(values["steps"] / updates), reason)


def read_own_text(reading: ConfigReading, source: OptionSource, usual_share: float) -> bool:
    """Whether the student writes what it is distilled on. `lmbda` is the share of the batches that it writes."""
    given = source.settings.get("lmbda", usual_share)
    share = given if isinstance(given, int | float) else usual_share
    if 0 < share < 1:
        reading.ignored.append(f"The student writes only {share:.0%} of the batches, but is planned to write all.")
    return share > 0


def student_writes(reading: ConfigReading) -> None:
    if cap := reading.values.get("max_response_tokens"):
        reading.assume("response_tokens", max(1, cap // 2), "the student writes the text, and this is half its cap")


def rollouts(reading: ConfigReading, prompt_tokens: int) -> None:
    """A row holds a prompt and its response, and a config gives only their caps."""
    values = reading.values
    if "max_response_tokens" in values and prompt_tokens:
        values["seq_len"] = prompt_tokens + values["max_response_tokens"]
        values["max_prompt_tokens"] = prompt_tokens
    elif "seq_len" in values:
        del values["seq_len"]


def drop_generation(reading: ConfigReading) -> None:
    """For a tool whose one set of options serves every objective."""
    for key in ("samples_per_prompt", "max_response_tokens", "rollout_engine", "update_epochs", *_OF_VLLM):
        reading.values.pop(key, None)

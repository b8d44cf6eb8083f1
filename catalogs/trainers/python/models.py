"""How a script loads the model that it trains, and what it then does to it."""

import re
from typing import Any

from llmplan.catalogs.readers.python.calls import called, named
from llmplan.catalogs.readers.python.values import OTHERS, Cell, truth, unknown_at
from llmplan.catalogs.trainers.python.editing import Keyword
from llmplan.catalogs.trainers.python.options import ScriptOptions, as_setting

_LORA_NAMES = {name: f"lora_{name}" for name in ("r", "target_modules", "modules_to_save", "target_parameters")}
_UNSLOTH_GROUPS = {
    "finetune_attention_modules": ["q_proj", "k_proj", "v_proj", "o_proj"],
    "finetune_mlp_modules": ["gate_proj", "up_proj", "down_proj"],
}
_FOUR_BIT_NAME = re.compile(r"(?i)[-_](4bit|nf4|gptq|awq)\b[^/]*$")
_UNSLOTH_LENGTH = 2048
_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}


def is_loader(value: Any) -> bool:
    is_load = isinstance(value, Cell) and value.name in ("from_pretrained", "from_config")
    return is_load and not re.search(r"(Tokenizer\w*|Config|Processor)\.", value.made_by)


def name_of(model: Any) -> Any:
    """As a setting. A model that is built from another's config is that model, with new weights."""
    if not isinstance(model, Cell):
        return model
    source = model.get("pretrained_model_name_or_path", "model_name", "config" if model.name == "from_config" else 0, 0)
    is_unchanged = isinstance(source, Cell) and set(source.slots) <= {0, "trust_remote_code", "token"}
    return as_setting(source.get(0) if is_unchanged else source, model.place)


def _later_call(options: ScriptOptions, model: Cell, option: str, *names: str) -> Cell | None:
    """The model's last call of one of these. If only one path through the script makes it, the option is unknown."""
    call = next((model.slots[called(name)] for name in names if called(name) in model.slots), None)
    if call is not None and not isinstance(call, Cell):
        options.give(option, str(call), Keyword(model, names[0]))
    return call if isinstance(call, Cell) else None


def _read_quantization(options: ScriptOptions, loader: Cell) -> None:
    config = loader.get("quantization_config")
    for option in ("load_in_4bit", "load_in_8bit"):
        if isinstance(config, Cell) and (config.name == "BitsAndBytesConfig" or config.kind == "dict"):
            options.take(option, config, option)
        elif config is None and option in loader.slots:
            options.take(option, loader, option)
        else:
            options.keywords[option] = Keyword(loader, "quantization_config")
    if config is not None and "load_in_4bit" not in options.settings and not options.settings.get("load_in_8bit"):
        options.give("load_in_4bit", str(unknown_at(loader.place)), Keyword(loader, "quantization_config"))
    elif config is None and _FOUR_BIT_NAME.search(str(options.settings.get("model_name_or_path"))):
        options.settings.setdefault("load_in_4bit", True)


def read_adapters(options: ScriptOptions, config: Any, switch: Keyword) -> None:
    """peft's own defaults are rank 8, on q and v."""
    is_lora = isinstance(config, Cell) and config.name == "LoraConfig"
    options.give("use_peft", True if is_lora else str(unknown_at(switch.place)), switch)
    if is_lora:
        for name in dict.fromkeys((*_LORA_NAMES, *named(config))):
            options.take(_LORA_NAMES.get(name, name), config, name, default=8 if name == "r" else None)


def _read_unsloth(options: ScriptOptions, model: Cell) -> None:
    """Unsloth 2026.10: models/loader.py, and get_peft_model in models/llama.py and models/vision.py."""
    options.is_unsloth = True
    is_full = truth(model.get("full_finetuning"))
    is_8_bits = options.take("load_in_8bit", model, "load_in_8bit")
    is_4_bits = not (is_full or is_8_bits is True or model.get("load_in_16bit"))
    options.take("load_in_4bit", model, "load_in_4bit", default=is_4_bits)
    options.take("loaded_length", model, "max_seq_length", 1, default=_UNSLOTH_LENGTH)
    options.take("use_vllm", model, "fast_inference")
    options.take("vllm_gpu_memory_utilization", model, "gpu_memory_utilization")
    options.give("use_peft", False, Keyword(model, "full_finetuning"))
    adapters = _later_call(options, model, "use_peft", "get_peft_model")
    switch = "use_gradient_checkpointing"
    checkpointing = options.take("gradient_checkpointing", adapters or model, switch, default="unsloth")
    options.give("activation_offloading", checkpointing == "unsloth", options.keywords["gradient_checkpointing"])
    if adapters is None or is_full:
        return
    options.settings["use_peft"] = True
    groups = [targets for name, targets in _UNSLOTH_GROUPS.items() if adapters.get(name, default=True)]
    for name in dict.fromkeys((*_LORA_NAMES, *named(adapters))):
        if name not in ("model", switch, *_UNSLOTH_GROUPS):
            options.take(_LORA_NAMES.get(name, name), adapters, name, *[1] * (name == "r"))
    options.settings.setdefault("lora_r", 16)
    if len(groups) < len(_UNSLOTH_GROUPS) or "lora_target_modules" not in options.settings:
        options.settings["lora_target_modules"] = [target for group in groups for target in group]


def _read_peft(options: ScriptOptions, model: Cell) -> None:
    if call := _later_call(options, model, "use_peft", "get_peft_model", "add_adapter"):
        read_adapters(options, call.get(int(call.name == "get_peft_model"), "peft_config"), Keyword(call, call.name))
    elif call := _later_call(options, model, "use_peft", "from_pretrained"):  # adapters that were saved
        options.give("use_peft", True, Keyword(call, call.name))
        options.give("lora_r", str(unknown_at(call.place)), Keyword(call, "r"))
    if preparing := _later_call(options, model, "upcast", "prepare_model_for_kbit_training"):
        options.give("upcast", True, Keyword(preparing, "prepare_model_for_kbit_training"))
        names = ("use_gradient_checkpointing", "use_activation_checkpointing", 1)
        options.take("model_checkpointing", preparing, *names, default=True)
    enabling = ("gradient_checkpointing_enable", "activation_checkpointing_enable")
    if call := _later_call(options, model, "model_checkpointing", *enabling):
        options.give("model_checkpointing", True, Keyword(call, call.name))


def read_model(options: ScriptOptions, model: Cell) -> None:
    """transformers 5 loads the checkpoint's own type, which is bf16 for nearly every model."""
    options.give("model_name_or_path", name_of(model), Keyword(model, "pretrained_model_name_or_path"))
    options.take("dtype", model, "dtype", "torch_dtype")
    options.settings.setdefault("dtype", "float32" if model.name == "from_config" else "auto")
    options.take("attn_implementation", model, "attn_implementation")
    for name in named(model).keys() & {"num_hidden_layers", "use_kernels", "max_memory", "offload_folder", "tp_plan"}:
        options.take(name, model, name)
    if casts := [dtype for method, dtype in _CASTS.items() if called(method) in model.slots]:
        options.settings["dtype"] = casts[-1]
    if _later_call(options, model, "torch_compile", "compile"):
        options.settings["torch_compile"] = True
    if model.made_by.startswith("unsloth"):
        _read_unsloth(options, model)
    else:
        _read_quantization(options, model)
        _read_peft(options, model)
    if OTHERS in model.slots and model.made_by.startswith("unknown"):
        options.settings.setdefault("use_peft", str(model.slots[OTHERS]))

"""Stand-ins for the functions of PyTorch, transformers, TRL, peft and Unsloth whose results a script depends on."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llmplan.catalogs.readers.python.calls import Calls, Handler, called, fields_of, root_of
from llmplan.catalogs.readers.python.inputs import COMMAND_LINE, command_words, from_outside, loaded
from llmplan.catalogs.readers.python.values import OTHERS, Cell, CodePlace, Named, NotKnownError, items_of, plain, truth
from llmplan.catalogs.readers.settings import from_flags
from llmplan.engine.facts.hardware import Gpu

# What a script may read back from the classes that a parser fills (TRL 1.21, transformers 5.27).
_MODEL_DEFAULTS = {
    **dict.fromkeys(("model_name_or_path", "attn_implementation", "lora_target_modules", "lora_modules_to_save")),
    **dict.fromkeys(("use_peft", "load_in_4bit", "load_in_8bit", "use_dora", "trust_remote_code"), False),
    "lora_target_parameters": None,
    "lora_r": 16,
    "dtype": "float32",
}
_DATA_DEFAULTS = {"dataset_name": None, "dataset_config": None, "dataset_train_split": "train", "datasets": None}
_TRAINING_DEFAULTS = {"deepspeed": None, "fsdp": None, "fp16": False, "eval_strategy": "no", "do_eval": False}
_OF_MODEL = ("model_", "lora_", "bnb_", "use_bnb", "use_rslora", "torch_dtype", *_MODEL_DEFAULTS)
_WORDS = {"true": True, "false": False, "none": None}
_CAPABILITIES = {"volta": 7.0, "turing": 7.5, "ampere": 8.0, "ada": 8.9, "hopper": 9.0, "blackwell": 10.0}


def _on_model(script: Calls, call: Cell) -> Cell:
    """These change a model in place, so the model keeps the call, and stands for what it gives."""
    model = call.get(0, "model")
    if not isinstance(model, Cell):
        model = Cell("object", call.place, {OTHERS: script.unknown()}, made_by="unknown.model")
    script.heap.store(model, called(call.name), call)
    return model


def _model_method(script: Calls, call: Cell) -> Any:
    script.heap.store(call.receiver, called(call.name), call)
    return call.receiver


def _load(script: Calls, call: Cell) -> Any:
    if "PeftModel" in call.made_by and "Auto" not in call.made_by:
        return _on_model(script, call)
    script.call_outside(call)
    is_pair = call.made_by.startswith("unsloth.Fast")
    return (call, Cell("object", call.place, made_by="transformers.AutoTokenizer.from_pretrained")) if is_pair else call


def _part_of(name: str) -> Callable[[str], bool] | None:
    """The options that one of TRL's classes takes. None for the training arguments, which take the rest."""
    if name == "ModelConfig":
        return lambda option: option.startswith(_OF_MODEL) and option != "model_init_kwargs"
    if name.endswith(("ScriptArguments", "DatasetMixtureConfig")):
        return lambda option: option.startswith("dataset") and option not in ("dataset_text_field", "dataset_kwargs")
    return None


def _defaults_of(name: str) -> dict[str, Any]:
    if name == "ModelConfig":
        return dict(_MODEL_DEFAULTS)
    return dict(_DATA_DEFAULTS if _part_of(name) else _TRAINING_DEFAULTS)


def _filled(script: Calls, classes: tuple[Any, ...], given: Cell) -> tuple[Any, ...]:
    def own_fields(cls: Any) -> list[str]:
        return fields_of(cls) if isinstance(cls, Cell) else []

    bases = [(cls.made_by if isinstance(cls, Cell) else str(cls)).rpartition(".")[2] for cls in classes]
    parts = [part for part in map(_part_of, bases) if part]
    declared = {name for cls in classes for name in own_fields(cls)}
    instances = []
    for cls, base in zip(classes, bases, strict=True):
        takes = _part_of(base) or (lambda name: name not in declared and not any(part(name) for part in parts))
        names = [name for name in given.slots if name == OTHERS or name in own_fields(cls) or (base and takes(name))]
        arguments = Cell("object", script.place, {name: given.slots[name] for name in names}, dict(given.places))
        instance = script.call(cls, arguments)
        if base and isinstance(instance, Cell) and OTHERS not in given.slots:
            instance.parents += (Cell("class", script.place, _defaults_of(base)),)
        instances.append(instance)
    return tuple(instances)


def _file_of_options(script: Calls, path: object) -> Cell:
    try:
        if isinstance(options := loaded(script, str(plain(path))), Cell) and options.kind == "dict":
            return options
    except NotKnownError:
        pass
    return Cell("dict", script.place, {OTHERS: script.unknown()})


def _parse(script: Calls, call: Cell) -> Any:
    """HfArgumentParser and TrlParser."""
    classes = root_of(call).get(0, "dataclass_types")
    classes = (classes,) if isinstance(classes, Named) or getattr(classes, "kind", "") == "class" else items_of(classes)
    if call.name.endswith("_file"):
        given = _file_of_options(script, call.get(0, "json_file", "yaml_file"))
    elif call.name == "parse_dict" and isinstance(call.get(0), Cell):
        given = call.get(0)
    elif call.name in ("parse_args_into_dataclasses", "parse_args_and_config"):
        flags = from_flags(command_words(script, call.get("args")))[0]
        has_file = call.name == "parse_args_and_config" and "config" in flags
        given = _file_of_options(script, flags.pop("config")) if has_file else Cell("dict", COMMAND_LINE)
        for name, value in flags.items():
            given.slots[name] = from_outside(_WORDS.get(str(value).lower(), value), COMMAND_LINE)
            given.places[name] = COMMAND_LINE
    else:
        return script.call_outside(call)
    return (*_filled(script, classes, given), *([script.unknown()] if call.get("return_remaining_strings") else []))


def _from_model_config(made_by: str, names: dict[str, str], script: Calls, call: Cell) -> Any:
    """TRL's get_peft_config and get_quantization_config."""
    config = call.get(0)
    if not isinstance(config, Cell):
        raise NotKnownError
    switches = [truth(config.get(name)) for name in names.values() if name.startswith(("use_peft", "load_in_"))]
    if True not in switches:
        return script.unknown() if None in switches else None
    slots = {own: config.get(name) for own, name in names.items() if own != "use_peft"}
    places: dict[str, CodePlace] = {own: config.places[name] for own, name in names.items() if name in config.places}
    return Cell("object", call.place._replace(node=None), slots, places, made_by)


def _capability(gpu: Gpu) -> tuple[int, int]:
    if gpu.architecture not in _CAPABILITIES:
        raise NotKnownError
    major, minor = str(_CAPABILITIES[gpu.architecture]).split(".")
    return int(major), int(minor)


def hardware_tests(gpu: Callable[[], Gpu], gpus: Callable[[], int]) -> dict[str, Handler]:
    """PyTorch's own test for bf16 counts emulation, so only its yes is known."""
    return {
        "torch.cuda.is_available": lambda script, call: True,
        "torch.backends.mps.is_available": lambda script, call: False,
        "torch.cuda.device_count": lambda script, call: gpus(),
        "torch.distributed.get_world_size": lambda script, call: gpus(),
        "torch.cuda.get_device_capability": lambda script, call: _capability(gpu()),
        "torch.cuda.is_bf16_supported": lambda script, call: gpu().has_bf16 or script.unknown(),
        "unsloth.*.is_bfloat16_supported": lambda script, call: gpu().has_bf16,
        "unsloth.*.is_bf16_supported": lambda script, call: gpu().has_bf16,
    }


_LORA_NAMES = {name.removeprefix("lora_"): name for name in _MODEL_DEFAULTS if name.startswith(("lora_", "use_"))}
_METHODS = ("to", "cuda", "half", "bfloat16", "float", "train", "eval", "merge_and_unload")
LIBRARIES: dict[str, Handler] = {
    **{f"{package}.*.from_pretrained": _load for package in ("peft", "unsloth")},
    **{f"{package}.*.get_peft_model": _on_model for package in ("peft", "unsloth")},
    "peft.*.prepare_model_for_kbit_training": _on_model,
    "torch.compile": _on_model,
    **{
        f"trl.*.{name}": lambda script, call: (call.get(0, "model"), call.get(1, "tokenizer"), script.unknown())
        for name in ("setup_chat_format", "clone_chat_template")
    },
    **{f"from_pretrained.{name}": _model_method for name in _METHODS},
    "HfArgumentParser.*": _parse,
    "TrlParser.*": _parse,
    "trl.*.get_peft_config": partial(_from_model_config, "peft.LoraConfig", _LORA_NAMES),
    "trl.*.get_quantization_config": partial(
        _from_model_config, "transformers.BitsAndBytesConfig", {name: name for name in ("load_in_4bit", "load_in_8bit")}
    ),
    "trl.*.get_kbit_device_map": lambda script, call: None,
}

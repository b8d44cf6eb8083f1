"""Watches a script's calls, and takes down its options at the moment that it starts to train."""

import re
from contextlib import suppress
from typing import Any, NamedTuple, cast

from llmplan.catalogs.readers.python.calls import fields_of, named
from llmplan.catalogs.readers.python.values import OTHERS, Cell, NotKnownError, truth, unknown_at
from llmplan.catalogs.trainers.python.data import ScriptData, data_of
from llmplan.catalogs.trainers.python.editing import Keyword
from llmplan.catalogs.trainers.python.models import is_loader, name_of, read_adapters, read_model
from llmplan.catalogs.trainers.python.options import ScriptOptions
from llmplan.catalogs.trainers.transformers.options import TRAINER

# Where it is not (model, args, data_collator, train_dataset), each trainer's second parameter (TRL 1.21).
_SECOND = {
    **dict.fromkeys(("DPOTrainer", "KTOTrainer"), "ref_model"),
    **dict.fromkeys(("GRPOTrainer", "RLOOTrainer"), "reward_funcs"),
    **dict.fromkeys(("GKDTrainer", "DistillationTrainer"), "teacher_model"),
}
_PARTS = re.compile(
    r"model|args|(train|eval)_dataset|peft_config|processing_class|tokenizer|data_collator|callbacks|formatting_func"
    r"|(ref|teacher)_model|reward_(funcs|processing_classes)|.*metrics|quantization_config"
)
# What arguments that are not known may set, of what matters most.
_MAIN_OPTIONS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "max_steps", "num_train_epochs", "bf16"),
    *("gradient_checkpointing", "optim", "max_length"),
)
_TOKENIZING = ("()", "encode", "encode_plus", "batch_encode_plus", "apply_chat_template")
_OWN_STEP = ("compute_loss", "training_step", "create_optimizer", "get_train_dataloader")


class ScriptRun(NamedTuple):
    trainer: Cell
    options: ScriptOptions
    data: ScriptData
    loader: Cell | None
    left_out: tuple[str, ...]


def is_trainer(value: Any) -> bool:
    return isinstance(value, Cell) and bool(re.fullmatch(r"(transformers|trl|unsloth)\..*Trainer", value.made_by))


def _argument(trainer: Cell, name: str) -> Any:
    second = _SECOND.get(trainer.name)
    order = ["model", *([second, "args"] if second else ["args"])]
    order += ["train_dataset"] if second == "reward_funcs" else ["data_collator", "train_dataset"]
    return trainer.get(name, *([order.index(name)] if name in order else []))


def _read_arguments(options: ScriptOptions, trainer: Cell) -> None:
    """The fields that a subclass adds are the script's own to use, unless the Trainer has them too."""
    args = options.args
    own = {name for cls in args.parents for name in fields_of(cls) if not TRAINER.reads(name)}
    for name in (*_MAIN_OPTIONS * (OTHERS in args.slots), *(name for name in named(args) if name not in own)):
        options.take(name, args, name)
    for name in named(trainer) if not trainer.parents else ():
        if not _PARTS.fullmatch(name):
            options.take(name, trainer, name)
    if args.get("max_length", "max_seq_length", default=0) is None:
        options.settings["max_length"] = "none"


class Watcher:
    def __init__(self) -> None:
        self.runs: list[ScriptRun] = []
        self._trainers: list[Cell] = []
        self._loaders: list[Cell] = []
        self._tokenizings: list[Cell] = []
        self._data_loaders: list[Cell] = []

    def watch(self, call: Cell) -> None:
        if is_trainer(call):
            self._trainers.append(call)
        elif is_loader(call):
            self._loaders.append(call)
        elif call.name == "DataLoader":
            self._data_loaders.append(call)
        elif call.name in _TOKENIZING and call.holder("max_length") and truth(call.get("truncation")) is not False:
            self._tokenizings.append(call)
        elif call.name == "train" and is_trainer(call.receiver):
            self._take_down(call.receiver)
        elif call.name == "backward" and self._loaders and not self._trainers and not self.runs:
            self._take_down_own_loop(call)

    def finish(self) -> None:
        """A trainer that is made but not seen to start is taken as it was left."""
        for trainer in self._trainers if not self.runs else ():
            self._take_down(trainer)

    def _read_tokenizing(self, options: ScriptOptions) -> None:
        """The longest limit, or one that is not known."""

        def limit(call: Cell) -> float:
            return length if isinstance(length := call.get("max_length"), int) else float("inf")

        if call := max(self._tokenizings, key=limit, default=None):
            options.take("max_length", call, "max_length")
            if call.get("padding") == "max_length":
                options.give("padding", "max_length", Keyword(call, "padding"))

    def _read_model(self, options: ScriptOptions, trainer: Cell, model: Any) -> Cell | None:
        if is_loader(model):
            read_model(options, model)
            return cast(Cell, model)
        if isinstance(model, str) or not self._loaders:
            options.take("model_name_or_path", trainer, "model", 0)
            options.keywords["load_in_4bit"] = Keyword(trainer, "quantization_config")
            if isinstance(config := trainer.get("quantization_config"), Cell):
                options.take("load_in_4bit", config, "load_in_4bit")
            return None
        # It comes from code that could not be followed, which may have added adapters.
        read_model(options, self._loaders[0])
        options.give("use_peft", str(unknown_at(trainer.place)), Keyword(trainer, "model"))
        if len({str(name_of(loader)) for loader in self._loaders}) > 1:
            del options.settings["model_name_or_path"]
        return self._loaders[0]

    def _take_down(self, trainer: Cell) -> None:
        args = _argument(trainer, "args")
        if not isinstance(args, Cell) or not args.made_by:
            slots = {} if args is None else {OTHERS: unknown_at(trainer.place)}
            args = Cell("object", trainer.place, slots, made_by=trainer.made_by.replace("Trainer", "Config"))
        options = ScriptOptions(args)
        options.keywords["use_peft"] = Keyword(trainer, "peft_config")
        _read_arguments(options, trainer)
        given, keywords = dict(options.settings), dict(options.keywords)
        loader = self._read_model(options, trainer, _argument(trainer, "model"))
        for name in given.keys() & {"use_vllm", "vllm_gpu_memory_utilization", "torch_compile"}:
            options.give(name, given[name], keywords[name])
        if (adapters := trainer.get("peft_config")) is not None:
            read_adapters(options, adapters, Keyword(trainer, "peft_config"))
        if (teacher := _argument(trainer, "teacher_model")) is not None:
            options.give("teacher_model_name_or_path", name_of(teacher), Keyword(trainer, "teacher_model"))
        if isinstance(judge := _argument(trainer, "reward_funcs"), str) or is_loader(judge):
            options.give("reward_model_name_or_path", name_of(judge), Keyword(trainer, "reward_funcs"))
        collator = _argument(trainer, "data_collator")
        if isinstance(collator, Cell):
            options.settings.setdefault("padding_free", collator.name == "DataCollatorWithFlattening")
        if trainer.made_by.startswith("transformers"):
            self._read_tokenizing(options)
        self._add_run(trainer, options, _argument(trainer, "train_dataset"), loader)

    def _take_down_own_loop(self, backward: Cell) -> None:
        loop = Cell("object", backward.place, {OTHERS: unknown_at(backward.place)}, made_by="transformers.loop")
        options = ScriptOptions(loop)
        for name in _MAIN_OPTIONS:
            options.take(name, loop, name)
        read_model(options, self._loaders[0])
        self._read_tokenizing(options)
        for batches in self._data_loaders[:1]:
            options.take("per_device_train_batch_size", batches, "batch_size", 1, default=1)
        self._add_run(loop, options, next(iter(self._data_loaders), None), self._loaders[0])

    def _add_run(self, trainer: Cell, options: ScriptOptions, dataset: Any, loader: Cell | None) -> None:
        places = {name: place for cls in trainer.parents for name, place in cls.places.items()}
        left_out = [f"Its own `{name}` ({places[name]})" for name in _OWN_STEP if name in places]
        if options.settings.get("use_peft") is True and isinstance(_argument(trainer, "ref_model"), Cell):
            left_out.append(f"The memory of `ref_model` ({trainer.place}), which adapters don't need,")
        data = ScriptData()
        with suppress(NotKnownError):
            data = data_of(dataset)
        self.runs.append(ScriptRun(trainer, options, data, loader, tuple(left_out)))

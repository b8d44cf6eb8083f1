"""Reads the run that a Python script or a notebook starts, as TRL's options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath

from llmplan.catalogs.readers.python.notebooks import Notebook, read_notebook
from llmplan.catalogs.readers.settings import is_unresolved, without_secrets
from llmplan.catalogs.text import is_notebook, naming_file
from llmplan.catalogs.trainers.options import OptionMapping, OptionTable, is_on, switch
from llmplan.catalogs.trainers.python.following import Followed, follow
from llmplan.catalogs.trainers.python.options import ScriptOptions
from llmplan.catalogs.trainers.python.runs import ScriptRun
from llmplan.catalogs.trainers.readers import CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import ConfigReading, OptionSource
from llmplan.catalogs.trainers.transformers import options as hf
from llmplan.catalogs.trainers.trl.options import TABLE
from llmplan.catalogs.trainers.trl.reading import read_options, trainer_named
from llmplan.catalogs.trainers.unread import refuse_unread_imports
from llmplan.catalogs.trainers.unsloth import options as unsloth
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.facts.gpu_names import candidates

_MOST_NAMED = 5
_OWN_ROWS = (
    OptionMapping({"padding": "max"}, {"padding": "max_length"}),
    OptionMapping({"fp32_embeddings": True}, {"upcast": True}),
    *switch("train_vision", "finetune_vision_layers"),
)
# As nvidia-smi, PyTorch and Unsloth print a card's name.
_GPU_NAME = re.compile(r"\b(?:NVIDIA|Tesla|GeForce|Quadro|AMD Instinct) [\w -]{2,50}")
_GPU_MEMORY = re.compile(r"/\s*([0-9]{4,6})MiB|, ([0-9]{4,6}) MiB|[Mm]ax memory\W+([0-9]{1,3}\.[0-9]+) GB")


def _table(run: ScriptRun) -> OptionTable:
    """The defaults are those of the class that holds the arguments."""
    table = replace(TABLE, rows=(*_OWN_ROWS, *TABLE.rows), presets=hf.FSDP_PRESETS, folders=(*TABLE.folders, "python"))
    if run.options.args.made_by.startswith("transformers"):
        label = unsloth.LABEL if run.options.is_unsloth else hf.TRAINER.label
        return replace(table, label=label, defaults={**hf.DEFAULTS, "fp32_embeddings": False})
    return replace(table, label=unsloth.LABEL, defaults=unsloth.DEFAULTS) if run.options.is_unsloth else table


def _settle_pairs(options: ScriptOptions) -> None:
    """Where the model and the arguments each have a say."""
    settings = options.settings
    on_model = settings.pop("model_checkpointing", None)
    if is_on(on_model) and settings.get("gradient_checkpointing") is not True:  # the Trainer never turns it off
        options.give("gradient_checkpointing", on_model, options.keywords["model_checkpointing"])
    if "max_seq_length" in settings:
        options.give("max_length", settings.pop("max_seq_length"), options.keywords["max_seq_length"])
    if loaded := settings.pop("loaded_length", None):
        given = settings.get("max_length")
        if given in (None, "none") or (isinstance(given, int) and isinstance(loaded, int) and given >= loaded):
            options.give("max_length", loaded, options.keywords["loaded_length"])


def _read_precision(reading: ConfigReading, source: OptionSource, run: ScriptRun) -> None:
    """Without bf16 or fp16 there is no autocast, and the weights' own type decides."""
    settings, values = source.settings, reading.values
    is_mixed = any(is_on(settings.get(name)) for name in ("bf16", "fp16"))
    has_trl_default = not run.options.args.made_by.startswith("transformers") and "bf16" not in settings
    if is_mixed or has_trl_default or "precision" in reading.unresolved or run.options.is_unsloth:
        if run.options.is_unsloth and not is_mixed:
            values.pop("precision", None)
        return
    dtype = str(settings.get("dtype", "float32"))
    if dtype in ("auto", "bfloat16") and reading.gpu().has_bf16:
        reading.assume("precision", "pure-bf16", "neither bf16 nor fp16 is set, so it trains the weights as loaded")
    elif dtype != "float32" or values.get("method") == "qlora":
        reading.assume("precision", "fp16", "neither bf16 nor fp16 is set, and the weights are loaded in 16 bits")
    else:
        reading.default("precision", "fp32", "neither bf16 nor fp16 is set")


def _read_data(reading: ConfigReading, run: ScriptRun) -> None:
    data = run.data
    for name, split in data.sets:
        reading.add_data(name, split=split, most_rows=data.most_rows)
    if data.most_rows:
        reading.cap_examples(data.most_rows, "select")
    if 0 < data.held_out < 1 and "eval_micro_batch" in reading.values:
        reading.values["eval_examples"] = data.held_out
    elif data.held_out or data.is_filtered:
        reading.assumed.append("The script keeps only some of its data. All of it is counted, unless you set examples.")


def _note_gaps(reading: ConfigReading, followed: Followed, text: str) -> None:
    script, run = followed.script, followed.runs[0]
    reading.ignored += followed.faults[:_MOST_NAMED]
    reading.ignored += [f"{what} is not taken into account." for what in run.left_out]
    for path in list(dict.fromkeys(script.missing_files))[:_MOST_NAMED]:
        if re.search(r"\.(ya?ml|toml)$|conf", path):
            reading.ignored.append(fmt.printable(f"{path} can't be opened from here."))
    handed = (call for call in script.unread_calls if any(value is run.loader for value in call.slots.values()))
    reading.ignored += [f"The model is handed to code that was not read, at {call.place}." for call in handed]
    if re.search(r"\.requires_grad(_\(|\s*=[^=])", text):
        reading.ignored.append("Weights that the script freezes or thaws itself are not taken into account.")
    if len({repr(each.options.settings) for each in followed.runs}) > 1:
        reading.assumed.append(f"The script may start several runs, and this is the first, at {run.trainer.place}.")


def _read_launch(reading: ConfigReading, followed: Followed) -> None:
    environment, loader = followed.environment, followed.runs[0].loader
    reading.environment = {**reading.environment, **environment}
    if not reading.is_launch_known:
        reading.default("gpus", 1, "nothing shows a launcher. With more, each is taken to hold a copy of the model")
        reading.is_launch_known = True
    if loader and loader.get("device_map") in ("auto", "balanced", "sequential") and reading.gpu_count() > 1:
        reading.ignored.append(
            f"`device_map` ({loader.place}) splits one model over the GPUs, which then take turns. "
            "That is not planned; take it out, and start one process for each GPU."
        )


def _read_run(reading: ConfigReading, followed: Followed, text: str) -> None:
    run = followed.runs[0]
    options, is_trl = run.options, not run.trainer.made_by.startswith("transformers")
    reading.tool = "unsloth" if options.is_unsloth else "trl" if is_trl else "trainer"
    _read_launch(reading, followed)
    _settle_pairs(options)
    options.settings = without_secrets(options.settings)
    reading.never_cuts = options.settings.get("max_length", None if is_trl else "none") == "none"
    source = reading.take(_table(run), options.settings, "python", code=options)
    if is_unresolved(source.settings.get("load_in_4bit")) and reading.values.get("method") == "lora":
        del reading.values["method"]
        reading.unresolved.add("method")
    _read_precision(reading, source, run)
    named = trainer_named(run.trainer.name.removesuffix("Trainer")) or "sft"
    if options.is_unsloth:
        reading.values |= {"framework": "unsloth", "fused_kernels": True, "fused_loss": True}
    read_options(reading, source, named, is_trl=is_trl)
    if run.loader and "SequenceClassification" in run.loader.made_by and not is_trl:
        reading.values["objective"] = "classify"
    if options.is_unsloth:
        unsloth.read_consequences(reading, source)
    _read_data(reading, run)
    _note_gaps(reading, followed, text)


def _read_gpu(reading: ConfigReading, notebook: Notebook) -> None:
    """The saved output shows the card that ran it. The metadata only says what Colab or Kaggle would be asked for."""
    memory = _GPU_MEMORY.search(notebook.output)
    gib = memory and (float(memory[3]) if memory[3] else int(memory[1] or memory[2]) / 1024)
    printed = (candidates(reading.catalog, [name[0]], gib or None) for name in _GPU_NAME.finditer(notebook.output))
    in_metadata = re.sub("(?i)nvidia|tesla", " ", notebook.gpu_in_metadata)
    if found := next(filter(None, islice(printed, _MOST_NAMED)), None):
        reading.assume("gpu", found[0], "the notebook's saved output names it")
    elif found := candidates(reading.catalog, [in_metadata]):
        reading.assume("gpu", found[0], "the notebook's metadata names it")


def _followed(reading: ConfigReading, cells: Mapping[str, str], words: Sequence[str]) -> Followed:
    refuse_unread_imports("\n".join(cells.values()))
    return follow(reading, cells, words)


def _read_file(reading: ConfigReading, config: ConfigFile) -> None:
    notebook = read_notebook(config.text) if is_notebook(reading.path) else None
    cells = notebook.cells if notebook else {"": config.text}
    if notebook:
        reading.written_files = {**reading.written_files, **notebook.files}
        _read_gpu(reading, notebook)
    reading.values["gpus"] = 1
    followed = _followed(reading, cells, [str(reading.path.absolute())])
    del reading.values["gpus"]
    if followed.runs:
        _read_run(reading, followed, "".join(cells.values()))
    elif notebook and re.search(r"train|\.py\b|\b(trl|swift|tune) ", notebook.shell):
        from llmplan.catalogs.trainers.scripts import read_script  # which lists this file's readers

        read_script(reading, notebook.shell)
    else:
        reason = "found no training in it: no trainer of transformers or TRL is made, and no model is stepped"
        raise InputError(". ".join([reason, *followed.faults[:1]]))


def _script_named(reading: ConfigReading, words: list[str]) -> tuple[str, str]:
    """Its path and its text, which is empty unless it may train."""
    path = words[0] if words[0].endswith(".py") else f"{words[0].replace('.', '/')}.py"
    found, text = reading.find(path), reading.text_at(path) or ""
    return str(found or path), text if re.search(r"[Tt]rain|backward", text) else ""


def _follow_command(reading: ConfigReading, words: list[str]) -> tuple[Followed | None, str]:
    path, text = _script_named(reading, words)
    name = PurePosixPath(path).name
    with naming_file(name):
        return (_followed(reading, {name: text}, [path, *words[1:]]) if text else None), text


def _starts_training(reading: ConfigReading, words: list[str]) -> bool:
    """A script whose model can't be found is left to its flags, if they name one."""
    followed, _ = _follow_command(reading, words)
    if followed is None or not followed.runs:
        return False
    model = str(followed.runs[0].options.settings.get("model_name_or_path", "$("))
    return not is_unresolved(model.rpartition("/")[2]) or not any("--model_name_or_path" in word for word in words)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    followed, text = _follow_command(reading, words)
    if followed is None or not followed.runs:
        raise InputError(f"on these GPUs, {words[0]} starts no training")
    _read_run(reading, followed, text)


_LABEL = "a Python script"
READERS = (
    ConfigReader(_LABEL, lambda config: config.syntax == "python", _read_file, rank=1),
    CommandReader(_LABEL, r"\S+\.py\b|[\w.]+( |$)", _read_command, rank=2, accepts=_starts_training),
)

"""Tells which tool a file is for, and reads it."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from llmplan.catalogs.data.builtin import builtin_catalog
from llmplan.catalogs.text import (
    MAX_DOCUMENT_BYTES,
    MAX_NOTEBOOK_BYTES,
    PYTHON,
    decode,
    is_notebook,
    naming_file,
    parse_toml,
    read_bytes,
)
from llmplan.catalogs.trainers.reading import ConfigReading, Edits, Hardware, Imported
from llmplan.catalogs.trainers.values import ALLOCATOR_VARIABLE, EXPANDABLE_SEGMENTS, FILL_IN, PLANNED_KEYS_MARK
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS, MODEL_KEYS
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.questions.data_set import keys_for_sizes

_SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm", ".slrm", ".sub", ".job", ".args")
_DOCUMENTS = (".yaml", ".yml", ".json", ".py", ".ipynb")
_MOST_SETS_NAMED = 6
_TOML_TABLE = re.compile(r"(?m)^[ \t]*\[\s*(model|training|parallelism|job)\s*\]")


def _is_script(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in _SCRIPTS or (suffix not in _DOCUMENTS and bool(re.match(r"\s*#(!(?!.*python)|SBATCH)", text)))


def is_trainer_config(path: Path) -> bool:
    """Whether it is for read_config, and not a scenario."""
    if path.suffix.lower() in (*_SCRIPTS, *_DOCUMENTS):
        return True
    with suppress(InputError, OSError):
        text = decode(read_bytes(path)) if path.is_file() else ""  # a pipe can be read only once
        return _is_script(path, text) or bool(_TOML_TABLE.search(text) or PYTHON.search(text[:2000]))
    return False


def _missing(reading: ConfigReading) -> tuple[str, ...]:
    values = reading.values
    is_given = {
        "model": "model" in values or "layers" in values,
        "gpu": "gpu" in values,
        "gpus": "gpus" in values,
        "seq_len": "seq_len" in values,
        "examples": "steps" in values or "tokens" in values,
        "tokens_per_example": values.get("packing", False) and ("steps" in values or "tokens" in values),
    }
    return tuple(key for key, given in is_given.items() if not given)


def _gpus_from_batch(reading: ConfigReading) -> None:
    """A batch that is the product of its parts, or too small for the usual GPUs, tells how many there are."""
    values = reading.values
    if not {"global_batch", "micro_batch"} <= values.keys() or not isinstance(values["global_batch"], int):
        return
    dp = values["global_batch"] // (values["micro_batch"] * values.get("accumulation", 1))
    gpus = dp * math.prod(values.get(axis, 1) for axis in ("tp", "pp", "cp"))
    if gpus and ("accumulation" in values or gpus < Scenario().gpus):
        reading.default("gpus", gpus, "what the batch sizes multiply out to")


def _model_folder(reading: ConfigReading) -> Path:
    """Where the model's path starts from; the config's own folder if it leads nowhere."""
    model = reading.values.get("model")
    if model is not None and (found := reading.find(model)):
        for start in (Path(), *reading.path.absolute().parents):
            if start / model == found:
                return start
    return reading.path.parent


def _size_data(reading: ConfigReading) -> None:
    """Files are measured later, and any published sets are then counted with them."""
    sizes, cap = [each.size for each in reading.published_sets], reading.max_examples
    if sizes and not reading.data_files:
        scenario = Scenario(**{key: reading.values.get(key) for key in ("objective", "steps", "max_prompt_tokens")})
        keys = keys_for_sizes(sizes, scenario, cap)
        if reading.uncounted_sets and cap:
            keys.pop("examples", None)
        reading.values |= {key: value for key, value in keys.items() if not reading.has(key)}
    if cap:
        reading.default("examples", cap, f"the most that `{reading.max_examples_option}` allows; there may be fewer")


def _data_notes(reading: ConfigReading) -> tuple[str, ...]:
    notes = [each.note for each in reading.published_sets]
    if (uncounted := reading.uncounted_sets) and reading.values.keys().isdisjoint(("steps", "tokens")):
        names = fmt.listed(fmt.first_of([quoted(name, 100) for name in uncounted], _MOST_SETS_NAMED), "and")
        notes.append(f"Not counted, as no such data file is here and its size is not known: {names}.")
    return tuple(notes)


def _datasets(reading: ConfigReading) -> tuple[str, ...]:
    on_hub = (each.hub_id for each in reading.published_sets)
    return *(str(path.absolute()) for path in reading.data_files), *on_hub, *reading.uncounted_sets


def _read_planned_keys(reading: ConfigReading, text: str) -> None:
    """An export's comments hold the keys that no option of its trainer does, such as the GPU and the data's lengths."""
    if not (lines := re.findall(rf"(?m)^{re.escape(PLANNED_KEYS_MARK)}(.*)", text)):
        return
    values = reading.values
    for key in (key for key in MODEL_KEYS if values.get(key) == FILL_IN):
        del values[key]
    planned = Scenario(**parse_toml("\n".join(lines))).given()
    values |= {key: value for key, value in planned.items() if not reading.has(key) or key == "response_tokens"}
    reading.data_files, reading.published_sets, reading.uncounted_sets = [], [], []  # its own prepared copy


def _read_allocator(reading: ConfigReading) -> None:
    settings = (reading.environment.get(name, "") for name in ("PYTORCH_ALLOC_CONF", ALLOCATOR_VARIABLE))
    if any(EXPANDABLE_SEGMENTS in text.replace(" ", "") for text in settings):
        reading.values["expandable_segments"] = True


def _name_own_framework(reading: ConfigReading) -> None:
    """A tool's sharding is read as the Trainer's. Where the tool is a framework itself, that becomes `sharding`."""
    values, own = reading.values, reading.catalog.frameworks.get(reading.tool)
    if own and own.shardings and (library := values.get("framework")) in (own.based_on, *dict(own.shardings)):
        values["framework"] = own.name
        if library != own.based_on or values.get("zero"):
            values["sharding"] = "fsdp" if library == own.based_on else library


def _without_idle(values: dict[str, Any]) -> dict[str, Any]:
    """Options that the tool itself would ignore."""
    method, idle = values.get("method"), set[str]()
    if method == "full":
        idle |= {"train_embeddings", *(key for key in values if key.startswith("lora_"))}
    has_reference = values.get("reference", values.get("objective") == "dpo")
    is_cast = values.get("sharding") == "deepspeed" and values.get("base_precision") == "fp32"
    if method == "qlora" or (method == "full" and not has_reference) or is_cast:
        idle.add("base_precision")
    return {key: value for key, value in values.items() if key not in idle}


def _rereader(reading: ConfigReading, text: str) -> Callable[[Edits, Hardware], Imported]:
    """It keeps its answers, as the app asks at every key."""
    known: dict[str, Imported] = {}

    def reread(edits: Edits, hardware: Hardware) -> Imported:
        if (key := repr((edits, hardware))) not in known:
            again = ConfigReading(
                reading.path, reading.catalog, edits, hardware, written_files=reading.written_files, kept=reading.kept
            )
            known[key] = _read(again, text)
        return known[key]

    return reread


def _needs_epochs(reading: ConfigReading, values: Mapping[str, Any]) -> bool:
    """They make it a fine-tune, of unknown size or of so many steps, and no pretraining."""
    if reading.may_pretrain or "tokens" in values:
        return False
    return "steps" not in values or (
        bool(_datasets(reading)) and Scenario(objective=values.get("objective")).objective_kind.is_plain
    )


def _imported(reading: ConfigReading, text: str) -> Imported:
    _read_planned_keys(reading, text)
    _gpus_from_batch(reading)
    _size_data(reading)
    _read_allocator(reading)
    _name_own_framework(reading)
    values = {key: value for key, value in reading.values.items() if key in KEYS}  # less any sizes on the way to keys
    if "global_batch" in values:
        values.pop("accumulation", None)
    if "steps" in values:
        values.pop("epochs", None)
    if _needs_epochs(reading, values):
        values.setdefault("epochs", 1)
    return Imported(
        tool=reading.tool,
        label=reading.sources[0].table.label,
        path=reading.path,
        scenario=Scenario(**_without_idle(values)),
        assumed=tuple(dict.fromkeys(reading.assumed)),
        ignored=reading.all_ignored(),
        missing=_missing(reading),
        folder=_model_folder(reading),
        data_files=tuple(reading.data_files),
        max_examples=reading.max_examples,
        reread=_rereader(reading, text),
        sources=tuple(reading.sources),
        unresolved=frozenset(reading.unresolved - values.keys()),
        published_sizes=tuple(each.size for each in reading.published_sets),
        shards_bf16_weights=reading.shards_bf16_weights,
        data_notes=_data_notes(reading),
        hardware=reading.hardware,
        follows_hardware=reading.follows_hardware,
        never_cuts=reading.never_cuts,
        columns=reading.columns,
        text=text,
        other_texts=reading.texts,
        start_folder=reading.start_folder or Path(),
        datasets=_datasets(reading),
    )


def _read(reading: ConfigReading, text: str) -> Imported:
    # Imported here, so that a command that opens no config doesn't pay for the tables and the parsers.
    from llmplan.catalogs.trainers.documents import read_document

    if _is_script(reading.path, text):
        from llmplan.catalogs.trainers.scripts import read_script

        read_script(reading, text)
    else:
        read_document(reading, text, reading.path.suffix.lower())
    return _imported(reading, text)


def read_config(path: Path, catalog: Catalog | None = None) -> Imported:
    """A trainer's config or launch script as a scenario. The file is only read, and a script is never run."""
    with naming_file(path):
        text = decode(read_bytes(path, MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_DOCUMENT_BYTES))
        if not text.strip():
            raise InputError("the file is empty")
        return _read(ConfigReading(path, catalog or builtin_catalog()), text)


def read_texts(texts: Mapping[str, str], folder: Path, catalog: Catalog) -> Imported:
    """The first of these files, as it would be read if they all lay in this folder."""
    name, text = next(iter(texts.items()))
    return _read(ConfigReading(folder / name, catalog, written_files=texts), text)

"""Tells which tool a file is for, and reads it."""

import math
import re
from contextlib import suppress
from pathlib import Path

from llmplan.catalogs.builtin import builtin_catalog
from llmplan.catalogs.text import decode, naming_file, read_bytes
from llmplan.catalogs.trainers.reading import Imported, Reading
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.scenario import Scenario

_SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm", ".slrm", ".sub", ".job", ".args")
_DOCUMENTS = (".yaml", ".yml", ".json", ".py")
_TORCHTITAN_TABLE = re.compile(r"(?m)^[ \t]*\[\s*(model|training|parallelism|job)\s*\]")


def _is_script(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in _SCRIPTS or (suffix not in _DOCUMENTS and bool(re.match(r"\s*#(!|SBATCH)", text)))


def is_trainer_config(path: Path) -> bool:
    """Whether it is for read_config, and not a scenario."""
    if path.suffix.lower() in (*_SCRIPTS, *_DOCUMENTS):
        return True
    with suppress(InputError, OSError):
        text = decode(read_bytes(path)) if path.is_file() else ""  # a pipe can be read only once
        return _is_script(path, text) or bool(_TORCHTITAN_TABLE.search(text))
    return False


def _missing(reading: Reading) -> tuple[str, ...]:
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


def _gpus_from_batch(reading: Reading) -> None:
    """A batch that is the product of its parts, or too small for the usual GPUs, tells how many there are."""
    values = reading.values
    if not {"global_batch", "micro_batch"} <= values.keys() or not isinstance(values["global_batch"], int):
        return
    dp = values["global_batch"] // (values["micro_batch"] * values.get("accumulation", 1))
    gpus = dp * math.prod(values.get(axis, 1) for axis in ("tp", "pp", "cp"))
    if gpus and ("accumulation" in values or gpus < Scenario().gpus):
        reading.default("gpus", gpus, "what the batch sizes multiply out to")


def _model_folder(reading: Reading) -> Path:
    """Where the model's path starts from; the config's own folder if it leads nowhere."""
    model = reading.values.get("model")
    if model is not None and (found := reading.find(model)):
        for start in (Path(), *reading.path.absolute().parents):
            if start / model == found:
                return start
    return reading.path.parent


def _imported(reading: Reading) -> Imported:
    _gpus_from_batch(reading)
    values = {key: value for key, value in reading.values.items() if key in KEYS}  # less any sizes on the way to keys
    if "global_batch" in values:
        values.pop("accumulation", None)
    if "steps" in values:
        values.pop("epochs", None)
    if values.get("method") == "full":
        values = {key: value for key, value in values.items() if not key.startswith("lora_")}
    return Imported(
        tool=reading.tool,
        label=reading.sources[0].table.label,
        path=reading.path,
        scenario=Scenario(**values),
        assumed=tuple(reading.assumed),
        ignored=reading.all_ignored(),
        missing=_missing(reading),
        folder=_model_folder(reading),
        data_files=tuple(reading.data_files),
        max_examples=reading.max_examples,
        sources=tuple(reading.sources),
        counted_on=tuple(reading.counted_on),
        unresolved=frozenset(reading.unresolved),
    )


def read_config(path: Path, catalog: Catalog | None = None) -> Imported:
    """A trainer's config or launch script as a scenario. The file is only read, and a script is never run."""
    # Imported here, so that a command that opens no config doesn't pay for the tables and the parsers.
    from llmplan.catalogs.trainers.tools.documents import read_document

    reading = Reading(path, catalog or builtin_catalog())
    with naming_file(path):
        text = decode(read_bytes(path))
        if not text.strip():
            raise InputError("the file is empty")
        if _is_script(path, text):
            from llmplan.catalogs.trainers.scripts import read_script

            read_script(reading, text)
        else:
            read_document(reading, text, path.suffix.lower())
        return _imported(reading)

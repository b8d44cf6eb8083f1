"""Everything known about the world, handed to the engine as a value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import TypeVar

from llmplan.engine.errors import InputError, closest, quoted
from llmplan.engine.facts.constants import Calibration
from llmplan.engine.facts.frameworks import Framework
from llmplan.engine.facts.hardware import Gpu, Partition
from llmplan.engine.facts.site import Site
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.names import folded, looks_like_size
from llmplan.engine.model.shape import Model

DEFAULT_MODEL = "llama-3.1-8b"
DEFAULT_GPU = "h100-sxm"

Named = TypeVar("Named", bound=Gpu | Model)


def _index(entries: Mapping[str, Named]) -> dict[str, list[str]]:
    """Folded names to ids. An id beats an alias; an alias that several share is a question."""
    index: dict[str, list[str]] = {}
    for key, entry in entries.items():
        for name in set(map(folded, (entry.name, *entry.aliases))):
            index.setdefault(name, []).append(key)
    return index | {folded(key): [key] for key in entries}


def _find(text: str, key: str, entries: Mapping[str, Named], index: dict[str, list[str]], hint: str) -> Named:
    ids = index.get(folded(text), [])
    if len(ids) == 1:
        return entries[ids[0]]
    if ids:
        raise InputError(f"is {quoted(text)} {listed(ids)}?", key)
    longer = [name for name in entries if len(folded(text)) > 2 and folded(text) in folded(name)]
    guesses = longer[:4] or index.get(closest(folded(text), index) or "")
    advice = f"did you mean {listed(guesses)}?" if guesses else hint
    raise InputError(f"unknown {key} {quoted(text)}; {advice}", key)


@dataclass(frozen=True)
class Catalog:
    gpus: Mapping[str, Gpu]
    models: Mapping[str, Model]
    frameworks: Mapping[str, Framework]
    calibration: Calibration
    site: Site = field(default_factory=Site)
    site_priced: frozenset[str] = frozenset()  # GPUs whose price the user or the site gave
    gpu_of_gres: Mapping[str, str] = field(default_factory=dict)
    gpu_of_partition: Mapping[str, str] = field(default_factory=dict)
    outside_models: Mapping[str, Model] = field(default_factory=dict)  # by the text that named them
    partitions: tuple[Partition, ...] | None = None  # None: the cluster has not been read
    today: date | None = None

    @cached_property
    def _gpu_index(self) -> dict[str, list[str]]:
        return _index(self.gpus)

    @cached_property
    def _model_index(self) -> dict[str, list[str]]:
        return _index(self.models)

    def gpu(self, text: str) -> Gpu:
        bare = folded(text).removeprefix("nvidia").removeprefix("amd").removeprefix("intel")
        name = bare if bare in self._gpu_index and folded(text) not in self._gpu_index else text
        return _find(name, "gpu", self.gpus, self._gpu_index, "llmplan gpus --all lists them")

    def has_model(self, text: str) -> bool:
        return "/" not in text and folded(text) in self._model_index

    def model(self, text: str) -> Model:
        if text in self.outside_models:
            return self.outside_models[text]
        # A hub id that is not in the local cache may still be a model of the catalog.
        owner, _, name = text.partition("/")
        is_hub_id = bool(name) and owner not in ("", ".", "..", "~") and self.has_model(name)
        if not is_hub_id and ("/" in text or text.lower().endswith(".json")):
            raise InputError(f"{quoted(text, 200)} is not a file or folder, nor in the Hugging Face cache", "model")
        if looks_like_size(text) and not self.has_model(text):
            raise InputError(f"{quoted(text)} is a size, so it goes in params", "model")
        hint = "llmplan models lists them, or give a config.json"
        return _find(name if is_hub_id else text, "model", self.models, self._model_index, hint)

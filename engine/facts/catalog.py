"""Everything known about the world, handed to the engine as a value."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.constants import Calibration
from llmplan.engine.facts.hardware import Gpu, Partition
from llmplan.engine.facts.models import as_models
from llmplan.engine.facts.site import Site
from llmplan.engine.facts.site_runs import SiteRuns
from llmplan.engine.formatting import listed
from llmplan.engine.frameworks import Framework
from llmplan.engine.inputs.kinds import choice
from llmplan.engine.inputs.names import (
    base_names,
    folded,
    looks_like_size,
    may_mean,
    plain_name,
    sizes_in,
    unplannable_kind,
)
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.shape import Model

if TYPE_CHECKING:
    from llmplan.engine.facts.market import Market
    from llmplan.engine.jobs.limits import Limits
    from llmplan.engine.model.image_rules import ImageRule

DEFAULT_MODEL = "llama-3.1-8b"
DEFAULT_GPU = "h100-sxm"
_MOST_GUESSES = 4


class _Index:
    """Ids by any of their names. An id beats an alias; an alias that several share is a question."""

    def __init__(self, ids: Collection[str], other_names: Callable[[str], Iterable[str]]) -> None:
        self._ids, self._other_names = ids, other_names
        self._by_id = {folded(key): [key] for key in ids}

    @cached_property
    def _names(self) -> dict[str, tuple[str, ...]]:
        return {key: (key, *self._other_names(key)) for key in self._ids}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for key, names in self._names.items():
            for name in set(map(folded, names)):
                index.setdefault(name, []).append(key)
        return index

    def _has_sizes(self, key: str, sizes: set[str]) -> bool:
        return sizes <= sizes_in(key) or sizes <= sizes_in(" ".join(self._names[key]))

    def matches(self, text: str) -> list[str]:
        ids = self._by_id.get(folded(text)) or self._by_name.get(folded(text), [])
        return [key for key in ids if not sizes_in(key) or self._has_sizes(key, sizes_in(text))]

    def guesses(self, text: str) -> list[str]:
        by_id = [key for key in self._ids if may_mean(text, key)]
        spelt_so = [key for key in by_id if folded(text) in folded(key)]
        if by_id:
            return spelt_so or by_id
        return [key for key, names in self._names.items() if any(may_mean(text, name) for name in names)]

    def with_one_digit_less(self, text: str) -> list[str]:
        """`h1000` is a slip, as no H card has four digits. `a1000` may be a card, as the A4000 is."""
        match = re.fullmatch(r"([a-z]+)(\d*(\d))\3", folded(text))
        if not match or any(re.search(rf"\b{match[1]}\d{{{len(match[2]) + 1}}}", key) for key in self._ids):
            return []
        return self.matches(match[1] + match[2])


def _only(ids: list[str], text: str, key: str) -> str:
    if len(ids) > 1:
        raise InputError(f"is {quoted(text)} {listed(ids)}?", key)
    return ids[0]


def _advice(guesses: list[str], otherwise: str) -> str:
    return f"did you mean {listed(guesses[:_MOST_GUESSES])}?" if guesses else otherwise


@dataclass(frozen=True)
class Catalog:
    gpus: Mapping[str, Gpu]
    models: Mapping[str, Model]
    frameworks: Mapping[str, Framework]
    limits_of: Callable[[Framework], "Limits"]
    calibration: Calibration
    image_rule: Callable[[str], "ImageRule | None"]  # of a family of models
    market_of: Callable[[str], "Market | None"]  # of a GPU, by its id
    site: Site = field(default_factory=Site)
    site_priced: frozenset[str] = frozenset()  # GPUs whose price the user or the site gave
    gpu_of_gres: Mapping[str, str] = field(default_factory=dict)
    gpu_of_partition: Mapping[str, str] = field(default_factory=dict)
    defaults: Scenario = field(default_factory=Scenario)  # the site's
    partition_defaults: Mapping[str, Scenario] = field(default_factory=dict)  # by its name in lower case
    outside_models: Mapping[str, Model] = field(default_factory=dict)  # by the text that named them
    partitions: tuple[Partition, ...] | None = None  # None: the cluster has not been read
    cluster_problem: str = ""  # why it could not be
    today: date | None = None
    site_runs: SiteRuns = field(default_factory=SiteRuns)

    @cached_property
    def _gpu_index(self) -> _Index:
        return _Index(self.gpus, lambda key: (self.gpus[key].name, *self.gpus[key].aliases))

    @cached_property
    def _model_index(self) -> _Index:
        return _Index(self.models, as_models(self.models).names)

    def for_measured_runs(self) -> "Catalog":
        """A run that was made is as its row says, and is held against the built-in model."""
        return replace(self, site_runs=SiteRuns(), defaults=Scenario(), partition_defaults={})

    def framework(self, text: str) -> Framework:
        return self.frameworks[choice(*self.frameworks).parse(text, "framework")]

    def gpu(self, text: str) -> Gpu:
        bare = re.sub(r"(?i)^\W*(nvidia|amd|intel)", "", text)
        if ids := self._gpu_index.matches(text) or self._gpu_index.matches(bare):
            return self.gpus[_only(ids, text, "gpu")]
        if size := re.fullmatch(r"(?i)\s*([0-9]{1,3}) ?gi?b?\s*", text):
            alike = [each.id for each in self.gpus.values() if each.memory_gb == int(size[1])]
            raise InputError(
                f"which card of {size[1]} GB? {fmt.listed(alike) or 'llmplan gpus --all lists them'}", "gpu"
            )
        guesses = self._gpu_index.guesses(bare) or self._gpu_index.with_one_digit_less(bare)
        advice = _advice(guesses, "llmplan gpus --all lists them, and docs/site.md says how to add your own")
        raise InputError(f"unknown gpu {quoted(text)}; {advice}", "gpu")

    def has_model(self, text: str) -> bool:
        return "/" not in text and bool(self._model_index.matches(text))

    def models_named(self, text: str) -> list[str]:
        """The ids that a name, a hub id or a path may stand for; a tuned or quantised variant is its base model."""
        names = [text] if self.has_model(text) else base_names(text)
        return next(filter(None, map(self._model_index.matches, names)), [])

    def advice_on_path(self, text: str) -> str:
        """For a path or a hub id that leads to no model."""
        return _advice(self._model_index.guesses(plain_name(text)), "give its config.json, or set params")

    def model(self, text: str) -> Model:
        if text in self.outside_models:
            return self.outside_models[text]
        if ids := self.models_named(text):
            return self.models[_only(ids, text, "model")]
        if looks_like_size(text):
            raise InputError(f"{quoted(text)} is a size, so it goes in params", "model")
        if kind := unplannable_kind(text):
            raise InputError(f"{quoted(text)} is {kind}, which llmplan can't plan", "model")
        if "/" in text or text.lower().endswith(".json"):
            reason = f"{quoted(text, 200)} is not a file or folder, nor in the Hugging Face cache or the catalog"
            raise InputError(f"{reason}; {self.advice_on_path(text)}", "model")
        advice = _advice(
            self._model_index.guesses(plain_name(text)), "llmplan models lists them, or give a config.json"
        )
        raise InputError(f"unknown model {quoted(text)}; {advice}", "model")

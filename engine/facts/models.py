"""The catalog's GPUs and models, each built when it is first asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model


class Label(NamedTuple):
    """What a list shows of a model."""

    names: tuple[str, ...]
    params: int
    active_params: int


def label_of(model: Model) -> Label:
    counts = count_params(model.shape)
    return Label(model.names, counts.total, counts.active)


_Entry = TypeVar("_Entry")


class Lazy(Mapping[str, _Entry]):
    def __init__(self, ids: Iterable[str], load: Callable[[str], _Entry]) -> None:
        self._built: dict[str, _Entry | None] = dict.fromkeys(ids)
        self._load = load

    def __getitem__(self, key: str) -> _Entry:
        entry = self._built[key] = self._built[key] or self._load(key)
        return entry

    def __contains__(self, key: object) -> bool:
        return key in self._built

    def __iter__(self) -> Iterator[str]:
        return iter(self._built)

    def __len__(self) -> int:
        return len(self._built)


class Models(Lazy[Model]):
    """`label` costs much less than `load`."""

    def __init__(self, ids: Iterable[str], load: Callable[[str], Model], label: Callable[[str], Label]) -> None:
        super().__init__(ids, load)
        self._label = label

    def label(self, key: str) -> Label:
        return label_of(model) if (model := self._built[key]) else self._label(key)

    def names(self, key: str) -> tuple[str, ...]:
        return model.names if (model := self._built[key]) else self._label(key).names

    def with_model(self, model: Model) -> "Models":
        models = Models((), self._load, self._label)
        models._built = self._built | {model.id: model}
        return models


def as_models(models: Mapping[str, Model]) -> Models:
    if isinstance(models, Models):
        return models
    return Models(models, models.__getitem__, lambda key: label_of(models[key]))

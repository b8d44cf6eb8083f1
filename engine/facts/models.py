"""The catalog's models, each built when it is first asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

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


class Models(Mapping[str, Model]):
    """`label` costs much less than `load`."""

    def __init__(self, ids: Iterable[str], load: Callable[[str], Model], label: Callable[[str], Label]) -> None:
        self._models: dict[str, Model | None] = dict.fromkeys(ids)
        self._load, self._label = load, label

    def __getitem__(self, key: str) -> Model:
        model = self._models[key] = self._models[key] or self._load(key)
        return model

    def __contains__(self, key: object) -> bool:
        return key in self._models

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def label(self, key: str) -> Label:
        return label_of(model) if (model := self._models[key]) else self._label(key)

    def names(self, key: str) -> tuple[str, ...]:
        return model.names if (model := self._models[key]) else self._label(key).names

    def with_model(self, model: Model) -> "Models":
        models = Models((), self._load, self._label)
        models._models = self._models | {model.id: model}
        return models


def as_models(models: Mapping[str, Model]) -> Models:
    if isinstance(models, Models):
        return models
    return Models(models, models.__getitem__, lambda key: label_of(models[key]))

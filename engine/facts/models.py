"""The catalog's models, each built when it is first asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from llmplan.engine.model.shape import Model


class Models(Mapping[str, Model]):
    """`names_of` gives a model's names, at much less cost than `load` gives the model."""

    def __init__(
        self, ids: Iterable[str], load: Callable[[str], Model], names_of: Callable[[str], Iterable[str]]
    ) -> None:
        self._models: dict[str, Model | None] = dict.fromkeys(ids)
        self._load, self._names_of = load, names_of

    def __getitem__(self, key: str) -> Model:
        model = self._models[key] = self._models[key] or self._load(key)
        return model

    def __contains__(self, key: object) -> bool:
        return key in self._models

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def names(self, key: str) -> tuple[str, ...]:
        model = self._models[key]
        return model.names if model else tuple(self._names_of(key))

    def with_model(self, model: Model) -> "Models":
        models = Models((), self._load, self._names_of)
        models._models = self._models | {model.id: model}
        return models


def as_models(models: Mapping[str, Model]) -> Models:
    if isinstance(models, Models):
        return models
    return Models(models, models.__getitem__, lambda key: models[key].names)

"""The hub's ids for the catalog's models, from LLaMA-Factory's and ms-swift's lists and the trainers' examples."""

import csv
import re
from functools import cache

from llmplan.catalogs.text import data_text
from llmplan.engine.inputs.names import folded
from llmplan.engine.model.shape import Model

_OF_CHAT_MODEL = ("instruct", "it", "chat", "hf", "instructhf", "chathf")


@cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(data_text("hub_ids.csv").splitlines()))


def hub_id_of(typed: str, model: Model) -> str | None:
    """The release that was named or, where the name is of no release, its chat model."""
    ids = [row["hub_id"] for row in _rows() if row["model"] == model.id]
    by_name = {re.sub("^meta", "", folded(each.partition("/")[2])): each for each in ids}
    name = re.sub("^meta", "", folded(typed))
    if found := next(filter(None, (by_name.get(name + ending) for ending in ("", *_OF_CHAT_MODEL))), None):
        return found
    is_own_name = folded(typed) in map(folded, (model.id, model.name, *model.aliases))
    releases = (each for short, each in by_name.items() if short.startswith(folded(model.id)))
    return (
        min(releases, key=lambda each: ("instruct" not in each.lower(), len(each)), default=None)
        if is_own_name
        else None
    )

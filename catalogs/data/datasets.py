"""The sizes of well-known data sets, for a config that names one which is not on disk."""

import csv
import io
import re
from functools import cache
from typing import NamedTuple

from llmplan.catalogs.text import data_text
from llmplan.engine import formatting as fmt
from llmplan.engine.questions.data_set import Size


class PublishedSet(NamedTuple):
    hub_id: str
    size: Size
    caveat: str

    @property
    def note(self) -> str:
        mean = self.size.mean or self.size.mean_prompt
        lengths = f" of about {mean:,.0f} tokens" if mean else ""
        examples = fmt.counted(self.size.examples, "example")
        return (
            f"{self.hub_id} is taken from its published size: {examples}{lengths}{self.caveat and f'; {self.caveat}'}."
        )


def _published(row: dict[str, str]) -> PublishedSet:
    mean, longest = (int(row[name]) if row[name] else None for name in ("mean_tokens", "max_tokens"))
    rows = int(row["rows"])
    size = Size(rows, None, None, mean) if row["measures"] == "prompt" else Size(rows, mean, longest, None)
    return PublishedSet(row["hub_id"], size, row["caveat"])


@cache
def _by_id() -> dict[str, PublishedSet]:
    return {row["hub_id"].lower(): _published(row) for row in csv.DictReader(io.StringIO(data_text("datasets.csv")))}


def _rows_in(split: str, rows: int) -> int:
    """As datasets slices a split: train[:5000], train[:10%] or train[10%:20%]."""
    if not (bounds := re.search(r"\[(-?\d{1,12}%?)?:(-?\d{1,12}%?)?\]", split)):
        return rows

    def index(text: str | None) -> int | None:
        if text is None:
            return None
        return round(rows * int(text[:-1]) / 100) if text.endswith("%") else int(text)

    return len(range(rows)[index(bounds[1]) : index(bounds[2])])


def published_set(hub_id: str, *, split: str = "", most_rows: int = 0) -> PublishedSet | None:
    if (found := _by_id().get(hub_id.lower())) is None:
        return None
    rows = _rows_in(split, found.size.examples)
    return found._replace(size=found.size._replace(examples=max(1, min(rows, most_rows or rows))))

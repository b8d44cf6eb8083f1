"""verl's step lines."""

import re
from datetime import date

from llmplan.catalogs.readers.logs import metrics
from llmplan.catalogs.readers.logs.formats import Format
from llmplan.catalogs.readers.logs.quantities import Values


def _verl(text: str, written: date) -> Values | None:
    if not (start := re.search(r"\bstep:\d+ - ", text)):
        return None
    pairs = (field.rpartition(":")[::2] for field in text[start.start() :].strip().split(" - "))
    return metrics.values_of(((name, re.sub(r"^np\.\w+\(|\)$", "", value)) for name, value in pairs), written)


FORMATS = (
    Format("verl", (" - timing",), _verl, counted="real", framework="verl"),
    Format("verl SFT", (" - train/time(s):",), _verl, counted="real"),
)  # fmt: skip

"""Logs that are tables or whole documents: any CSV with a step and a time, and the Trainer's trainer_state.json."""

import csv
import re
from collections.abc import Iterator
from datetime import date

from llmplan.catalogs.readers.logs import metrics
from llmplan.catalogs.readers.logs.formats import LAST_RANK, Format
from llmplan.catalogs.readers.logs.quantities import Values, reading_of
from llmplan.catalogs.readers.logs.store import Store
from llmplan.catalogs.text import DELIMITERS, MOST_TITLE_LINES
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.tracking.readings import Series

_COUNTS = ("step", "call", "total_steps", "batch", "sequences_done")
_LARGE = ("clock_s", "time", "step_ms", "gpu_rate", "job_rate")  # as likely to be in thousands as not
_TIMES = {"step_s", "step_ms", "steps_per_s", "clock_s", "wall_s", "time", "day_s", "hms_s", "gpu_rate", "job_rate"}


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _quantity(column: str) -> str | None:
    known = metrics.quantity_of(column)
    return known[0] if known else None


def _metric_names(header: list[str]) -> list[str]:
    """A chart exported from Weights & Biases has `run - metric` for each run."""
    names = [column.rpartition(" - ")[2] for column in header]
    timed = (
        column for column, name in zip(header, names, strict=True) if " - " in column and _quantity(name) in _TIMES
    )
    if len(runs := {column.rpartition(" - ")[0] for column in timed}) > 1:
        raise InputError(f"it has the times of {len(runs)} runs; export the chart with one run shown")
    return names


def _plain_number(cell: str, name: str, delimiter: str) -> str:
    """As a spreadsheet saves it. Where semicolons part the cells, a comma is the decimal point."""
    quantity = _quantity(name)
    if quantity is None or not re.fullmatch(r"-?\d[\d.,\s']*", cell):
        return cell
    cell = re.sub(r"[\s']", "", cell)
    if quantity in _COUNTS and re.fullmatch(r"\d{1,3}(?:[.,]\d{3})+", cell) and delimiter != ",":
        return re.sub("[.,]", "", cell)
    if delimiter == "," or cell.rfind(".") > cell.rfind(",") >= 0:
        return cell
    if quantity in _LARGE and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        raise InputError(f"is {cell} in thousands or a decimal, under {quoted(name)}? Save the file with commas")
    return cell.replace(".", "").replace(",", ".") if "," in cell else cell


def _table(header: list[str], delimiter: str) -> Format:
    names = _metric_names(header)
    is_chart = names != header
    steps = [name for name in names if _quantity(name) == "step" and not (is_chart and name == "Step")]

    def read(line: str, written: date) -> Values | None:
        cells = zip(names, _cells(line, delimiter), strict=False)
        pairs = [(name, _plain_number(cell, name, delimiter)) for name, cell in cells]
        values = metrics.values_of(pairs, written)
        dates = [cell for name, cell in pairs if cell and _quantity(name) == "wall_s"]
        if dates and "step" in values and values.keys().isdisjoint(_TIMES):
            raise InputError(f"can't read the time {quoted(dates[0])}; write it as 2026-03-02 10:15:07")
        return values

    return Format("CSV", (delimiter,), read, has_steps=bool(steps))


def csv_format(start: str) -> Format | None:
    """From a file's first lines, if one of them is a header with a step column."""
    for line in start.split("\n", MOST_TITLE_LINES)[:MOST_TITLE_LINES]:
        for delimiter in DELIMITERS if "{" not in line else ():
            header = _cells(line, delimiter)
            if len(header) > 1 and any(_quantity(column) in ("step", "call") for column in header):
                return _table(header, delimiter)
    return None


def is_document(start: str) -> bool:
    """trainer_state.json, or any JSON list of objects."""
    if re.match(r'\s*\[\s*\{\s*"', start):
        return True
    return start.lstrip().startswith("{") and re.search(r'"log_history"\s*:\s*\[', start) is not None


def _entries(text: str, written: date) -> Iterator[tuple[int, Values]]:
    for entry in re.finditer(r"\{[^{}]*\}", text):
        values = metrics.values_of(metrics.pairs_in(entry[0]), written)
        if "mean_steps_per_s" in values and values.get("step") and values.get("clock_s"):
            # The closing summary. Its own rate is rounded to three decimals.
            del values["mean_steps_per_s"]
            values["mean_step_s"] = values["clock_s"] / values["step"]
        yield entry.start(), values


def document_series(text: str, written: date, most: int) -> Series:
    total = re.search(r'"max_steps"\s*:\s*(\d{1,12})', text)
    store = Store(most)
    for place, values in _entries(text, written):
        if reading := reading_of(values | {"total_steps": int(total[1]) if total else 0}, place):
            store.add(reading)
    return Series("trainer_state.json" if '"log_history"' in text else "JSON", LAST_RANK + 1, store.in_order())

"""Measured training runs and whole campaigns, from the shipped tables or a user's CSV."""

import csv
import io
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from llmplan.catalogs.text import data_text, decode, in_file, read_bytes
from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.names import key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.questions.runs import Campaign, Run

MAX_RUNS_BYTES = 16 * 2**20
_MEASURED = {
    "tokens_per_s_per_gpu": kinds.number(0.001, 1e9),
    "memory_gib": kinds.number(0.001, 1e5),
    "memory_kind": kinds.choice("allocated", "reserved", "unknown"),
    "outcome": kinds.choice("ran", "oom"),
}
_ABOUT = ("id", "source", "year", "label", "group", "weak", "source_ref", "reported_figure", "notes")
# A correction would stand in for the prediction that is being tested.
_COLUMNS = {*KEYS, *_MEASURED, *_ABOUT} - {"measured_tokens_per_s_per_gpu", "speed_factor"}
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 20
_BLANKS = ("", "-", "n/a", "na", "null")


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Spreadsheets put titles above the header, and choose their own delimiter."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = {key_name(cell.strip("\"' ")) for cell in line.split(delimiter)}
            if len(names & _COLUMNS) > 1 and names & {"tokens_per_s_per_gpu", "memory_gib", "outcome"}:
                return number, delimiter
    raise InputError("no header row with tokens_per_s_per_gpu, memory_gib or outcome, and scenario keys")


def _rows(text: str) -> Iterator[tuple[int, dict[str, str], str]]:
    lines = text.split("\n")
    start, delimiter = _find_header(lines)
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True)
    header = [key_name(name) for name in next(reader)]
    for name in filter(None, header):
        if name not in _COLUMNS:
            raise InputError(f"unknown column {quoted(name)}; {did_you_mean(name, _COLUMNS, 'see docs/accuracy.md')}")
        if header.count(name) > 1:
            raise InputError(f"the column {name} is given twice")
    for cells in reader:
        line = start + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(f"line {line} has more cells than the header; quote any that hold {delimiter!r}")
        row = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name}
        row = {name: cell for name, cell in row.items() if cell.lower() not in _BLANKS}
        if not row.keys().isdisjoint(_MEASURED) and [key_name(cell) for cell in cells] != header:
            yield line, row, delimiter


def _measured(row: dict[str, str], delimiter: str) -> dict[str, object]:
    values = {}
    for name, kind in _MEASURED.items():
        # Sheets that use semicolons write 1,234 for a little over one, and some write 1.234 for a thousand.
        if name in row and delimiter == ";" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", row[name]):
            raise InputError(f"is {row[name]} in thousands or a decimal? Add a 0, or drop the separator", name)
        values[name] = kind.parse(row[name], name) if name in row else None
    return values


def parse_runs(text: str) -> list[Run]:
    runs = []
    try:
        for line, row, delimiter in _rows(text):
            try:
                scenario = Scenario(**{key: row[key] for key in row if key in KEYS and key not in _ABOUT})
                about = {name: row.get(name, "") for name in ("year", "label", "group", "weak", "source_ref")}
                names = {"id": row.get("id", f"line {line}"), "source": row.get("source", "your runs")}
                runs.append(Run(scenario=scenario, **names, **about, **_measured(row, delimiter)))  # type: ignore[arg-type]
            except InputError as error:
                raise InputError(f"line {line}: {error}") from None
    except csv.Error as error:
        raise InputError(f"not readable as CSV: {error}") from None
    if not runs:
        raise InputError("there are no runs below the header")
    return runs


def read_runs(path: Path) -> list[Run]:
    try:
        return parse_runs(decode(read_bytes(path, MAX_RUNS_BYTES)))
    except InputError as error:
        raise in_file(path, error) from None


@cache
def shipped_runs(name: str = "runs.csv") -> list[Run]:
    return parse_runs(data_text(name))


@cache
def shipped_campaigns() -> list[Campaign]:
    return [
        Campaign(
            row["name"],
            float(row["active_params"] or row["params"]),
            float(row["tokens"]),
            row["gpu"],
            float(row["gpu_hours"] or 24 * float(row["days"]) * float(row["gpus"])),
            row["source_ref"],
        )
        for row in csv.DictReader(io.StringIO(data_text("campaigns.csv")))
    ]


def held_out_errors() -> tuple[dict[str, float], dict[str, float]]:
    """With each source left out of the fit in turn: the overall figures, and each source's median error."""
    fit = tomllib.loads(data_text("fit.toml"))
    return fit["held_out"], fit["held_out_by_source"]

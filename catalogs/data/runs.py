"""Measured training runs, from the shipped tables or a user's CSV."""

import csv
import io
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from llmplan.catalogs.text import DELIMITERS, MOST_TITLE_LINES, data_text, decode, naming_file, read_bytes
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.keys import KEYS, LENGTH_KEYS
from llmplan.engine.inputs.names import key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.questions.runs import Run

BENCHMARKS = "runs.csv"
# Those that the constants are fitted to, each with what it holds.
SHIPPED_TABLES = {
    BENCHMARKS: "benchmarks",
    "everyday.csv": "everyday runs",
    "own_runs.csv": "our own runs",
    "post_training.csv": "post-training benchmarks",
    "everyday_post_training.csv": "everyday post-training",
    "rl_memory.csv": "RL memory",
}
MAX_COLUMNS = 2000
MAX_RUNS_BYTES = 16 * 2**20
_MEASURED = {
    "tokens_per_s_per_gpu": kinds.number(0.001, 1e9),
    "step_s": kinds.number(0.0001, 1e7),
    "generation_s": kinds.number(0.0001, 1e7),
    "train_s": kinds.number(0.0001, 1e7),
    "memory_gib": kinds.number(0.001, 1e5),
    "update_memory_gib": kinds.number(0.001, 1e5),
    "memory_kind": kinds.choice("allocated", "reserved", "device", "unknown"),
    "outcome": kinds.choice("ran", "oom"),
}
_ABOUT = ("id", "source", "lab", "year", "label", "group", "series", "weak", "source_ref", "reported_figure", "notes")
# A correction would stand in for the prediction that is being tested.
_CORRECTIONS = {"measured_tokens_per_s_per_gpu", "speed_factor"}
_COLUMNS = {*KEYS, *_MEASURED, *_ABOUT} - _CORRECTIONS
_MISSPELT_FROM = 0.8  # likeness to a column, from which an unknown one is taken for a slip
_SUMMARY = re.compile(r"(grand |sub-?)?(totals?|sum|average|avg|mean|median):?", re.IGNORECASE)
# A run of no given length is a benchmark on full rows, and not a fine-tune on a few typical examples.
_BENCHMARK_TOKENS = 100 * 10**9
_BLANKS = ("", "-", "n/a", "na", "null")


class RunTable(NamedTuple):
    runs: list[Run]
    notes: list[str]  # on what was left out


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]  # those that are not blank
    has_extra_cells: bool


def _find_header(lines: list[str]) -> tuple[int, str]:
    """Its index and its delimiter."""
    for number, line in enumerate(lines[:MOST_TITLE_LINES]):
        for delimiter in DELIMITERS:
            names = {key_name(cell.strip("\"' ")) for cell in line.split(delimiter)}
            if len(names & _COLUMNS) > 1 and names & {"tokens_per_s_per_gpu", "step_s", "memory_gib", "outcome"}:
                return number, delimiter
    raise InputError("no header row with tokens_per_s_per_gpu, step_s, memory_gib or outcome, and scenario keys")


def _ignored_columns(header: list[str]) -> list[str]:
    """A misspelt key is refused: ignoring it would score another run than the one that was made."""
    ignored = []
    for name in filter(None, header):
        if name in _COLUMNS:
            if header.count(name) > 1:
                raise InputError(f"the column {name} is given twice")
        elif meant := get_close_matches(name[:100], _COLUMNS, n=1, cutoff=_MISSPELT_FROM):
            raise InputError(f"unknown column {quoted(name)}; did you mean {meant[0]}?")
        else:
            ignored.append(name)
    return ignored


def _rows(lines: list[str], start: int, delimiter: str) -> tuple[list[str], list[_Row]]:
    reader = csv.reader(io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        header = [key_name(name) for name in next(reader)]
        if sum(map(bool, header)) > MAX_COLUMNS:
            raise InputError(f"more than the limit of {MAX_COLUMNS:,} columns")
        for cells in reader:
            named = zip(header, map(str.strip, cells), strict=False)
            row = {name: cell for name, cell in named if cell.lower() not in _BLANKS}
            has_extra_cells = any(cell.strip() for cell in cells[len(header) :])
            is_run = not row.keys().isdisjoint(_MEASURED) and [key_name(cell) for cell in cells] != header
            if is_run or has_extra_cells:
                rows.append(_Row(start + reader.line_num, row, has_extra_cells))
    except csv.Error as error:
        raise InputError(f"not readable as CSV: {error}") from None
    return header, rows


def _measured(cells: dict[str, str], delimiter: str) -> Iterator[tuple[str, Any]]:
    for name, kind in _MEASURED.items():
        # Sheets that use semicolons write 1,234 for a little over one, and some write 1.234 for a thousand.
        if name in cells and delimiter == ";" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cells[name]):
            raise InputError(f"is {cells[name]} in thousands or a decimal? Add a 0, or drop the separator", name)
        yield name, kind.parse(cells[name], name) if name in cells else None


def _software_year(year: str) -> dict[str, int]:
    """`year` is free text, and dates the software only where it is a year that has any."""
    try:
        return {"software_year": KEYS["software_year"].kind.parse(year, "year")}
    except InputError:
        return {}


def _run(row: _Row, delimiter: str) -> Run:
    cells = row.cells
    if row.has_extra_cells:
        raise InputError(f"it has more cells than the header; quote any that hold {delimiter!r}")
    keys = {key: cell for key, cell in cells.items() if key in KEYS and key in _COLUMNS and key not in _ABOUT}
    scenario = Scenario(**{**_software_year(cells.get("year", "")), **keys})
    if not scenario.has(*LENGTH_KEYS) and not scenario.generates:
        scenario = scenario.model_copy(update={"tokens": _BENCHMARK_TOKENS})
    elif not scenario.objective_kind.trains and not scenario.has(*LENGTH_KEYS):
        scenario = scenario.changed(steps=1)
    source = cells.get("source", "your runs")
    about: dict[str, Any] = {name: cells.get(name, "") for name in ("year", "label", "group", "weak", "source_ref")}
    return Run(
        id=cells.get("id", f"line {row.line}"),
        source=source,
        lab=cells.get("lab", source),
        scenario=scenario,
        **about,
        **dict(_measured(cells, delimiter)),
    )


def parse_table(text: str, *, skips_bad_rows: bool = False) -> RunTable:
    lines = text.split("\n")
    start, delimiter = _find_header(lines)
    header, rows = _rows(lines, start, delimiter)
    runs, notes = [], []
    if ignored := _ignored_columns(header):
        notes.append(f"ignored {listed(map(quoted, ignored), 'and')}: no scenario key or measurement has that name")
    for row in rows:
        if _SUMMARY.fullmatch(first := next(iter(row.cells.values()), "")):
            notes.append(f"line {row.line}: skipped {quoted(first)}, which sums up other rows")
            continue
        try:
            runs.append(_run(row, delimiter))
        except InputError as error:
            if not skips_bad_rows:
                raise InputError(f"line {row.line}: {error}") from None
            notes.append(f"line {row.line}: skipped, {error}")
    if not runs and not skips_bad_rows:
        raise InputError("there are no runs below the header")
    return RunTable(runs, notes)


def read_table(path: Path, *, skips_bad_rows: bool = False) -> RunTable:
    with naming_file(path):
        return parse_table(decode(read_bytes(path, MAX_RUNS_BYTES)), skips_bad_rows=skips_bad_rows)


@cache
def shipped_runs(name: str = BENCHMARKS) -> list[Run]:
    return parse_table(data_text(name)).runs


def all_shipped_runs() -> list[Run]:
    return [run for name in SHIPPED_TABLES for run in shipped_runs(name)]

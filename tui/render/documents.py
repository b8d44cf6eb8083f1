"""Answers as JSON, CSV and Markdown. What users typed stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from llmplan.engine.formatting import printable
from llmplan.tui.views.blocks import Block, Heading, ShellLine, Span, Table, Text

Record = Mapping[str, object]


def as_json(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, "; ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(records: Iterable[Record]) -> str:
    rows = [{key: _csv_cell(value) for key, value in _flattened(record)} for record in records]
    names = list(dict.fromkeys(key for row in rows for key in row))
    # A part that is null in one row has columns of its own from the others.
    names = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    text = io.StringIO()
    writer = csv.DictWriter(text, names, lineterminator="\n", extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _escaped(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    rows = [[_escaped(cell.text if isinstance(cell, Span) else cell) for cell in row.cells] for row in table.rows]
    if not any(column.name for column in table.columns):
        return "\n".join(f"- {': '.join(cells)}" for cells in rows)
    header = line([_escaped(column.name) for column in table.columns])
    rule = line(["---" if column.is_text else "--:" for column in table.columns])
    return "\n".join([header, rule, *map(line, rows)])


def as_markdown(blocks: Iterable[Block]) -> str:
    """Bars and plots are left out: their figures are in the tables beside them."""
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts.append(f"## {_escaped(block.text)}")
        elif isinstance(block, Text):
            text = _escaped("".join(span.text for span in block.spans)).strip()
            text = re.sub(r"^[#+=-]", r"\\\g<0>", text)
            parts.append(f"- {text}" if block.bullet else text)
        elif isinstance(block, ShellLine):
            parts.append(f"    {printable(block.command)}" + (f"  # {block.comment}" if block.comment else ""))
        elif isinstance(block, Table) and block.rows:
            parts.append(_markdown_table(block))
    return "\n\n".join(parts) + "\n"

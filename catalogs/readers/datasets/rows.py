"""A data file as batches of rows. Finding the rows is quick; only those that are asked for get parsed."""

import codecs
import csv
import gzip
import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from llmplan.catalogs.readers.datasets.shapes import column_name, shape_of
from llmplan.catalogs.text import DELIMITERS, MOST_TITLE_LINES, UTF_8, decode, stream_encoding
from llmplan.engine.errors import InputError

MAX_ROW_BYTES = 2**25
BLOCK_BYTES = 2**20
_WRAPPED_LIST = re.compile(r'\s*\{\s*"(?:data|train|rows|examples|instances|items|records)"\s*:\s*\[')
_BETWEEN_VALUES = re.compile(r"[ \t\n,]*")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"ARRO": "an Arrow file",
}


class RowBatch(NamedTuple):
    sizes: Sequence[int]  # of each row, in bytes
    parse: Callable[[int], object]  # raises InputError for a bad row
    place: Callable[[int], str]
    done: float  # the share of the file that has been read
    blank: Sequence[int] = ()
    doubtful: Sequence[int] = ()  # rows that look bad at a glance, and are checked even outside a sample


class _Text:
    """Blocks of a file's text. UTF-8 is left as bytes, one to a character, until a row is wanted."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        start = stream.peek(io.DEFAULT_BUFFER_SIZE)
        if start.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        encoding = stream_encoding(start)
        self._is_bytes = encoding == UTF_8
        self._reader = io.TextIOWrapper(cast(BinaryIO, stream), "latin-1" if self._is_bytes else encoding, "replace")
        self.unread = ""
        self.is_at_end = False
        self.line = 1  # the number of the first that is unread
        self.read_more()

    @property
    def done(self) -> float:
        return min(1.0, self._file.tell() / self._size)

    def read_more(self) -> None:
        if len(self.unread) > MAX_ROW_BYTES:
            raise InputError(f"line {self.line:,} starts a row longer than the limit of {MAX_ROW_BYTES // 2**20} MiB")
        wanted = max(BLOCK_BYTES, len(self.unread))
        block = self._reader.read(wanted)
        self.unread += block
        self.is_at_end = len(block) < wanted

    def take(self, length: int) -> str:
        taken, self.unread = self.unread[:length], self.unread[length:]
        self.line += taken.count("\n")
        return taken

    def blocks(self) -> Iterator[int]:
        """Gives the number of the first unread line, and reads on when the caller has taken what it can."""
        yield self.line
        while not self.is_at_end:
            self.read_more()
            yield self.line

    def decoded(self, row: str) -> str:
        return decode(row.encode("latin-1")) if self._is_bytes else row.lstrip("\ufeff")


def _json_row(text: _Text, rows: Sequence[str], at: int) -> object:
    try:
        return json.loads(text.decoded(rows[at]).rstrip(", "), strict=False)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON ({error.msg.lower().removesuffix(' starting at')})") from None
    except (ValueError, RecursionError):
        raise InputError("not valid JSON (a value is far too long or too deeply nested)") from None


def numbered(noun: str, first: int, at: int) -> str:
    return f"{noun} {first + at:,}"


def _json_lines(text: _Text) -> Iterator[RowBatch]:
    for first_line in text.blocks():
        block = text.take(len(text.unread) if text.is_at_end else text.unread.rfind("\n") + 1)
        lines = block.removesuffix("\n").split("\n") if block else []
        odd = [at for at, line in enumerate(lines) if not line or line[0] != "{" or line[-1] != "}"]
        blank = [at for at in odd if not lines[at].strip(" \t\x1a")]
        parse, place = partial(_json_row, text, lines), partial(numbered, "line", first_line)
        yield RowBatch(list(map(len, lines)), parse, place, text.done, blank, odd)


def _whole_values(block: str) -> tuple[list[str], int]:
    """The JSON values at the start of a block, and where the next should begin."""
    values, end = [], 0
    scan, skip = json.JSONDecoder(strict=False).raw_decode, _BETWEEN_VALUES.match
    with suppress(ValueError, RecursionError):
        while between := skip(block, end):
            start = end = between.end()
            end = scan(block, start)[1]
            values.append(block[start:end])
    return values, end


def _json_values(text: _Text, opening: int) -> Iterator[RowBatch]:
    """The items of one list, or objects that each take several lines."""
    text.take(opening)
    count = 0
    for _ in text.blocks():
        values, end = _whole_values(text.unread)
        text.take(end)
        is_closed = text.unread.startswith("]")
        is_stuck = text.is_at_end or len(text.unread) > MAX_ROW_BYTES
        if is_stuck and not is_closed and text.unread.strip(" \t\n\x1a"):
            # Nothing marks where the next item starts, so going on could only give a wrong count.
            raise InputError(f"item {count + len(values) + 1:,}, from line {text.line:,}, is not valid JSON")
        parse, place = partial(_json_row, text, values), partial(numbered, "item", count + 1)
        yield RowBatch(list(map(len, values)), parse, place, text.done)
        count += len(values)
        if is_closed:
            if text.unread[1:].lstrip().startswith(("[", "{")):
                raise InputError(f"more JSON follows the list that ends on line {text.line:,}; give one list")
            return


class _Header(NamedTuple):
    columns: tuple[str, ...]
    delimiter: str
    length: int  # with any title above it


def _cells(row: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        raise InputError("its quotes don't match") from None


def _header(text: _Text, wanted: tuple[str, ...]) -> _Header:
    """The first line that names a known shape, or else the very first, split at its commonest delimiter."""
    headers, length = [], 0
    for line in text.unread.split("\n", MOST_TITLE_LINES)[:MOST_TITLE_LINES]:
        length += len(line) + 1
        for delimiter in DELIMITERS:
            with suppress(InputError):
                if cells := _cells(text.decoded(line), delimiter):
                    headers.append(_Header(tuple(map(column_name, cells)), delimiter, length))
    if not headers:
        raise InputError("this is not JSONL, JSON, CSV or Parquet")
    if known := [header for header in headers if shape_of(header.columns, wanted)]:
        return known[0]
    return max((header for header in headers if header.length == headers[0].length), key=lambda each: len(each.columns))


def _csv_row(text: _Text, header: _Header, rows: Sequence[str], at: int) -> object:
    cells = _cells(text.decoded(rows[at]), header.delimiter)
    if any(cell.strip() for cell in cells[len(header.columns) :]):
        raise InputError(f"it has {len(cells)} cells under {len(header.columns)} columns")
    if tuple(map(column_name, cells)) == header.columns:
        raise InputError("it repeats the header")
    return dict(zip(header.columns, cells, strict=False))


def _csv_place(rows: Sequence[str], first_line: int, at: int) -> str:
    return numbered("line", first_line, sum(row.count("\n") for row in rows[:at]))


def _csv_rows(text: _Text, wanted: tuple[str, ...]) -> Iterator[RowBatch]:
    csv.field_size_limit(2 * MAX_ROW_BYTES)
    header = _header(text, wanted)
    text.take(header.length)
    # The csv module takes ten times as long to find where rows end. Only a cell that opens with a quote spans lines.
    delimiter = re.escape(header.delimiter)
    cell = rf'(?: *+"[^"]*+(?:""[^"]*+)*+"|(?! *"))[^{delimiter}\n]*+'
    whole_row = re.compile(rf"{cell}(?:{delimiter}{cell})*+\n")
    for first_line in text.blocks():
        block = text.unread + "\n" if text.is_at_end else text.unread
        rows, end = [], 0
        while match := whole_row.match(block, end):
            rows.append(match[0])
            end = match.end()
        text.take(end)
        if text.is_at_end and text.unread:
            raise InputError(f"line {text.line:,} opens a quote that is never closed")
        blank = [at for at, row in enumerate(rows) if not row.strip(f'{header.delimiter} "\n\x1a')]
        parse, place = partial(_csv_row, text, header, rows), partial(_csv_place, rows, first_line)
        yield RowBatch(list(map(len, rows)), parse, place, text.done, blank)


def _text_rows(text: _Text, suffixes: Sequence[str], wanted: tuple[str, ...]) -> Iterator[RowBatch]:
    start = text.unread.lstrip()
    if not start:
        raise InputError("the file is empty")
    if {".csv", ".tsv"} & set(suffixes):
        return _csv_rows(text, wanted)
    if wrapper := _WRAPPED_LIST.match(text.unread):
        return _json_values(text, wrapper.end())
    if start.startswith("["):
        return _json_values(text, text.unread.index("[") + 1)
    if re.match(r"\{[ \t]*\n", start):
        return _json_values(text, 0)
    if start.startswith("{") or {".jsonl", ".ndjson", ".json"} & set(suffixes):
        return _json_lines(text)
    return _csv_rows(text, wanted)


def batches_of(
    file: io.BufferedReader, path: Path, wanted: tuple[str, ...], also: tuple[str, ...] = ()
) -> Iterator[RowBatch]:
    """`wanted` are the columns that the user named, if any, and `also` those that a config does."""
    start = file.peek(64)[:64]
    if start.startswith(b"PAR1"):
        from llmplan.catalogs.readers.datasets.parquet import parquet_rows

        return parquet_rows(file, wanted, also)
    if start[:4] in _OTHER_FORMATS:
        raise InputError(f"this is {_OTHER_FORMATS[start[:4]]}; llmplan reads JSONL, JSON, CSV and Parquet, and gzip")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the data; run git lfs pull")
    return _text_rows(_Text(file), [suffix.lower() for suffix in path.suffixes[-2:]], wanted)

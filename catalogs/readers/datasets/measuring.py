"""One pass over a data file: every row is counted, and all of them or a fair sample are measured."""

import heapq
import math
import stat
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path
from types import MappingProxyType

from llmplan.catalogs.readers.datasets.media import Seen
from llmplan.catalogs.readers.datasets.rows import RowBatch, batches_of
from llmplan.catalogs.readers.datasets.shapes import (
    TOKENISED,
    column_name,
    has_audio,
    has_media,
    sequences_of,
    shape_of,
    unused_texts,
    with_roles,
)
from llmplan.catalogs.readers.datasets.tokens import TokenCounter
from llmplan.catalogs.text import reason_of
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.questions.data_set import BadRow, DataSet

BAD_ROWS_NAMED = 5
_ROW_COST_BYTES = 300  # parsing a row takes about as long as counting this much text
_LARGEST_KEPT = 16  # rows outside the sample that are measured anyway, to find the longest
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2  # moves where each batch's sample starts, more evenly than chance would
_ROWS_BEFORE_GIVING_UP = 1000
_MOST_COLUMNS_KEPT = 1000
_MOST_COLUMNS_NAMED = 12
_ESTIMATE_ERROR = "They may be a quarter off."
_ROWS_FOR_UNUSED = 200  # in which the columns that are left out are measured
_NOTABLE_SHARE = 0.25  # of the counted tokens, for such a column to get a warning


class UnknownShapeError(InputError):
    """The caller says how to name the columns."""


def _filled(row: object) -> dict[str, object]:
    if isinstance(row, str):
        return {"text": row}
    if isinstance(row, list):
        return {"messages": row}
    if not isinstance(row, Mapping):
        raise InputError(f"{quoted(row, 20)} is not an example")
    return {column_name(key): value for key, value in row.items() if value not in (None, "", [], "[]")}


class _Tally:
    def __init__(
        self, counter: TokenCounter, wanted: tuple[str, ...], roles: Mapping[str, str], sample_bytes: float
    ) -> None:
        self.counter, self.wanted, self.roles, self.sample_bytes = counter, wanted, roles, sample_bytes
        self.unused_tokens: dict[str, float] = defaultdict(float)
        self.rows = self.measured = self.cost_bytes = 0
        self.examples = 0.0  # each measured row counts for those that it was sampled from
        self.file_label, self.folder = "", Path()
        self.media = Seen()  # summed as `examples` is
        self.weights: dict[int, float] = defaultdict(float)
        self.shapes: dict[str, None] = {}
        self.columns: dict[str, None] = {}
        self.bad: list[BadRow] = []
        self.largest: list[tuple[int, int, object]] = []  # a heap of size, serial number and row
        self._serial_numbers = count()  # they settle ties, as rows can't be compared
        self._offset = 0.5

    def _lengths(self, parsed: object, weight: float = 0) -> list[int]:
        row = with_roles(_filled(parsed), self.roles) if self.roles else _filled(parsed)
        if len(self.columns) < _MOST_COLUMNS_KEPT:
            self.columns.update(dict.fromkeys(row))
        if (shape := shape_of(tuple(row), self.wanted)) is None:
            raise InputError(f"it has only {listed(list(row)[:4], 'and')}" if row else "it has no text")
        try:
            sequences = sequences_of(row, shape)
        except RecursionError:
            raise InputError("it is nested too deeply") from None
        self.shapes[shape.name] = None
        if weight and self.measured < _ROWS_FOR_UNUSED and shape is not TOKENISED:
            for column, texts in unused_texts(row, shape).items():
                self.unused_tokens[column] += sum(map(self.counter.tokens_in, texts))
        seen = Seen()
        if self.counter.media and shape is not TOKENISED:
            seen = self.counter.media.in_row(row, self.folder)
            self.media = self.media.plus(seen, weight)
        return [round(each.fixed + seen.tokens + sum(map(self.counter.tokens_in, each.texts))) for each in sequences]

    def _measure(self, batch: RowBatch, at: int, weight: float) -> str:
        """What is wrong with the row, if anything."""
        try:
            lengths = self._lengths(batch.parse(at), weight)
        except InputError as error:
            return str(error)
        self.measured += 1
        self.examples += weight
        for length in lengths:
            self.weights[length] += weight / len(lengths)
        return ""

    def _sample(self, batch: RowBatch, rows: list[int]) -> Sequence[int]:
        """Evenly through the rows in order of size, so that the sample is spread as the file is."""
        share = self.sample_bytes * batch.done / self.cost_bytes
        if share >= 1:
            return rows
        rows.sort(key=batch.sizes.__getitem__)
        for at in rows[-_LARGEST_KEPT:]:
            if len(self.largest) < _LARGEST_KEPT or batch.sizes[at] > self.largest[0][0]:
                with suppress(InputError):
                    heapq.heappush(self.largest, (batch.sizes[at], next(self._serial_numbers), batch.parse(at)))
                if len(self.largest) > _LARGEST_KEPT:
                    heapq.heappop(self.largest)
        picks = max(1, round(share * len(rows)))
        self._offset = (self._offset + _GOLDEN_STEP) % 1
        return [rows[int((pick + self._offset) * len(rows) / picks)] for pick in range(picks)]

    def add(self, batch: RowBatch) -> None:
        blank, problems = set(batch.blank), {}
        for at in set(batch.doubtful) - blank:
            try:
                batch.parse(at)
            except InputError as error:
                problems[at] = str(error)
        rows = sorted(set(range(len(batch.sizes))) - blank - problems.keys())
        self.rows += len(batch.sizes) - len(blank)
        self.cost_bytes += sum(batch.sizes) + _ROW_COST_BYTES * len(rows)
        sample = self._sample(batch, rows) if rows else []
        for at in sample:
            if why := self._measure(batch, at, len(rows) / len(sample)):
                problems[at] = why
        for at in sorted(problems)[: BAD_ROWS_NAMED - len(self.bad)]:
            self.bad.append(BadRow(batch.place(at) + self.file_label, problems[at]))

    def nothing_found(self) -> InputError:
        columns = tuple(self.columns)
        if columns and not shape_of(columns, self.wanted):
            found = listed([quoted(name, 30) for name in columns[:_MOST_COLUMNS_NAMED]], "and")
            lacking = f"no row has {listed(self.wanted, 'and')}" if self.wanted else "its shape is not a known one"
            return UnknownShapeError(f"{lacking}. Its columns are {found}")
        return InputError(f"it has no examples ({': '.join(self.bad[0])})" if self.bad else "it has no examples")

    def _left_out(self) -> dict[str, float]:
        """Each column's mean tokens, the longest first."""
        rows = min(self.measured, _ROWS_FOR_UNUSED)
        longest = sorted(self.unused_tokens.items(), key=itemgetter(1), reverse=True)[:_MOST_COLUMNS_NAMED]
        return {column: tokens / rows for column, tokens in longest}

    def _caveats_on_columns(self) -> list[str]:
        mean = sum(length * weight for length, weight in self.weights.items()) / self.examples
        return [
            f"The column {quoted(column, 30)} is not counted. It would add about {tokens:,.0f} tokens to an example."
            for column, tokens in self._left_out().items()
            if tokens > _NOTABLE_SHARE * mean
        ]

    def result(self) -> DataSet:
        longest = max(self.weights)
        for _, _, row in self.largest:
            with suppress(InputError):
                longest = max(longest, *self._lengths(row))
        examples = round(self.examples)
        is_tokenised = set(self.shapes) == {TOKENISED.name}
        caveats = self._caveats_on_columns()
        if self.counter.why_estimated and not is_tokenised:
            caveats.append(f"Tokens are estimated {self.counter.why_estimated}. {_ESTIMATE_ERROR}")
        media = self.counter.media
        if media is None and has_media(self.columns):
            caveats.append("Its images or video are not counted: set model to one that has a vision tower.")
        if has_audio(self.columns):
            caveats.append("Its audio is not counted. Add what that becomes to tokens_per_example.")
        caveats += media.caveats() if media else ()
        return DataSet(
            examples=examples,
            measured=self.measured,
            shares={length: weight / self.examples for length, weight in self.weights.items()},
            longest=longest,
            shapes=tuple(self.shapes),
            tokenizer="the file's own token ids" if is_tokenised else self.counter.source,
            bad_count=self.rows - examples,
            first_bad=tuple(self.bad),
            caveats=tuple(caveats),
            left_out=tuple(self._left_out()),
            media_keys=media.keys_for(Seen().plus(self.media, 1 / self.examples)) if media else {},
        )


def _add_file(tally: _Tally, path: Path, on_progress: Callable[[float], None]) -> None:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError("this is not an ordinary file; name one file of the data set")
        tally.cost_bytes = 0  # each file has a sample of its own
        rows_before, measured_before = tally.rows, tally.measured
        with path.open("rb") as file:
            for batch in batches_of(file, path, tally.wanted, tuple(tally.roles)):
                tally.add(batch)
                on_progress(batch.done)
                if tally.measured == measured_before and tally.rows - rows_before > _ROWS_BEFORE_GIVING_UP:
                    break
        if tally.measured == measured_before:
            raise tally.nothing_found()
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {reason_of(error)}") from None


def measure_files(
    paths: Sequence[Path],
    counter: TokenCounter,
    *,
    columns: Iterable[str] = (),
    roles: Mapping[str, str] = MappingProxyType({}),
    everything: bool = False,
    on_progress: Callable[[float], None] = lambda done: None,
) -> DataSet:
    """As one data set. `on_progress` stops the work by raising.

    `columns` hold the text of an unusual shape. Without them, `roles` are what a config says of each column.
    """
    wanted, sample_bytes = tuple(columns), math.inf if everything else counter.sample_bytes / len(paths)
    tally = _Tally(counter, wanted, {} if wanted else roles, sample_bytes)

    def show_progress(files_done: int, done: float) -> None:
        on_progress((files_done + done) / len(paths))

    for at, path in enumerate(paths):
        tally.file_label = f" of {path.name}" if len(paths) > 1 else ""
        tally.folder = path.parent
        _add_file(tally, path, partial(show_progress, at))
    return tally.result()


def first_shape(path: Path, roles: Mapping[str, str]) -> str | None:
    """The name of its first row's."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file:
        batch = next(batches_of(file, path, (), tuple(roles)), None)
        shape = shape_of(tuple(with_roles(_filled(batch.parse(0)), roles)), ()) if batch and batch.sizes else None
    return shape.name if shape else None

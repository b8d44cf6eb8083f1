"""Parquet files as batches of rows, by pyarrow."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, BinaryIO

from llmplan.catalogs.readers.datasets.rows import BLOCK_BYTES, MAX_ROW_BYTES, RowBatch, numbered
from llmplan.catalogs.readers.datasets.shapes import column_name, shapes_for
from llmplan.engine.errors import InputError

# pyarrow's own allocator keeps what is freed, which doubles the peak.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
try:
    import pyarrow
    import pyarrow.compute
    import pyarrow.parquet
except ImportError:
    raise InputError("reading Parquet needs pyarrow: install llmplan with its data extra (install.sh --data)") from None

_BYTES_PER_NUMBER = 4
_ROWS_PER_BATCH = (16, 4096)
# Real text packs a few times. A file that repeats one value can unpack to gigabytes from a few hundred bytes.
_MOST_EXPANSION = 1000
_ALWAYS_UNPACKED_BYTES = 2**24


def _sizes(array: Any) -> list[int]:
    """The bytes of text in each value, however it is nested."""
    kind, types = array.type, pyarrow.types
    if types.is_dictionary(kind):
        sizes = _sizes(array.dictionary)
        return [0 if index is None else sizes[index] for index in array.indices.to_pylist()]
    if types.is_struct(kind) and kind.num_fields:
        return list(map(sum, zip(*map(_sizes, array.flatten()), strict=True)))
    if types.is_list(kind) or types.is_large_list(kind):
        ends = array.offsets.to_pylist()
        if types.is_integer(kind.value_type):
            return [_BYTES_PER_NUMBER * (end - start) for start, end in pairwise(ends)]
        totals = [0, *accumulate(_sizes(array.values))]
        return [totals[end] - totals[start] for start, end in pairwise(ends)]
    if types.is_string(kind) or types.is_large_string(kind):
        return [size or 0 for size in pyarrow.compute.binary_length(array).to_pylist()]
    return [_BYTES_PER_NUMBER] * len(array)


def _row(batch: Any, unread: dict[str, str], at: int) -> object:
    try:
        return unread | batch.slice(at, 1).to_pylist()[0]
    except UnicodeDecodeError:
        raise InputError("its text is not UTF-8") from None


def _open(file: BinaryIO, usable: set[str]) -> Any:
    """Text that is stored once and repeated stays so, and a file that would unpack hugely is refused unread."""
    metadata = pyarrow.parquet.read_metadata(file)
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    read = [chunk for chunk in chunks if column_name(chunk.path_in_schema.partition(".")[0]) in usable] or chunks[:1]
    unpacked_bytes = sum(max(chunk.total_uncompressed_size, _BYTES_PER_NUMBER * chunk.num_values) for chunk in read)
    if unpacked_bytes > max(_ALWAYS_UNPACKED_BYTES, _MOST_EXPANSION * os.fstat(file.fileno()).st_size):
        raise InputError(f"it would unpack to more than the limit of {_MOST_EXPANSION:,} times its size")
    texts = [chunk for chunk in read if chunk.physical_type == "BYTE_ARRAY"]
    is_small = sum(chunk.total_uncompressed_size for chunk in texts) <= _ALWAYS_UNPACKED_BYTES
    repeated = sorted({chunk.path_in_schema for chunk in texts}) if is_small else None
    return pyarrow.parquet.ParquetFile(
        file, metadata=metadata, read_dictionary=repeated, buffer_size=BLOCK_BYTES, pre_buffer=False
    )


def parquet_rows(file: BinaryIO, wanted: tuple[str, ...], also: tuple[str, ...]) -> Iterator[RowBatch]:
    """Only columns that a shape may use are read, so that images cost nothing."""
    try:
        usable = {column for shape in shapes_for(wanted) for column in shape.columns} | {*map(column_name, also)}
        table = _open(file, usable)
        names, rows = table.schema_arrow.names, table.metadata.num_rows
        columns = [name for name in names if column_name(name) in usable] or names[:1]
        unread = {name: "unread" for name in names if name not in columns}
        stored_bytes = sum(table.metadata.row_group(at).total_byte_size for at in range(table.num_row_groups))
        fewest, most = _ROWS_PER_BATCH
        batch_rows = min(most, max(fewest, BLOCK_BYTES * rows // max(1, stored_bytes)))
        count = 0
        groups = ([at] for at in range(table.num_row_groups))  # each has dictionaries of its own
        batches = (table.iter_batches(batch_rows, group, columns, use_threads=False) for group in groups)
        for batch in chain.from_iterable(batches):
            sizes = list(map(sum, zip(*map(_sizes, batch.columns), strict=True)))
            if max(sizes, default=0) > MAX_ROW_BYTES:
                raise InputError(f"it has a row longer than the limit of {MAX_ROW_BYTES // 2**20} MiB")
            place = partial(numbered, "row", count + 1)
            count += batch.num_rows
            yield RowBatch(sizes, partial(_row, batch, unread), place, count / rows)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"not a whole Parquet file: {str(error)[:200]}") from None

"""TensorBoard's event files: records (summary/writer/record_writer.py) that hold protobufs (compat/proto/)."""

import struct
from collections.abc import Iterator
from datetime import date

from llmplan.catalogs.readers.logs import metrics
from llmplan.catalogs.readers.logs.formats import LAST_RANK
from llmplan.catalogs.readers.logs.quantities import reading_of
from llmplan.catalogs.readers.logs.store import Store
from llmplan.engine.errors import InputError
from llmplan.engine.tracking.readings import Log, LoggedStep, Series

_LENGTH = struct.Struct("<Q")
_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4
_MOST_RECORD_BYTES = 2**26
# Field numbers of Event, Summary, Summary.Value and TensorProto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_VALUE = 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6
_FORMAT_OF_DTYPE = {1: "<f", 2: "<d"}
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_VARINT, _DELIMITED = 0, 2
# After this many records, only the last of each block are decoded.
_RECORDS_READ_WHOLE = 200_000
_RECORDS_SKIMMED = 60


def is_event_file(start: bytes) -> bool:
    return b"brain.Event:" in start[:64]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            break
    return value, at


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """A varint is left as its bytes."""
    at = 0
    while at < len(data):
        key, start = _varint(data, at)
        if key & 7 == _VARINT:
            at = _varint(data, start)[1]
        elif key & 7 == _DELIMITED:
            size, start = _varint(data, start)
            at = start + size
        else:
            at = start + _FIXED_BYTES[key & 7]
        yield key >> 3, data[start:at]


def _scalar(value: dict[int, bytes]) -> float | None:
    if _SIMPLE_VALUE in value:
        return float(struct.unpack("<f", value[_SIMPLE_VALUE])[0])
    tensor = dict(_fields(value.get(_TENSOR, b"")))
    form = _FORMAT_OF_DTYPE.get(tensor.get(_DTYPE, b"\0")[0])
    raw = tensor.get(_CONTENT) or tensor.get(_FLOATS) or tensor.get(_DOUBLES) or b""
    return float(struct.unpack(form, raw)[0]) if form and len(raw) == struct.calcsize(form) else None


def _scalars(record: bytes) -> Iterator[tuple[float, int, str, float]]:
    """Each with its wall time, step and tag. A damaged record gives none."""
    try:
        event = dict(_fields(record))
        for field, data in _fields(event.get(_SUMMARY, b"")):
            value = dict(_fields(data)) if field == _VALUE else {}
            if _TAG in value and (scalar := _scalar(value)) is not None:
                wall_s, step = struct.unpack("<d", event[_WALL_TIME])[0], _varint(event.get(_STEP, b"\0"), 0)[0]
                yield wall_s, step, value[_TAG].decode(errors="replace"), scalar
    except (IndexError, KeyError, struct.error):
        return


class EventReader:
    """Takes a file's bytes as they come."""

    def __init__(self, written: date, most: int) -> None:
        self._written = written
        self._known, self._other = Store(most), Store(most)
        self._other_tag: str | None = None  # times a file that has no tag we know
        self._rest, self._records = bytearray(), 0
        self._pairs: list[tuple[str, str]] = []  # of the step under way

    def feed(self, data: bytes) -> None:
        self._rest += data
        rest, at, starts = self._rest, 0, []
        while at + _HEADER_BYTES <= len(rest):
            (size,) = _LENGTH.unpack_from(rest, at)
            if size > _MOST_RECORD_BYTES:
                raise InputError(f"it has a record larger than the limit of {_MOST_RECORD_BYTES >> 20} MiB")
            end = at + _HEADER_BYTES + size + _CHECKSUM_BYTES
            if end > len(rest):  # the last record of a live file may be cut short
                break
            starts.append(at)
            at = end
        self._records += len(starts)
        chosen = starts if self._records < _RECORDS_READ_WHOLE else starts[-_RECORDS_SKIMMED:]
        for start, end in zip(chosen, [*chosen[1:], at], strict=False):
            for scalar in _scalars(bytes(rest[start + _HEADER_BYTES : end - _CHECKSUM_BYTES])):
                self._add(*scalar)
        del rest[:at]

    def _add(self, wall_s: float, step: int, tag: str, value: float) -> None:
        # Megatron logs its batch as batch-size, and every metric again against samples, under other tags.
        name = "global_batch" if tag == "batch-size" else tag
        known = metrics.quantity_of(name)
        if known and known[0] not in ("step", "epoch", "time", "clock_s", "wall_s"):
            if self._pairs and self._pairs[0][1] != str(step):
                self._end_step()
            self._pairs = self._pairs[:100] or [("step", str(step)), ("wall_time", str(wall_s))]
            self._pairs.append((name, str(value)))
        elif not tag.lower().startswith(("eval", "val", "test")) and self._other_tag in (None, tag):
            self._other_tag = tag
            if reading := reading_of({"step": step, "wall_s": wall_s}, 0):
                self._other.add(reading)

    def _open_step(self) -> LoggedStep | None:
        return reading_of(metrics.values_of(self._pairs, self._written), 0)

    def _end_step(self) -> None:
        if reading := self._open_step():
            self._known.add(reading)
        self._pairs = []

    def log(self, name: str) -> Log:
        readings = [*self._known.readings, *filter(None, [self._open_step()])]
        if len(readings) < 2:
            readings = self._other.readings[:]
        return Log(name, [Series("TensorBoard", LAST_RANK, readings)], (), {})

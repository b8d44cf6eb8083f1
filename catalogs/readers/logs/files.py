"""Log files and folders, kept up with as they grow."""

import gzip
import io
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from llmplan.catalogs.readers.logs import tables
from llmplan.catalogs.readers.logs.lines import TextReader
from llmplan.catalogs.readers.logs.tensorboard import EventReader, is_event_file
from llmplan.catalogs.text import decode, reason_of, stream_encoding
from llmplan.engine.errors import InputError
from llmplan.engine.tracking.readings import Log

BLOCK_BYTES = 2**18
MAX_FILES = 2000
MAX_DOCUMENT_BYTES = 32 * 2**20
_MOST_ENTRIES = 20_000  # of one folder
_MOST_DEPTH = 3
# Readings kept for one format.
_MOST_READINGS = 20_000  # of one file
_LEAST_READINGS = 200  # of one file, however many there are
_MOST_READINGS_IN_ALL = 60_000
_LOG_NAME = re.compile(
    r"\.(?:out|err|log|txt|jsonl|csv|tsv|[oe]\d+)(?:[.-][\d_-]+)?(?:\.gz)?$|tfevents|^trainer_state\.json$"
)
_NOT_A_LOG = re.compile(r"^(?:merges|vocab|requirements)\.txt$")
_LEAST_CONTINUED_BYTES = 4096
_COMPARED_BYTES = 256
_SETTLED_S = 2  # a file that has not changed for this long has no line half written

# Called with the bytes read so far, and the total if that is known.
OnProgress = Callable[[int, int | None], None]


def is_named_like_a_log(path: Path) -> bool:
    name = path.name.lower()
    return bool(_LOG_NAME.search(name)) and not name.startswith(".") and not _NOT_A_LOG.match(name)


class _DocumentReader:
    """For a file such as trainer_state.json, which is rewritten whole."""

    def __init__(self, written: date, most: int) -> None:
        self._written, self._most, self._data = written, most, bytearray()

    def feed(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > MAX_DOCUMENT_BYTES:
            raise InputError(f"larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB for one JSON document")

    def log(self, name: str) -> Log:
        return Log(name, [tables.document_series(decode(bytes(self._data)), self._written, self._most)], (), {})


class Stream:
    """One log of any kind, which its first bytes tell."""

    def __init__(self, name: str, written: date, most: int = _MOST_READINGS) -> None:
        self._name, self._written, self._most = name, written, most
        self._reader: TextReader | EventReader | _DocumentReader | None = None

    def _reader_for(self, start: bytes) -> TextReader | EventReader | _DocumentReader:
        if is_event_file(start):
            return EventReader(self._written, self._most)
        if tables.is_document(start.decode(stream_encoding(start), "replace")):
            return _DocumentReader(self._written, self._most)
        return TextReader(start, self._written, self._most)

    @property
    def can_continue(self) -> bool:
        return not isinstance(self._reader, _DocumentReader)

    def feed(self, data: bytes) -> None:
        self._reader = self._reader or self._reader_for(data)
        self._reader.feed(data)

    def read(self, source: BinaryIO, on_bytes: Callable[[bytes], None]) -> None:
        for data in iter(lambda: source.read(BLOCK_BYTES), b""):
            self.feed(data)
            on_bytes(data)

    def log(self, *, is_complete: bool = True) -> Log:
        if isinstance(self._reader, TextReader):
            return self._reader.log(self._name, is_complete=is_complete)
        return self._reader.log(self._name) if self._reader else Log(self._name, (), (), {})


def unzipped(source: io.BufferedReader) -> BinaryIO:
    return cast(BinaryIO, gzip.GzipFile(fileobj=source)) if source.peek(2)[:2] == b"\x1f\x8b" else source


class _Version(NamedTuple):
    inode: int
    size: int
    modified_s: float


class _File:
    def __init__(self, path: Path, most: int) -> None:
        self.path, self._most = path, most
        self.version: _Version | None = None  # of which `log` tells
        self.log: Log | None = None
        self._stream: Stream | None = None
        self._inode, self._offset, self._last_bytes = 0, 0, b""

    def _has_only_grown(self, file: BinaryIO, version: _Version) -> bool:
        """It leaves the file where reading stopped. A small file is read again, as its kind may not have shown yet."""
        if version.inode != self._inode or self._offset < _LEAST_CONTINUED_BYTES:
            return False
        file.seek(self._offset - len(self._last_bytes))
        return file.read(len(self._last_bytes)) == self._last_bytes

    def update(self, version: _Version, on_bytes: Callable[[int], None]) -> None:
        """If `on_bytes` stops it, the next update goes on from there."""

        def advance(data: bytes) -> None:
            self._offset += len(data)
            self._last_bytes = (self._last_bytes + data[-_COMPARED_BYTES:])[-_COMPARED_BYTES:]
            on_bytes(len(data))

        with self.path.open("rb") as file:
            source, stream = unzipped(file), self._stream
            is_plain = source is file and file.seekable()
            if not (stream and is_plain and stream.can_continue and self._has_only_grown(file, version)):
                stream = self._stream = Stream(self.path.name, date.fromtimestamp(version.modified_s), self._most)
                self._inode, self._offset, self._last_bytes = version.inode, 0, b""
                if is_plain:
                    file.seek(0)
            stream.read(source, advance)
        is_complete = self.version is None or time.time() - version.modified_s > _SETTLED_S
        job_name = str(self.path.parent / re.sub(r"\.(?:out|err|log)$|\.[oe](?=\d+$)", "", self.path.name))
        self.log = stream.log(is_complete=is_complete)._replace(modified_s=version.modified_s, job_name=job_name)
        self.version = version

    def unread_bytes(self, version: _Version) -> int:
        return version.size - self._offset if version.size >= self._offset else version.size


def _under(folder: Path, depth: int) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        found = sorted(islice(entries, _MOST_ENTRIES), key=lambda entry: entry.name)
    for entry in found:
        if entry.is_file() and is_named_like_a_log(Path(entry.path)):
            yield Path(entry.path)
        elif depth and entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and os.access(entry, os.R_OK):
            yield from _under(Path(entry.path), depth - 1)


class LogFiles:
    """The files that some paths name. Each reading takes only what is new."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.skipped: list[str] = []  # why each file of a folder could not be read
        self._files: dict[Path, _File] = {}
        self._versions: dict[Path, _Version] | None = None

    def _listed(self) -> Iterator[Path]:
        for path in self.paths:
            yield from _under(path, _MOST_DEPTH) if stat.S_ISDIR(path.stat().st_mode) else [path]

    def _on_disk(self) -> dict[Path, _Version]:
        versions, seen = {}, set()
        try:
            for path in islice(self._listed(), MAX_FILES + 1):
                status = path.stat()
                if (status.st_dev, status.st_ino) not in seen:
                    seen.add((status.st_dev, status.st_ino))
                    versions[path] = _Version(status.st_ino, status.st_size, status.st_mtime)
        except OSError as error:
            raise InputError(f"{error.filename}: {reason_of(error)}") from None
        if len(versions) > MAX_FILES:
            raise InputError(f"more than the limit of {MAX_FILES:,} logs; name one run's folder or files")
        return versions

    def has_changed(self) -> bool:
        """Since the last reading. It opens no file."""
        try:
            return self._on_disk() != self._versions
        except InputError:
            return False  # as while a file is rotated

    def read(self, on_progress: OnProgress) -> list[Log]:
        versions = self._on_disk()
        most = max(_LEAST_READINGS, min(_MOST_READINGS, _MOST_READINGS_IN_ALL // max(1, len(versions))))
        self._files = {path: self._files.get(path) or _File(path, most) for path in versions}
        stale = [file for path, file in self._files.items() if file.version != versions[path]]
        done, total = 0, sum(file.unread_bytes(versions[file.path]) for file in stale)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            on_progress(done, total if done <= total else None)

        self._versions, self.skipped = versions, []
        for file in stale:
            try:
                file.update(versions[file.path], advance)
            except (OSError, EOFError, zlib.error, InputError) as error:
                del self._files[file.path]  # what it had read may be cut anywhere
                problem = InputError(f"{file.path}: {reason_of(error)}")
                if file.path in self.paths:
                    raise problem from None
                self.skipped.append(str(problem))
        return [file.log for file in self._files.values() if file.log]

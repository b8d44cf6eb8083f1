"""A log of text, taken block by block as it grows.

Searching a block for plain text is far quicker than looking at each line, so only lines with a marker are parsed.
Past the first few megabytes a block is skimmed: all of it is searched for failures, but only its last step lines
are read, unless they show that something happened in it.
"""

import codecs
import copy
import re
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import pairwise
from operator import itemgetter

from llmplan.catalogs.folders import parts_of_all
from llmplan.catalogs.readers.logs import bars, clocks, marks, tables
from llmplan.catalogs.readers.logs.formats import Format
from llmplan.catalogs.readers.logs.quantities import Values, may_be_day_first, reading_of, stamp_s, swapped_s
from llmplan.catalogs.readers.logs.store import Store, is_surprising
from llmplan.catalogs.text import stream_encoding
from llmplan.engine.tracking.readings import Fallback, Log, LoggedStep, Mark, Series

READ_WHOLE_CHARS = 4 * 2**20  # at the start, and as much again for blocks in which something happened
_LEAST_CHARS_OF_LINE = 256  # a shorter one takes as long to parse, so it counts as this many
_SKIMMED_LINES = 6
_BLOCKS_BETWEEN_TRIES = 32
_MOST_MARKS_IN_BLOCK = 100
FORMATS: tuple[Format, ...] = parts_of_all("log", "FORMATS")
_MOST_LINE_CHARS = 16_384
_MOST_MARKS = 2000
_TRACEBACK_CHARS = 32_768
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RANK = re.compile(r"\s*(\d{1,6}: |\[(?:rank|default)\d{1,6}\])")

Found = tuple[int, str, object]  # a place, the text there, and what it may be: a Format or a marker


def _lines_with(text: str, marker: str, most: int | None) -> Iterator[tuple[int, int]]:
    """Where each starts and ends, the last first."""
    end = len(text) if marker in text else 0  # searching forwards is the quicker way to find nothing
    while most != 0 and (at := text.rfind(marker, 0, end)) >= 0:
        end = text.rfind("\n", 0, at) + 1
        yield end, text.find("\n", at)
        most = most and most - 1


def _found(text: str, markers: Iterable[str], most: int | None) -> Iterator[Found]:
    for marker in markers:
        for start, end in _lines_with(text, marker, most):
            yield start, text[start : min(end, start + _MOST_LINE_CHARS)], marker


def _found_steps(text: str, form: Format, most: int | None) -> Iterator[Found]:
    lines = sorted({line for marker in form.markers for line in _lines_with(text, marker, most)})
    for (start, end), (following, _) in pairwise([*lines, (len(text), 0)]):
        yield start, text[start : min(following if form.is_block else end, start + _MOST_LINE_CHARS)], form


def _cleaned(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _numbered_by_epoch(readings: list[LoggedStep], stated: Values) -> list[LoggedStep] | None:
    """Lines that have an epoch and no step come every so many steps, which the header's totals reveal."""
    first, last = readings[0].epoch or 0, readings[-1].epoch or 0
    if last <= first or not {"total_steps", "epochs"} <= stated.keys():
        return None
    per_epoch = stated["total_steps"] / stated["epochs"]
    interval = max(1, round((last - first) * per_epoch / (readings[-1].step - readings[0].step)))
    skipped = max(1, round(first * per_epoch / interval)) - readings[0].step
    return [each._replace(step=(each.step + skipped) * interval) for each in readings]


class _Steps:
    """The readings of one format."""

    def __init__(self, form: Format, most: int) -> None:
        self.form, self.store = form, Store(most)
        self._memo: Values = {}
        self._lines = 0  # those that had no step number, and were counted instead
        self._has_steps = form.has_steps
        self._time_names: set[str] = set()  # those that need the whole series to be understood

    def reading_in(self, text: str, place: int, written: date) -> LoggedStep | None:
        if (values := self.form.read(text, written)) is None:
            return None
        if self.form.adjust:
            self.form.adjust(values, self._memo)
        if "wall_s" not in values and (wall_s := stamp_s(text[:200], written)):
            values["wall_s"] = wall_s
        if "time" in values and "clock_s" not in values:
            values["clock_s"] = values["time"]
            self._time_names.add("time")
        elif "clock_s" not in values:
            self._time_names |= values.keys() & {"day_s", "hms_s"}
        if "step" not in values and "call" in values:
            values["step"], self._has_steps = values["call"], False
        elif "step" not in values and values and not self.form.has_steps:
            values["step"] = self._lines = self._lines + 1
        return reading_of(values, place)

    def series(self, stated: Values) -> Series:
        readings, has_steps = self.store.in_order(), self._has_steps
        if "time" in self._time_names:
            readings = clocks.with_time_settled(readings)
        elif self._time_names:
            readings = clocks.past_midnight(readings, is_time_of_day="day_s" in self._time_names)
        if self._lines and (numbered := _numbered_by_epoch(readings, stated)):
            readings, has_steps = numbered, True
        elif self._lines:  # with no step numbers, the time from one line to the next is not a step's
            readings = [each._replace(wall_s=None) for each in readings]
        form = self.form
        return Series(form.name, form.rank, readings, form.counted, has_steps, framework=form.framework)


class TextReader:
    """Takes a file's bytes as they come."""

    def __init__(self, start: bytes, written: date, most: int) -> None:
        encoding = stream_encoding(start)
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        table = tables.csv_format(re.sub(r"\r\n?", "\n", start.decode(encoding, "replace")))
        self._steps = {form.name: _Steps(form, most) for form in (*FORMATS, *filter(None, [table]))}
        self._bars, self._written = bars.Bars(most), written
        self._marks: list[Mark] = []
        self._stated: Values = {}
        self._gpu_name = ""
        self._fallbacks: dict[Fallback, None] = {}
        self._rest = ""  # the end of the last block, which may be unfinished
        self._place = self._last_step_place = 0
        self._recent = ""  # the text before the block, in which a traceback may have begun
        self._unseen_saves: set[str] = set()  # the formats whose next step follows a save
        self._may_be_day_first: bool | None = None
        self._chars_read_whole = self._blocks_skimmed = 0

    def feed(self, data: bytes) -> None:
        # Bars are redrawn with carriage returns, so those end a line too.
        text = self._rest + self._decoder.decode(data).replace("\r", "\n").replace("\u00a0", " ")
        end = self._end_of_whole_records(text)
        self._rest = text[end:][-2 * _MOST_LINE_CHARS :]
        self._take(text[:end], is_short=len(data) < _MOST_LINE_CHARS)

    def _seen(self) -> list[_Steps]:
        return [steps for steps in self._steps.values() if steps.store.readings]

    def _end_of_whole_records(self, text: str) -> int:
        """The last line may be half written, and the last block of metrics may have more lines to come."""
        end = text.rfind("\n") + 1
        markers = (marker for form in FORMATS if form.is_block for marker in form.markers)
        last_block = max(text.rfind(marker, max(0, end - _MOST_LINE_CHARS), end) for marker in markers)
        return end if last_block < 0 else text.rfind("\n", 0, last_block) + 1

    def _step_lines(self, text: str, among: Iterable[_Steps], most: int | None) -> list[Found]:
        found = [each for steps in among for each in _found_steps(text, steps.form, most)]
        return [*found, *_found(text, [bars.MARKER], most)]

    def _skimmed(self, text: str) -> list[Found]:
        """Now and then every format is tried, as training may begin late in a log."""
        self._blocks_skimmed += 1
        is_settled = (self._seen() or self._bars.stores) and self._blocks_skimmed % _BLOCKS_BETWEEN_TRIES
        return self._step_lines(text, self._seen() if is_settled else self._steps.values(), _SKIMMED_LINES)

    def _take(self, text: str, *, is_short: bool) -> None:
        has_time = self._chars_read_whole < 2 * READ_WHOLE_CHARS
        failures = list(_found(text, marks.FAILURES, _MOST_MARKS_IN_BLOCK if has_time else 1))
        found = []
        is_whole = is_short or self._chars_read_whole < READ_WHOLE_CHARS
        if not is_whole:
            found = self._skimmed(text)
            is_whole = has_time and bool(failures or (found and self._is_surprising(max(found, key=itemgetter(0)))))
        if is_whole:
            found = self._step_lines(text, self._steps.values(), None)
            found += _found(
                text, (*marks.HEADERS, *marks.SAVES, *marks.FALLBACKS, marks.GPU_BANNER), _MOST_MARKS_IN_BLOCK
            )
            if not is_short:
                self._chars_read_whole += max(len(text), _LEAST_CHARS_OF_LINE * len(found))
        for start, line, kind in sorted([*found, *failures], key=itemgetter(0)):
            self._read(self._place + start, _cleaned(line), kind)
            if kind == marks.OUT_OF_MEMORY:
                before = self._recent + text[max(0, start - _TRACEBACK_CHARS) : start]
                self._explain_out_of_memory(self._place + start, before[-_TRACEBACK_CHARS:], line)
        self._place += len(text)
        self._recent = (self._recent + text[-_TRACEBACK_CHARS:])[-_TRACEBACK_CHARS:]

    def _explain_out_of_memory(self, place: int, before: str, line: str) -> None:
        if self._marks and self._marks[-1].kind == "oom" and not self._marks[-1].detail:
            since_last_step = before[max(0, len(before) - (place - self._last_step_place)) :]
            self._marks[-1] = self._marks[-1]._replace(detail=marks.phase_of(_cleaned(since_last_step)))
            self._stated |= marks.memory_in(line)

    def _after_save(self, reading: LoggedStep, name: str) -> LoggedStep:
        if name not in self._unseen_saves:
            return reading
        self._unseen_saves.remove(name)
        return reading._replace(follows_save=True)

    def _is_surprising(self, found: Found) -> bool:
        _, line, kind = found
        if isinstance(kind, Format):
            steps = self._steps[kind.name]
            before = steps.store.readings[-1] if steps.store.readings and kind.has_steps else None
            after = steps.reading_in(_cleaned(line), 0, self._written) if before else None
        else:
            drawn = bars.drawn_in(_cleaned(line), 0)
            before, after = (self._bars.latest(drawn.length), drawn.reading) if drawn else (None, None)
            if before and after and before.step >= (before.total_steps or 0):  # an evaluation, begun again
                return False
        return bool(before and after and after.step != before.step and is_surprising(before, after))

    def _read(self, place: int, line: str, kind: object) -> None:
        if isinstance(kind, Format):
            steps = self._steps[kind.name]
            if reading := steps.reading_in(line, place, self._written):
                rank = _RANK.match(line)
                if self._may_be_day_first is None and reading.wall_s:
                    self._may_be_day_first = may_be_day_first(line)
                steps.store.add(self._after_save(reading, kind.name), rank[1] if rank else "")
                self._last_step_place = place
                if kind.name == "Trainer":
                    self._bars.annotate(reading)
        elif kind == bars.MARKER:
            if drawn := bars.drawn_in(line, place):
                self._bars.add(drawn._replace(reading=self._after_save(drawn.reading, bars.MARKER)))
                self._last_step_place = place
        elif kind in marks.HEADERS:
            self._stated |= marks.settings_in(str(kind), line, self._stated)
        elif kind == marks.GPU_BANNER:
            self._gpu_name, sizes = marks.gpu_in(line)
            self._stated |= sizes
        elif kind in marks.FALLBACKS:
            self._fallbacks[marks.FALLBACKS[str(kind)]] = None
        elif kind in marks.SAVES:
            self._unseen_saves = {bars.MARKER, *self._steps}
        elif failure := marks.failure_in(str(kind), line):
            self._add_mark(Mark(failure, place + 1, stamp_s(line, self._written)))

    def _add_mark(self, mark: Mark) -> None:
        """Many ranks print one failure."""
        if not any(each.kind == mark.kind and each.place > self._last_step_place + 1 for each in self._marks[-20:]):
            self._marks = [*self._marks[-_MOST_MARKS:], mark]
        for steps in self._seen():
            steps.store.forget_ranks()

    def _with(self, rest: str) -> "TextReader":
        """A copy that has read the unfinished end too, which this reader will read again when it is whole."""
        stores = [steps.store for steps in self._steps.values()] + self._bars.stores
        # Readings never change, so the copy may share them.
        shared = {id(store.readings): store.readings[:] for store in stores}
        shared_too = {id(each): each for each in (self._decoder, *(steps.form for steps in self._steps.values()))}
        ahead = copy.deepcopy(self, shared | shared_too)
        ahead._take(rest + "\n", is_short=True)
        return ahead

    def log(self, name: str, *, is_complete: bool) -> Log:
        """`is_complete` says that no line is being written, so that the last may be read without its line break."""
        rest = self._rest if is_complete else _finished_part(self._rest)
        reader = self._with(rest) if rest else self
        stated = dict(reader._stated)
        if {"nodes", "gpus_per_node"} <= stated.keys():
            stated["gpus"] = stated["nodes"] * stated["gpus_per_node"]
        series = [steps.series(stated) for steps in reader._seen()]
        if bar := reader._bars.series([mark.place for mark in reader._marks]):
            series.append(bar)
            if not bar.total_is_of_epoch:
                stated["total_steps"] = bar.readings[-1].total_steps or 0
        log = Log(name, series, reader._marks, stated, gpu_name=reader._gpu_name, fallbacks=(*reader._fallbacks,))
        return _with_dates_settled(log, self._written) if reader._may_be_day_first else log


def _with_dates_settled(log: Log, written: date) -> Log:
    longest = max((series.readings for series in log.series), key=len)
    if not clocks.is_day_first([each.wall_s for each in longest if each.wall_s], written):
        return log

    def swapped(readings: Iterable[LoggedStep]) -> list[LoggedStep]:
        return [each._replace(wall_s=each.wall_s and swapped_s(each.wall_s)) for each in readings]

    return log._replace(series=[series._replace(readings=swapped(series.readings)) for series in log.series])


def _finished_part(rest: str) -> str:
    """Without a last line that may be cut in the middle of a number. A bar shows by its bracket that it is whole."""
    return rest if rest.rstrip().endswith(("]", "}", "|", "***")) else rest[: rest.rfind("\n") + 1]

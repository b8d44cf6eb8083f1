"""tqdm's progress bars, and which of them is the training."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from llmplan.catalogs.readers.logs.formats import BAR_RANK, found_in
from llmplan.catalogs.readers.logs.quantities import number, seconds
from llmplan.catalogs.readers.logs.store import Store, filled
from llmplan.engine.tracking.readings import LoggedStep, Series

MARKER = "%|"
_BAR = re.compile(
    r"%\|[^|]*\| *(\d{1,12})/(\d{1,12}) \[([0-9:]{4,14})<[^,]*, *([0-9.]{1,12}) ?"
    r"(?:(s/)(?:it|step|batch)|(?:it|steps?|batch)/s)([^\]]*)"
)
# What launchers and loggers put before a bar: 127:, [rank0]:, (TaskRunner pid=1), or a printed dict.
_PREFIX = re.compile(r"^(?:\s*+(?:\[[^\]]{0,60}\]:?|\([^)]{0,60}\)|\d{1,6}: |.*\}))*")
_TRAINING = re.compile(r"train|epoch|step|iter|loss|tun", re.IGNORECASE)
_OTHER = re.compile(r"eval|\bval(?!_)|test|sanity|split|dataset|load|token|map|sav", re.IGNORECASE)
_EPOCH = re.compile(r"epoch:? *\[?(\d{1,6})(?: ?/ ?(\d{1,6}))?", re.IGNORECASE)
_TORCHTUNE = re.compile(r"(\d{1,6})\|\d+\|Loss")
_MOST_BARS = 32


class Drawn(NamedTuple):
    """One drawing of a bar."""

    reading: LoggedStep
    length: int
    epoch: int | None  # from 0, for a bar that starts again with each
    has_whole_total: bool


def _epochs(label: str) -> tuple[int | None, int | None]:
    """Those before this one, and how many there are. Lightning counts from 0, and those who print a total from 1."""
    if match := _TORCHTUNE.search(label):
        return max(0, int(match[1]) - 1), None
    if match := _EPOCH.search(label):
        return (max(0, int(match[1]) - 1), int(match[2])) if match[2] else (int(match[1]), None)
    return None, None


def drawn_in(line: str, place: int) -> Drawn | None:
    """None for a bar whose label says that it is of something else."""
    if not (match := _BAR.search(line)):
        return None
    label = _PREFIX.sub("", line[: match.start()].rstrip("0123456789")).strip()
    if label.endswith(":") and (_OTHER.search(label) or not _TRAINING.search(label)):
        return None
    count, length, rate = int(match[1]), int(match[2]), number(match[4])
    if not count or not rate:
        return None
    epoch, epochs = _epochs(label) if label else (None, None)
    scored = found_in(label + match[6], r"(?i)(?<!val_)loss[:=] ?<loss>") if label or match[6] else None
    reading = LoggedStep(
        (epoch or 0) * length + count,
        place,
        mean_step_s=rate if match[5] else 1 / rate,
        clock_s=seconds(match[3]),
        total_steps=length * (epochs or (epoch or 0) + 1),
        loss=scored.get("loss") if scored else None,
    )
    return Drawn(reading, length, epoch, epoch is None or epochs is not None)


@dataclass
class _Bar:
    store: Store
    last: Drawn
    first_place: int
    earlier_epochs_s: float = 0
    has_losses: bool = False
    is_nested: bool = False  # another bar went on after this one began, so this one is its evaluation

    @property
    def elapsed_s(self) -> float:
        return self.earlier_epochs_s + (self.last.reading.clock_s or 0)

    @property
    def is_finished(self) -> bool:
        return self.last.reading.step >= (self.last.reading.total_steps or 0)


def _is_rerun(failed: _Bar, bar: _Bar) -> bool:
    """A short bar that ran to its end is more likely the next job's loading."""
    is_longer = bar.elapsed_s > failed.elapsed_s or bar.last.reading.step > failed.last.reading.step
    return is_longer or bar.has_losses or not bar.is_finished


def _replaces(before: _Bar, bar: _Bar) -> bool:
    """A bar that comes while another is unfinished is its evaluation, however long it takes."""
    return bar.has_losses or (before.is_finished and not before.has_losses and bar.elapsed_s > before.elapsed_s)


class Bars:
    """Bars are told apart by their lengths, since the Trainer labels neither training nor evaluation."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._bars: dict[int, _Bar] = {}
        self._current: _Bar | None = None
        self._are_losses_late = False

    @property
    def stores(self) -> list[Store]:
        return [bar.store for bar in self._bars.values()]

    def latest(self, length: int) -> LoggedStep | None:
        return bar.last.reading if (bar := self._bars.get(length)) else None

    def add(self, drawn: Drawn) -> None:
        reading, bar = drawn.reading, self._bars.get(drawn.length)
        if bar is None:
            if len(self._bars) >= _MOST_BARS:
                del self._bars[min(self._bars, key=lambda length: self._bars[length].elapsed_s)]
            bar = self._bars[drawn.length] = _Bar(Store(self._most), drawn, reading.place)
        before = bar.last
        goes_on = reading.step > before.reading.step and (reading.clock_s or 0) >= (before.reading.clock_s or 0)
        if goes_on and self._current and self._current is not bar and self._current.first_place > bar.first_place:
            self._current.is_nested = True
        if (drawn.epoch or 0) > (before.epoch or 0):
            undrawn_steps = (drawn.epoch or 0) * drawn.length - before.reading.step
            bar.earlier_epochs_s = bar.elapsed_s + undrawn_steps * (before.reading.mean_step_s or 0)
        elif reading.step < before.reading.step:
            bar.earlier_epochs_s = 0
        bar.last, self._current = drawn, bar
        bar.has_losses |= reading.loss is not None
        bar.store.add(reading._replace(clock_s=bar.elapsed_s) if bar.earlier_epochs_s else reading)

    def annotate(self, scored: LoggedStep) -> None:
        """The Trainer prints its loss with no step number, beside the bar."""
        if bar := self._current:
            # Standard output is often buffered, and then comes in bursts, the last as the program ends.
            self._are_losses_late |= bar.store.readings[-1].loss is not None and not bar.is_finished
            self._are_losses_late |= bar.is_finished and not bar.has_losses
            bar.has_losses |= not bar.is_finished
            bar.store.readings[-1] = filled(bar.store.readings[-1], scored._replace(wall_s=None, clock_s=None))

    def _training(self, failure_places: list[int]) -> list[_Bar]:
        """The last training bar, after those that failed before it."""
        bars = sorted(self._bars.values(), key=lambda bar: bar.last.reading.place)
        chain: list[_Bar] = []
        for bar in (bar for bar in bars if bar.has_losses or not bar.is_nested):
            since = chain[-1].last.reading.place if chain else 0
            if not chain:
                chain = [bar]
            elif any(since < place < bar.last.reading.place for place in failure_places):
                chain += [bar] if _is_rerun(chain[-1], bar) else []
            elif _replaces(chain[-1], bar):
                chain[-1] = bar
        return chain

    def series(self, failure_places: list[int]) -> Series | None:
        if not (chain := self._training(failure_places)):
            return None
        readings = sorted((each for bar in chain for each in bar.store.readings), key=lambda each: each.place)
        if self._are_losses_late:  # they are placed by their epochs instead
            readings = [each._replace(loss=None, has_bad_gradient=False) for each in readings]
        return Series("progress bar", BAR_RANK, readings, total_is_of_epoch=not chain[-1].last.has_whole_total)

"""Speed from training logs, streamed: Megatron-LM, torchtitan, nanotron and transformers."""

import codecs
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import BinaryIO

from llmplan.catalogs.text import encoding_of
from llmplan.engine.questions.tracking import Reading

FORMATS = "Megatron-LM, torchtitan, nanotron and transformers Trainer"
_CHUNK_BYTES = 2**20
_MAX_LINE_CHARS = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_N = r"([0-9][0-9,]{0,19}(?:\.[0-9]{1,20})?(?:[eE][+-]?[0-9]{1,2})?[KMGBT]?)"
_SCALES = {"K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9, "T": 1e12}
_MARKERS = ("per iteration", "per_iteration", "ps:", "s/it", "it/s")

_MEGATRON = re.compile(rf"iteration +{_N} */ *{_N} *\|.*?elapsed time per iteration \((m?s)\): *{_N}")
_MEGATRON_BATCH = re.compile(rf"global batch size: *{_N}")
_MEGATRON_SAMPLES = re.compile(rf"consumed samples: *{_N}")
_NANOTRON = re.compile(rf"iteration: *{_N} */ *{_N} *\|.*?time_per_iteration_ms: *{_N}")
_NANOTRON_FIELD = re.compile(rf"\b(consumed_tokens|tokens_per_sec|tokens_per_sec_per_gpu|global_batch_size): *{_N}")
_TORCHTITAN = re.compile(rf"step: *{_N} .*?\b[tw]ps: *{_N}")
_TQDM = re.compile(
    r"(?:^|[\]:] )\s*[0-9]{1,3}%\|[^|]*\| *([0-9]{1,12})/([0-9]{1,12}) "
    r"\[([0-9:]{4,14})<[^,]*, *([0-9.]{1,12})(s/it|it/s)"
)
_RANK_PREFIX = re.compile(r"\s*(?:\[[^\]]{0,40}\]:? ?|[0-9]{1,6}: )*")
_STAMP = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}")
_LEAST_PAUSE_S = 3  # stamps are to the second
_MOST_PAUSE_S = 1800  # longer is taken as a wait in the queue between jobs, which is not paid for
# tqdm's clock is to the second, so elapsed time is only read over stretches this long.
_LEAST_BAR_STRETCH_S = 20


def _number(text: str) -> float:
    return float(text.rstrip("KMGBT").replace(",", "")) * _SCALES.get(text[-1], 1)


def _count(pattern: re.Pattern[str], line: str) -> int | None:
    return int(_number(match[1])) if (match := pattern.search(line)) else None


def lines_with_speed(stream: BinaryIO, on_bytes: Callable[[int], None]) -> Iterator[str]:
    """Bars are redrawn with carriage returns, so those end a line too."""
    first = stream.read(_CHUNK_BYTES)
    decoder, rest = codecs.getincrementaldecoder(encoding_of(first))("replace"), ""
    for chunk in chain([first], iter(lambda: stream.read(_CHUNK_BYTES), b""), [b""]):
        on_bytes(len(chunk))
        text = rest + decoder.decode(chunk) + ("" if chunk else "\n")
        whole, _, rest = text.replace("\r", "\n").replace("\u00a0", " ").rpartition("\n")
        rest = rest[-_MAX_LINE_CHARS:]
        if markers := [marker for marker in _MARKERS if marker in whole]:
            for line in whole.split("\n"):
                if any(marker in line for marker in markers):
                    yield _COLOUR.sub("", line[:_MAX_LINE_CHARS])


class _Bar:
    def __init__(self, total: int) -> None:
        self.total, self.step, self.elapsed_s = total, 0, 0
        self.rate_reading: Reading | None = None  # for a run too short to be timed by the clock
        self.readings, self.is_finished = 0, False


class LogReader:
    """Reads the first of the formats that it meets. Progress bars count only where there is nothing else."""

    def __init__(self) -> None:
        self.format: str | None = None
        self._stamp: tuple[int, datetime] | None = None
        self._bar: _Bar | None = None

    def _pause_s(self, line: str, step: int, step_s: float) -> float:
        """Megatron stops its timer for checkpoints and evaluation, but the date on the line goes on."""
        before, self._stamp = self._stamp, None
        with suppress(ValueError):
            if match := _STAMP.search(line):
                self._stamp = step, datetime.fromisoformat(match[0])
        if not before or not self._stamp or step <= before[0]:
            return 0
        pause_s = (self._stamp[1] - before[1]).total_seconds() - (step - before[0]) * step_s
        return pause_s if _LEAST_PAUSE_S <= pause_s <= _MOST_PAUSE_S else 0

    def _megatron(self, line: str) -> Reading | None:
        if not (match := _MEGATRON.search(line)):
            return None
        step, step_s = int(_number(match[1])), _number(match[4]) / (1000 if match[3] == "ms" else 1)
        return Reading(
            step,
            step_s,
            batch=_count(_MEGATRON_BATCH, line),
            total_steps=int(_number(match[2])),
            sequences_done=_count(_MEGATRON_SAMPLES, line),
            pause_s=self._pause_s(line, step, step_s),
        )

    def _nanotron(self, line: str) -> Reading | None:
        if not (match := _NANOTRON.search(line)):
            return None
        fields = dict(_NANOTRON_FIELD.findall(line))
        whole, each, done = (
            _number(fields.get(name, "0")) for name in ("tokens_per_sec", "tokens_per_sec_per_gpu", "consumed_tokens")
        )
        batch = _number(fields.get("global_batch_size", "0"))
        round_batch = 2 ** round(math.log2(batch or 1))  # 1.02K is how it prints 1,024
        return Reading(
            int(_number(match[1])),
            _number(match[3]) / 1000,
            each or None,
            batch=round_batch if abs(batch / round_batch - 1) < 0.005 and batch >= 1000 else int(batch) or None,
            total_steps=int(_number(match[2])),
            tokens_done=done or None,
            gpus=round(whole / each) if whole and each else None,
        )

    def _torchtitan(self, line: str) -> Reading | None:
        match = _TORCHTITAN.search(line)
        is_training = match and "validate" not in line
        return Reading(int(_number(match[1])), None, _number(match[2])) if match and is_training else None

    def _trainer(self, line: str) -> Reading | None:
        """The training bar has no label. One that comes while it is unfinished is an evaluation."""
        prefix = _RANK_PREFIX.match(line)
        if not (match := _TQDM.match(line[prefix.end() if prefix else 0 :])):
            return None
        step, total = int(match[1]), int(match[2])
        elapsed_s = sum(int(part or 0) * 60**power for power, part in enumerate(reversed(match[3].split(":"))))
        bar = self._bar
        if bar is None or (total != bar.total and bar.is_finished and elapsed_s > bar.elapsed_s):
            bar = self._bar = _Bar(total)
        if total != bar.total or not step:
            return None
        bar.is_finished = step == total
        with suppress(ValueError, ZeroDivisionError):
            step_s = float(match[4]) if match[5] == "s/it" else 1 / float(match[4])
            bar.rate_reading = Reading(step, step_s, total_steps=total)
        if not bar.step or step < bar.step or elapsed_s < bar.elapsed_s:
            bar.step, bar.elapsed_s = step, elapsed_s
            return None
        if step == bar.step or elapsed_s - bar.elapsed_s < _LEAST_BAR_STRETCH_S:
            return None
        reading = Reading(step, (elapsed_s - bar.elapsed_s) / (step - bar.step), total_steps=total)
        bar.step, bar.elapsed_s, bar.readings = step, elapsed_s, bar.readings + 1
        return reading

    def readings(self, lines: Iterable[str]) -> Iterator[Reading]:
        readers = {"Megatron-LM": self._megatron, "nanotron": self._nanotron, "torchtitan": self._torchtitan}
        for line in lines:
            for name, read in readers.items():
                if reading := read(line):
                    self.format, readers = name, {name: read}
                    yield reading
                    break
            else:
                if len(readers) > 1 and (reading := self._trainer(line)):
                    self.format = "transformers"
                    yield reading
        if len(readers) > 1 and self._bar and (last := self._bar.rate_reading):
            self.format = "transformers"
            if last.step != self._bar.step or not self._bar.readings:
                yield last

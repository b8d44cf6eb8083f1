"""Lasting changes of speed, by binary segmentation (Scott and Knott 1974) of the spans' log pace."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median, pstdev
from typing import NamedTuple

from llmplan.engine.tracking.spans import STALL_RATIO, StepSpan

# These are judgements. A smaller change is not worth a warning, and a shorter one is a stall.
LEAST_CHANGE = 1.1
_LEAST_SPANS = 3
_LASTING_SPANS, _LASTING_S = 10, 1800  # either will do
_LASTING_SHARE = 0.02  # of all steps, for a change that has since ended
_STANDARD_ERRORS = 5
_MOST_DEPTH = 7
_MAD_TO_SIGMA = 1.4826
_BLOCKS = 8


class Stretch(NamedTuple):
    """Spans at one speed."""

    spans: Sequence[StepSpan]
    pace: float  # steady seconds for a unit of work

    @property
    def first_step(self) -> int:
        return self.spans[0].end.step - self.spans[0].steps

    @property
    def seconds(self) -> float:
        return sum(span.seconds for span in self.spans)

    @property
    def steady_s(self) -> float:
        return self.pace * sum(span.steps * span.work for span in self.spans)

    @property
    def step_s(self) -> float:
        last = self.spans[-1]
        return self.pace * (median(span.work for span in self.spans[-5:]) if last.end.rollout else last.work)

    @property
    def drift(self) -> float:
        """How far its steady pace wanders: the spread of the log pace over equal blocks."""
        size = max(1, len(self.spans) // _BLOCKS)
        blocks = (self.spans[at : at + size] for at in range(0, len(self.spans) - size + 1, size))
        paces = [math.log(steady_pace(block)) for block in blocks]
        return pstdev([pace for pace in paces if abs(pace - math.log(self.pace)) < math.log(2)] or [0])


def _sigma(values: Sequence[float]) -> float:
    middle = median(values)
    return _MAD_TO_SIGMA * median(abs(value - middle) for value in values)


def steady_pace(spans: Sequence[StepSpan]) -> float:
    """The mean over spans near the median. Near is wider where steps vary of themselves, as with ragged batches."""
    spans = [span for span in spans if not span.end.is_interrupted] or spans
    logs = [math.log(span.pace) for span in spans]
    middle = sorted(logs)[(len(logs) - 1) // 2]
    reach = max(math.log(STALL_RATIO), 3 * _sigma(logs) if len(logs) >= _LASTING_SPANS else 0)
    near = [span for span, value in zip(spans, logs, strict=True) if abs(value - middle) <= reach]
    return sum(span.step_s * span.steps for span in near) / sum(span.work * span.steps for span in near)


def _without_spikes(values: Sequence[float]) -> list[float]:
    """A running median of five, which keeps an edge where it is."""
    starts = (max(0, min(at - 2, len(values) - 5)) for at in range(len(values)))
    return [sorted(values[start : start + 5])[2] for start in starts]


def _cuts(sums: Sequence[float], start: int, end: int, noise: float, depth: int) -> Iterator[int]:
    """`sums` are cumulative. Each cut is where the means on its two sides differ by the most standard errors."""

    def gap(at: int) -> float:
        return abs((sums[at] - sums[start]) / (at - start) - (sums[end] - sums[at]) / (end - at))

    def weight(at: int) -> float:
        return gap(at) * math.sqrt((at - start) * (end - at) / (end - start))

    cut = max(range(start + _LEAST_SPANS, end - _LEAST_SPANS + 1), key=weight, default=None)
    if cut is not None and depth and weight(cut) > _STANDARD_ERRORS * noise:
        yield from _cuts(sums, start, cut, noise, depth - 1)
        yield cut
        yield from _cuts(sums, cut, end, noise, depth - 1)


def _lasts(spans: Sequence[StepSpan], least_steps: float) -> bool:
    is_long = len(spans) >= _LASTING_SPANS or sum(span.seconds for span in spans) >= _LASTING_S
    return is_long and sum(span.steps for span in spans) >= least_steps


def _merged(cuts: list[int], logs: Sequence[float]) -> list[int]:
    """Without the cuts between parts of nearly one speed, the least first."""
    edges = [0, *cuts, len(logs)]
    levels = [median(logs[start:end]) for start, end in pairwise(edges)]
    while len(levels) > 1:
        change, at = min((abs(b - a), at) for at, (a, b) in enumerate(pairwise(levels)))
        if change >= math.log(LEAST_CHANGE):
            break
        del edges[at + 1]
        levels[at : at + 2] = [median(logs[edges[at] : edges[at + 1]])]
    return edges[1:-1]


def _lasting_cuts(spans: Sequence[StepSpan]) -> list[int]:
    if len(spans) < 2 * _LEAST_SPANS:
        return []
    logs = [math.log(span.pace) for span in spans]
    noise = max(0.005, _sigma([b - a for a, b in pairwise(logs)]) / math.sqrt(2))
    sums = [0, *accumulate(_without_spikes(logs))]
    cuts = _merged(list(_cuts(sums, 0, len(logs), noise, _MOST_DEPTH)), logs)
    least_steps = _LASTING_SHARE * sum(span.steps for span in spans)
    starts = [
        start
        for start, end in pairwise([0, *cuts, len(spans)])
        if _lasts(spans[start:end], least_steps if start > 0 and end < len(spans) else 0)
    ]
    return _merged(starts[1:], logs)


def stretches_of(spans: Sequence[StepSpan]) -> list[Stretch]:
    edges = [0, *_lasting_cuts(spans), len(spans)]
    return [Stretch(spans[start:end], steady_pace(spans[start:end])) for start, end in pairwise(edges)]


def stall_share(stretches: Sequence[Stretch]) -> float:
    seconds = sum(stretch.seconds for stretch in stretches)
    return max(0.0, 1 - sum(stretch.steady_s for stretch in stretches) / seconds) if seconds > 0 else 0.0


def save_stall_s(stretches: Sequence[Stretch]) -> float | None:
    """What each save costs, if the saves make most of the stalls. A long log's later saves are not all seen."""
    excess = [
        (span.seconds - stretch.pace * span.steps * span.work, span.end.follows_save)
        for stretch in stretches
        for span in stretch.spans
    ]
    saves = [at for at, (_, follows_save) in enumerate(excess) if follows_save]
    in_saves_s = sum(excess[at][0] for at in saves)
    is_most = saves and in_saves_s > max(0, sum(seconds for seconds, _ in excess[: saves[-1] + 1]) / 2)
    return in_saves_s / len(saves) if is_most else None

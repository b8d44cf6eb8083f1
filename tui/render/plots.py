"""Plots, drawn by plotext as plain characters so that they scroll with the text around them."""

from functools import lru_cache
from itertools import groupby

from llmplan.engine.formatting import amount, printable
from llmplan.tui.views.blocks import Plot, Span

_HEIGHT = 11
_MOST_WIDTH = 90
# Series differ by character as well as by colour.
_MARKERS = {"•": "cyan", "+": "yellow"}

Points = tuple[tuple[tuple[float, ...], tuple[float, ...]], ...]


@lru_cache(maxsize=16)
def _drawn(points: Points, ticks: tuple[tuple[float, str], ...], from_zero: bool, width: int) -> list[str]:
    import plotext  # only commands that plot pay for the import

    plotext.clear_figure()
    plotext.limit_size(False, False)
    plotext.plot_size(width, _HEIGHT)
    for (x, y), marker in zip(points, _MARKERS, strict=False):
        plotext.plot(x, y, marker=marker)
    values = [value for _, y in points for value in y]
    low, high = 0 if from_zero else min(values), max(values)
    high = high if high > low else low + 1
    levels = [low + (high - low) * step / 4 for step in range(5)]
    plotext.ylim(low, high)
    plotext.yticks(levels, [amount(level) if from_zero else f"{level:.3f}" for level in levels])
    plotext.xticks(*map(list, zip(*ticks, strict=True)))
    return str(plotext.uncolorize(plotext.build())).splitlines()


def plot_lines(plot: Plot, width: int) -> list[list[Span]]:
    if width < 30 or any(len(set(series.x)) < 2 for series in plot.series):
        return []
    points = tuple((tuple(series.x), tuple(series.y)) for series in plot.series)
    ticks = tuple((x, printable(label)[:12]) for x, label in plot.x_ticks.items())
    legend = [Span(f"{plot.y_label} against {plot.x_label}", "dim")]
    for series, (marker, style) in zip(plot.series, _MARKERS.items(), strict=False):
        legend += [Span(f"   {marker} ", style), Span(series.name, "dim")] if series.name else []
    rows = _drawn(points, ticks, plot.from_zero, min(width, _MOST_WIDTH))
    runs = (groupby(row, lambda character: _MARKERS.get(character, "dim")) for row in rows)
    return [legend, *([Span("".join(characters), style) for style, characters in row] for row in runs)]

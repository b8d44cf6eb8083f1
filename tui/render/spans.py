"""Lines of styled text, measured in terminal cells."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from llmplan.engine.formatting import printable
from llmplan.tui.views.blocks import Span

if TYPE_CHECKING:
    from rich.console import Console

_BAR_CELLS = 30


def width_of(spans: Sequence[Span]) -> int:
    return sum(cell_len(span.text) for span in spans)


def padded(text: str, width: int) -> str:
    """Exactly this wide, with an ellipsis if it had to be cut."""
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return text + " " * (width - cell_len(text))


def clipped(spans: Sequence[Span], width: int) -> list[Span]:
    line: list[Span] = []
    for text, style in spans:
        text = printable(text)
        if cell_len(text) > width:
            return [*line, Span(padded(text, width), style)]
        line.append(Span(text, style))
        width -= cell_len(text)
    return line


@cache
def _console() -> "Console":
    from rich.console import Console  # output to a pipe needs it only for a line that is too long

    return Console()


def wrapped(spans: Sequence[Span], width: int) -> list[list[Span]]:
    spans = [Span(printable(text), style) for text, style in spans]
    if width_of(spans) <= width:
        return [spans]
    from rich import text as rich_text

    whole = rich_text.Text()
    for text, style in spans:  # Rich only carries our names for styles here
        whole.spans.append(rich_text.Span(len(whole), len(whole) + len(text), style))
        whole.append(text)
    lines = whole.wrap(_console(), max(2, width))
    for line in lines:
        line.rstrip()
    return [[Span(line.plain[start:end], str(style)) for start, end, style in line.spans] for line in lines]


def share_bar(share: float) -> str:
    return progress_bar(round(100 * share), 100)


def progress_bar(done: int, total: int | None) -> str:
    if not total:
        return f"{done / 2**20:,.0f} MiB read"
    cells = min(_BAR_CELLS, _BAR_CELLS * done // total)
    return f"{'█' * cells}{'·' * (_BAR_CELLS - cells)} {min(1, done / total):.0%}"

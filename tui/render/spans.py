"""Lines of styled text, measured in terminal cells."""

import re
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from llmplan.engine.formatting import printable
from llmplan.tui.views.blocks import Span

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


def wrapped(spans: Sequence[Span], width: int) -> list[list[Span]]:
    lines: list[list[Span]] = [[]]
    used, width = 0, max(2, width)
    for text, style in spans:
        text = printable(text)
        words = [text] if used + cell_len(text) <= width else re.findall(r" *[^ ]+| +", text)
        for word in words:
            if used and used + cell_len(word) > width:
                lines.append([])
                used, word = 0, word.lstrip()
            *whole_lines, rest = chop_cells(word, width) if cell_len(word) > width else [word]
            for piece in whole_lines:
                lines[-1].append(Span(piece, style))
                lines.append([])
            lines[-1].append(Span(rest, style))
            used += cell_len(rest)
    return lines


def progress_bar(done: int, total: int | None) -> str:
    if not total:
        return f"{done / 2**20:,.0f} MiB read"
    cells = min(_BAR_CELLS, _BAR_CELLS * done // total)
    return f"{'█' * cells}{'·' * (_BAR_CELLS - cells)} {min(1, done / total):.0%}"

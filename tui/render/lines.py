"""Blocks as lines of a given width, for the app and for the terminal alike."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len

from llmplan.engine.formatting import printable
from llmplan.tui.render.plots import plot_lines
from llmplan.tui.render.spans import width_of, wrapped
from llmplan.tui.views.blocks import Action, Bar, Block, Heading, Row, ShellLine, Span, Table, Text

GUTTER = 2  # for the mark and the cursor
_GAP = 2
_LEAST_TEXT_COLUMN = 10
_SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|\S)+"""
_FLAG_WITH_ITS_VALUE = re.compile(rf"(?:--\S+ (?!--))?{_SHELL_WORD}")
_CONTINUED, _INDENT = " \\", "    "


class Line(NamedTuple):
    spans: Sequence[Span]
    action: Action | None = None
    hotkey: str = ""


def _cells(row: Row) -> list[Span]:
    style = row.style or ("accent" if row.is_marked else "")
    spans = (cell if isinstance(cell, Span) else Span(cell, style) for cell in row.cells)
    return [Span(printable(text), style) for text, style in spans]


def _widths(table: Table, grid: list[list[Span]], room: int) -> dict[int, int]:
    widths = {at: max(cell_len(cells[at].text) for cells in grid) for at in range(len(table.columns))}

    def excess() -> int:
        return sum(widths.values()) + _GAP * (len(widths) - 1) - room

    for at in reversed(range(len(table.columns))):
        if table.columns[at].is_optional and excess() > 0:
            del widths[at]
    texts = [at for at in widths if table.columns[at].is_text] or list(widths)
    while (over := excess()) > 0 and widths[widest := max(texts, key=widths.__getitem__)] > _LEAST_TEXT_COLUMN:
        widths[widest] -= max(1, min(over, widths[widest]) // (2 * len(texts)))
    return widths


def _table_lines(table: Table, width: int) -> Iterator[Line]:
    header = [Row([column.name for column in table.columns], style="dim")]
    rows = [*(header if any(column.name for column in table.columns) else []), *table.rows]
    if not table.rows:
        return
    grid = [_cells(row) for row in rows]
    widths = _widths(table, grid, width - GUTTER)
    for row, cells in zip(rows, grid, strict=True):
        pieces = [
            [[cells[at]]] if cell_len(cells[at].text) <= room else wrapped([cells[at]], room)
            for at, room in widths.items()
        ]
        for number, parts in enumerate(zip_longest(*pieces, fillvalue=[])):
            mark = row.hotkey or ("•" if row.is_marked else "")
            spans = [Span(("" if number else mark).ljust(GUTTER), "accent")]
            for (at, room), part in zip(widths.items(), parts, strict=True):
                space = Span(" " * (room - width_of(part)))
                spans += [*part, space] if table.columns[at].is_text else [space, *part]
                spans.append(Span(" " * _GAP))
            yield Line(spans[:-1]) if number else Line(spans[:-1], row.action, row.hotkey)


def _bar_lines(bar: Bar, width: int) -> Iterator[Line]:
    room, total = max(10, width - GUTTER - 1), sum(size for size, _ in bar.parts)
    scale, filled = room / max(total, bar.limit), 0.0
    cells: list[Span] = []
    for size, glyph in bar.parts:
        filled += size
        cells += [glyph] * (round(filled * scale) - len(cells))
    cells += [Span("·", "dim")] * (room - len(cells))
    limit = round(bar.limit * scale)
    cells.insert(limit, Span("│", "bold"))
    yield Line([Span(" " * GUTTER), *cells])
    if limit > len(bar.limit_label):
        label = f"{bar.limit_label} ┘".rjust(GUTTER + limit + 1)
    else:
        label = " " * (GUTTER + limit) + f"└ {bar.limit_label}"
    yield Line([Span(label, "dim")])


def _shell_lines(shell: ShellLine, width: int) -> Iterator[Line]:
    first, *pieces = _FLAG_WITH_ITS_VALUE.findall(printable(shell.command))
    comment, texts = f"  # {shell.comment}" if shell.comment else "", [first]
    for number, piece in enumerate(pieces, 1):
        ending = comment if number == len(pieces) else _CONTINUED
        if cell_len(f"{texts[-1]} {piece}{ending}") <= width - GUTTER:
            texts[-1] += f" {piece}"
        else:
            texts[-1:] = texts[-1] + _CONTINUED, _INDENT + piece
    for number, text in enumerate(texts, 1):
        spans = [Span(text, "bold"), Span(comment if number == len(texts) else "", "dim")]
        parts = [spans] if width_of(spans) <= width - GUTTER else wrapped(spans, width - GUTTER)  # one very long word
        yield from (Line([Span(" " * GUTTER), *part]) for part in parts)


def lines_of(blocks: Iterable[Block], width: int) -> list[Line]:
    lines: list[Line] = []
    for block in blocks:
        if isinstance(block, Heading):
            title = printable(block.text)
            rule = Span(" " + "─" * max(0, width - cell_len(title) - 1), "dim")
            if lines:
                lines.append(Line([]))
            lines.append(Line([Span(title, "bold"), rule]))
        elif isinstance(block, Text):
            for number, spans in enumerate(wrapped(block.spans, width - GUTTER) if width else []):
                lead = Span(("" if number else block.bullet).ljust(GUTTER), "warn")
                lines.append(Line([lead, *spans], None if number else block.action))
        elif isinstance(block, ShellLine):
            lines += _shell_lines(block, width) if width else []
        elif isinstance(block, Table):
            lines += _table_lines(block, width)
        elif isinstance(block, Bar):
            lines += _bar_lines(block, width)
        else:
            lines += [Line([Span(" " * GUTTER), *spans]) for spans in plot_lines(block, width - GUTTER)]
    return lines

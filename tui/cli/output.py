"""Results go to stdout, and everything else to stderr."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from llmplan.engine.formatting import printable
from llmplan.tui.render.documents import Record, as_csv, as_json, as_markdown
from llmplan.tui.render.lines import lines_of
from llmplan.tui.render.styles import STYLES, as_ascii, can_show_unicode
from llmplan.tui.views.blocks import Block, Span

RECORD_FORMS = ("json", "csv")  # these have no place for notes, which go to stderr
_WIDEST = 110


def _encodable(text: str, stream: TextIO) -> str:
    return text if can_show_unicode(stream.encoding) else as_ascii(text)


def write(text: str) -> None:
    sys.stdout.write(_encodable(text, sys.stdout))


def write_as_it_is(text: str) -> None:
    """For a file's text, which must not lose a character to the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace"))


def tell(message: str) -> None:
    print(_encodable(printable(message), sys.stderr), file=sys.stderr)


def print_spans(lines: Iterable[Sequence[Span]]) -> None:
    if not sys.stdout.isatty():
        write("".join("".join(printable(span.text) for span in line).rstrip() + "\n" for line in lines))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for line in lines:
        text = Text.assemble(*((_encodable(printable(span.text), sys.stdout), STYLES[span.style]) for span in line))
        text.rstrip()
        console.print(text)


def _width() -> int:
    return min(_WIDEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else _WIDEST


def line_count(blocks: Iterable[Block]) -> int:
    return len(lines_of(blocks, _width()))


def show(form: str | None, records: Callable[[], Iterable[Record]], blocks: Callable[[], Iterable[Block]]) -> None:
    """Both are functions, so that only the form that was asked for is worked out."""
    if form == "json":
        for record in records():
            write(as_json(record))
    elif form == "csv":
        write(as_csv(records()))
    elif form == "markdown":
        write(as_markdown(blocks()))
    else:
        print_spans(line.spans for line in lines_of(blocks(), _width()))


@contextmanager
def status_line() -> Iterator[Callable[[str | None], None]]:
    """A line on stderr that is rewritten in place and then wiped. It is silent unless that is a terminal."""
    shown = ""

    def update(text: str | None) -> None:
        nonlocal shown
        if text is not None and text != shown and sys.stderr.isatty():
            line = _encodable(printable(text), sys.stderr).ljust(len(shown))
            print(f"\r{line}", end="\r", file=sys.stderr, flush=True)
            shown = text

    try:
        yield update
    finally:
        update("")

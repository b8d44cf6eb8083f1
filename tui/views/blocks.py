"""What a view is made of. Text here is always plain: no renderer reads markup in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

OLD_ANSWER = "Old answer: "  # in words, as a terminal may not show dim text


class Span(NamedTuple):
    text: str
    style: str = ""  # a name in render/styles.py


class Apply(NamedTuple):
    changes: Mapping[str, object]


class Explain(NamedTuple):
    title: str
    lines: Sequence[str]


class GoTo(NamedTuple):
    key: str


class Do(NamedTuple):
    """One of the app's commands, by name."""

    command: str


Action = Apply | Explain | GoTo | Do


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    spans: Sequence[Span]
    action: Action | None = None
    bullet: str = ""


class ShellLine(NamedTuple):
    """It can still be pasted when it takes several lines."""

    command: str
    comment: str = ""


class Column(NamedTuple):
    name: str
    is_text: bool = False  # aligned left, and wrapped if the table is too wide
    is_optional: bool = False  # dropped before that


class Row(NamedTuple):
    cells: Sequence[str | Span]
    action: Action | None = None
    is_marked: bool = False
    style: str = ""
    hotkey: str = ""


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Row]


class Bar(NamedTuple):
    """Stacked parts against a limit."""

    parts: Sequence[tuple[float, Span]]
    limit: float
    limit_label: str


class Curve(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]


class Plot(NamedTuple):
    series: Sequence[Curve]
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str]
    from_zero: bool = True


Block = Heading | Text | ShellLine | Table | Bar | Plot


def say(text: str, style: str = "", action: Action | None = None) -> Text:
    return Text([Span(text, style)], action)


def aside(text: str) -> Text:
    return say(text, "dim")


def bullets(texts: Sequence[str]) -> list[Block]:
    return [Text([Span(text)], bullet="! ") for text in texts]


def notes(texts: Sequence[str]) -> list[Block]:
    return [Heading("Notes"), *bullets(texts)] if texts else []


def marked_old(blocks: Sequence[Block]) -> list[Block]:
    """For the parts of a page that still come from the plan for other inputs."""
    return [Heading(OLD_ANSWER + block.text) if isinstance(block, Heading) else block for block in blocks]


def columns(*names: str) -> list[Column]:
    """A leading < marks a column of text, and a trailing ? one that may be dropped."""
    return [Column(name.removeprefix("<").removesuffix("?"), name[:1] == "<", name[-1:] == "?") for name in names]


def facts(*pairs: tuple[str, str]) -> Table:
    """Labelled values, with no header."""
    return Table(columns("<", "<"), [Row([Span(label, "dim"), value]) for label, value in pairs])

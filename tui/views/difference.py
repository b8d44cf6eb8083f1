"""How a file that changed on disk differs from the scenario that is being saved over it."""

from collections.abc import Mapping

from llmplan.engine.inputs.keys import KEYS
from llmplan.tui.views.blocks import Block, Row, Span, Table, aside, columns, say

Texts = Mapping[str, str]


def difference_view(*, opened: Texts, on_disk: Texts, yours: Texts) -> list[Block]:
    """A row for each key that the file and the app disagree on, with the value that keeping both would save."""
    rows = []
    for key in KEYS:
        was, theirs, mine = (side.get(key, "unset") for side in (opened, on_disk, yours))
        if theirs != mine:
            kept = Span(theirs) if mine == was else Span(mine)
            if was not in (theirs, mine):
                kept = Span(f"{mine} (both changed it)", "warn")
            rows.append(Row([key, was, theirs, mine, kept]))
    if not rows:
        return [say("Its values are the same as yours; only its comments or layout may differ.")]
    return [
        Table(columns("<key", "<as opened?", "<on disk", "<yours", "<keeping both"), rows),
        aside("Keeping both also keeps the file's new comments. Where both changed a key, yours wins."),
    ]

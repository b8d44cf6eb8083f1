"""What would make it faster."""

from collections.abc import Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.questions.speedups import Speedup
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Apply, Block, Heading, Row, Table, columns
from llmplan.tui.views.fields import changes_text

_HOTKEYS = "abcdefg"  # the digits choose layouts on the same page


def speedups_view(speedups: Sequence[Speedup], *, is_quick: bool = False) -> list[Block]:
    """Quick ones mostly keep the layout, and another may gain more."""
    rows = [
        Row(
            [
                changes_text(speedup.changes),
                headline.change(1 + speedup.gain, 1),
                fmt.duration(speedup.prediction.time.seconds),
                headline.memory_cell(speedup.prediction.memory),
                speedup.side_effect,
            ],
            Apply(speedup.changes),
            hotkey=hotkey,
        )
        for hotkey, speedup in zip(_HOTKEYS, speedups, strict=False)
    ]
    table = Table(columns("<Change", "At least" if is_quick else "Speed", "Time", "GiB?", "<Side effect"), rows)
    return [Heading("Single changes that make it faster, most gain first"), table] if rows else []

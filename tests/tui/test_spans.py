from hypothesis import given
from hypothesis import strategies as st

from llmplan.tui.render.spans import width_of, wrapped
from llmplan.tui.views.blocks import Span

SPANS = st.lists(st.builds(Span, st.text("ab [/]漢", max_size=30), st.sampled_from(["", "dim", "accent"])), max_size=4)


def marks(spans):
    return [(character, style) for text, style in spans for character in text if character != " "]


@given(SPANS, st.integers(2, 40))
def test_wrapping_fits_the_width_and_keeps_each_character_with_its_style(spans, width):
    lines = wrapped(spans, width)
    assert max(map(width_of, lines)) <= width
    assert marks(span for line in lines for span in line) == marks(spans)


def test_lines_break_between_words():
    assert wrapped([Span("one two "), Span("three", "bold")], 8) == [[Span("one two")], [Span("three", "bold")]]

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmplan.catalogs.text import decode, stream_encoding
from llmplan.engine.errors import InputError

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
# Short texts and symbols are what a guess by statistics gets wrong.
TEXTS = [
    "gpus=8\n",
    'name = "ÀÉÎÕÜ±§¶"\n',
    "gpus\u00a0= 8\n",
    '# coding: cp1252\nname = "é"\n',
    'name = "Müller – 7B “test” €5"\n',
    "\x1b[32m\x1b[0m× step 1\n",
]


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("text", TEXTS)
def test_a_text_comes_back_from_each_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")), st.sampled_from(UNICODE))
def test_unicode_is_never_guessed_at(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "comment",
    ["# 模型训练".encode("gbk"), "# 実験の設定".encode("shift_jis"), b"# \x81", codecs.BOM_UTF8 + b"# caf\xe9"],
)
@pytest.mark.parametrize("padding", [b"", b" "])
def test_a_comment_in_another_encoding_spoils_nothing_else(comment, padding):
    text = decode(comment + padding + b"\ngpus = 8\n")
    assert text.startswith("# ")
    assert text.endswith("\ngpus = 8\n")


@pytest.mark.parametrize("data", [b"\x7fELF\2\1\1\0\0\0", b"\0" * 64, b"\1\0\0\0", b"a\0b"])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(InputError, match="not a text file"):
        decode(data)


@pytest.mark.parametrize("start", [b"\0" * 5001, "█".encode()[:2], b"\xff"], ids=["rotated", "cut", "stray"])
def test_a_log_stays_utf_8_whatever_it_starts_with(start):
    data = start + "\n 50%|█████ | 5/10\n".encode()
    assert data.decode(stream_encoding(data), "replace").endswith("|█████ | 5/10\n")

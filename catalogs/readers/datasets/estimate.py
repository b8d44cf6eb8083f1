"""Tokens estimated from the kinds of character in a text, with weights that scripts/fit_tokens.py fits."""

import math
import tomllib
from functools import cache
from typing import NamedTuple

from llmplan.catalogs.text import data_text

# What is counted: runs of the kinds of byte.
FEATURES = {
    "letter": b"a",
    "word_start": b" a",
    "digit": b"0",
    "punctuation": b".",
    "line_break": b"n",
    "accented": b"e",
    "other_alphabet": b"2",  # Cyrillic, Greek or Arabic
    "han": b"h",
    "other_wide": b"3",  # kana, Hangul, Indic scripts and symbols
}
# UTF-8's bytes past ASCII, by the least of each range. Those under 0xC0 only continue a character.
_WIDE_KINDS = {0xEA: "3", 0xE4: "h", 0xE0: "3", 0xC9: "2", 0xC0: "e", 0x80: "-"}
_ASCII_KINDS = {"a": str.isalpha, "0": str.isdigit, " ": " ".__eq__, "n": str.isspace}


def _kind_of(byte: int) -> str:
    if byte >= min(_WIDE_KINDS):
        return next(kind for least, kind in _WIDE_KINDS.items() if byte >= least)
    return next((kind for kind, applies in _ASCII_KINDS.items() if applies(chr(byte))), ".")


_KINDS = "".join(map(_kind_of, range(256))).encode()


def features_of(text: str) -> list[int]:
    kinds = text.encode(errors="replace").translate(_KINDS)
    return list(map(kinds.count, FEATURES.values()))


class TokenEstimate(NamedTuple):
    name: str
    vocab: int
    weights: tuple[float, ...]  # in the order of FEATURES

    def tokens_in(self, text: str) -> float:
        return sum(weight * count for weight, count in zip(self.weights, features_of(text), strict=True))


@cache
def _estimates() -> list[TokenEstimate]:
    tables = tomllib.loads(data_text("tokenizers.toml"))
    return [TokenEstimate(name, row["vocab"], tuple(map(row.get, FEATURES))) for name, row in tables.items()]


def estimate_for(vocab: int) -> TokenEstimate:
    """A vocabulary's size all but names its tokenizer, and otherwise the nearest in size is the most alike."""
    return min(_estimates(), key=lambda each: abs(math.log(each.vocab / vocab)))

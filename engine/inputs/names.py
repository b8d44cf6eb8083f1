"""Names, matched without regard to case or punctuation."""

import re


def folded(name: str) -> str:
    """`H100 SXM`, `h100_sxm` and `h100-sxm` fold to the same text."""
    return re.sub(r"[\W_]", "", name.lower())


def key_name(typed: str) -> str:
    """`Seq-Len` and `seq len` are `seq_len`."""
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def looks_like_size(text: str) -> bool:
    """`70B`, typed where a name was expected."""
    return re.fullmatch(r"[0-9.,]+ *[mbt]", text.lower()) is not None

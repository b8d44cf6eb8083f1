"""The one error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches

from llmplan.engine.formatting import without_credentials


class InputError(ValueError):
    """Something the user can put right. `key` names the scenario key at fault, if there is one."""

    def __init__(self, reason: str, key: str | None = None) -> None:
        super().__init__(f"{key}: {reason}" if key else reason)
        self.reason = reason
        self.key = key


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message: on one line, with control characters spelt out."""
    text = without_credentials(str(value))
    return repr(text if len(text) <= limit else text[:limit] + "…")


def closest(word: str, known: Iterable[str]) -> str | None:
    word, names = word[:100].lower(), list(known)
    swapped = [name for name in names if sorted(name) == sorted(word)]
    return next(iter(get_close_matches(word, swapped or names, n=1, cutoff=0.6)), None)


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    return f"did you mean {close}?" if (close := closest(word, known)) else otherwise

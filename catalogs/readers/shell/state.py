"""A script's variables at one point, and what is still known of them where two paths through it meet."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

Array = Mapping[str, str]  # a plain variable is item "0". One is replaced, and never changed
_OPTION = re.compile(r"(--[\w.-]+)|(\+*[A-Za-z_][\w.]*=)")


class ShellState(NamedTuple):
    arrays: dict[str, Array]
    arguments: list[str]
    exported: frozenset[str]


def unknown_from(line: int) -> str:
    return f"$(see-line-{line})"


def _merged_words(versions: Sequence[Sequence[str]], unknown: str) -> list[str]:
    """The start that they share. Any option that follows it in one of them is then named, with an unknown value."""
    shared = [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*versions, strict=False))]
    tails = [version[len(shared) :] for version in versions]
    has_value = any(tail and not _OPTION.match(tail[0]) for tail in tails)
    options = dict.fromkeys(found.groups() for tail in tails for word in tail if (found := _OPTION.match(word)))
    named = [word for flag, override in options for word in ([flag, unknown] if flag else [override + unknown])]
    return [*shared, *[unknown] * (has_value or not named), *named]


def _merged_array(versions: Sequence[Array], unknown: str) -> Array:
    if all(version.keys() <= {"0"} for version in versions):
        return {"0": " ".join(_merged_words([version.get("0", "").split() for version in versions], unknown))}
    if all(key.isdecimal() for version in versions for key in version):
        words = _merged_words([list(version.values()) for version in versions], unknown)
        return {str(index): word for index, word in enumerate(words)}
    keys = dict.fromkeys(key for version in versions for key in version)
    found = {key: {version.get(key, unknown) for version in versions} for key in keys}
    return {key: values.pop() if len(values) == 1 else unknown for key, values in found.items()}


def merged(states: Sequence[ShellState], line: int) -> ShellState:
    """`line` is where the paths parted."""
    first, unknown, arrays = states[0], unknown_from(line), {}
    for name in dict.fromkeys(name for state in states for name in state.arrays):
        versions = [state.arrays.get(name, {}) for state in states]
        is_same = all(version == versions[0] for version in versions)
        arrays[name] = versions[0] if is_same else _merged_array(versions, unknown)
    arguments = first.arguments
    if any(state.arguments != arguments for state in states):
        arguments = _merged_words([state.arguments for state in states], unknown)
    return ShellState(arrays, arguments, frozenset().union(*(state.exported for state in states)))

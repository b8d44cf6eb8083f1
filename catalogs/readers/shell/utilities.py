"""What the few programs that scripts calculate with would print, and what their tests would find."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.arithmetic import VariableLookup, calculated

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "-eq": int.__eq__,
    "-ne": int.__ne__,
    "-lt": int.__lt__,
    "-le": int.__le__,
    "-gt": int.__gt__,
    "-ge": int.__ge__,
}


def output_of(words: list[str], given: str, variables: VariableLookup) -> str:
    """`given` is the program's input. Any other program's output is a placeholder."""
    if is_unresolved(given) and words[0] != "cat":
        return given
    match words:
        case ["echo", *rest]:
            return " ".join(word for word in rest if word not in ("-n", "-e")) + "\n"
        case ["cat"]:
            return given
        case ["expr", *rest]:
            return calculated(" ".join(rest), variables)
        case ["bc"]:
            return calculated(given.strip().replace("^", "**"), variables)
        case ["dirname", path]:
            return str(PurePosixPath(path).parent)
        case ["basename", path, *suffix]:
            return PurePosixPath(path).name.removesuffix("".join(suffix))
        case ["tr", old, new] if len(old) == 1:
            return given.replace(old, new.replace("\\n", "\n")[:1])
        case ["wc", "-l" | "-w" as unit]:
            return str(given.count("\n") if unit == "-l" else len(given.split()))
        case ["awk", *rest] if re.fullmatch(r"-F,\{printNF\}", "".join(rest).replace(" ", "")):
            return str(given.count(",") + 1)
        case ["seq", *bounds] if 0 < len(bounds) < 3 and all(re.fullmatch("[0-9]{1,3}", n) for n in bounds):
            return " ".join(map(str, range(int(bounds[0]) if bounds[1:] else 1, int(bounds[-1]) + 1)))
    return f"$({re.sub(r'[^A-Za-z0-9_.-]', '', PurePosixPath(words[0]).name)[:40]})"


def holds(words: list[str]) -> bool | None:
    """A simple test of `[`. None if only running the script would tell. A variable that is never set is empty."""
    words = [re.sub(r"^\$\{\w+\}$", "", word) for word in words]
    if any(map(is_unresolved, words)):
        return None
    match words:
        case [] | [""] | ["-n", ""]:
            return False
        case ["-z", value]:
            return not value
        case [_] | ["-n", _]:
            return True
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) == (sign != "!=")
        case [left, sign, right] if sign in _COMPARISONS:
            numbers = [side or "0" for side in (left, right)]
            is_whole = all(re.fullmatch("-?[0-9]{1,20}", side) for side in numbers)
            return _COMPARISONS[sign](*map(int, numbers)) if is_whole else False
    return None

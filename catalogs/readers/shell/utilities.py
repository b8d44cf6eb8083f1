"""What the few programs that scripts calculate with would print, and what their tests would find."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.arithmetic import VariableLookup, calculated
from llmplan.catalogs.readers.shell.expansion import Variables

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
    if words[0] == "basename" and is_unresolved(PurePosixPath(words[-1]).name):
        return words[-1]
    match words:
        case ["echo", *rest] if "-e" not in rest or "\\" not in "".join(rest):
            return " ".join(word for word in rest if word not in ("-n", "-e")) + "\n" * ("-n" not in rest[:1])
        case ["cat"] if given:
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
        case ["wc", "-l" | "-w" as unit] if given:
            return str(given.count("\n") if unit == "-l" else len(given.split()))
        case ["awk", *rest] if re.fullmatch(r"-F,\{printNF\}", "".join(rest).replace(" ", "")):
            return str(given.count(",") + 1)
        case ["seq", *bounds] if 0 < len(bounds) < 3 and all(re.fullmatch("[0-9]{1,3}", n) for n in bounds):
            numbers = range(int(bounds[0]) if bounds[1:] else 1, int(bounds[-1]) + 1)
            return "".join(f"{number}\n" for number in numbers)
    return f"$({re.sub(r'[^A-Za-z0-9_.-]', '', PurePosixPath(words[0]).name)[:40]})"


def holds(words: list[str], *, is_pattern: bool = False) -> bool | None:
    """A simple test of `[`. None if only running the script would tell. A variable that is never set is empty.

    `is_pattern` is for `[[`, where the right side is not in quotes.
    """
    words = [re.sub(r"^\$\{\w+\}$", "", word) for word in words]
    if any(map(is_unresolved, words)):
        return None
    match words:
        case [] | [""] | ["-n", ""]:
            return False
        case ["-z", value]:
            return not value
        case ["!", *rest] if rest:
            return None if (status := holds(rest)) is None else not status
        case [_] | ["-n", _]:
            return True
        case [left, "=" | "==" | "!=" as sign, right]:
            return (fnmatchcase(left, right) if is_pattern else left == right) == (sign != "!=")
        case [left, sign, right] if sign in _COMPARISONS:
            numbers = [side or "0" for side in (left, right)] if is_pattern else [left, right]
            is_whole = all(re.fullmatch("-?[0-9]{1,20}", side) for side in numbers)
            return _COMPARISONS[sign](*map(int, numbers)) if is_whole else None if is_pattern else False
    return None


def read_into(variables: Variables, words: list[str], given: str | None, unknown: str) -> bool | None:
    """`read` of one line of known text is followed. Its kin make every variable that they name unknown."""
    flags = "".join(word for word in words if word.startswith("-"))
    names = [word for word in words[1:] if word.isidentifier()] or ["REPLY", "MAPFILE"]
    is_one_line = given is not None and not is_unresolved(given) and "\n" not in given
    if words[0] != "read" or given is None or not is_one_line or flags.strip("-ra"):
        variables.forget([*names, "OPTARG", "OPTIND"], unknown)
        return None
    if "a" in flags:
        variables.assign_items(names[0], [field for field in variables.fields(given) if field])
        return True
    fields = variables.fields(given.strip(), len(names) - 1) if names[1:] else [given.strip()]
    for name, field in zip(names, [*fields, *[""] * len(names)], strict=False):
        variables.assign(name, field)
    return True

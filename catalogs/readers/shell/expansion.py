"""Variables, and the words that they expand to. What is unknown stays in the text, as ${NAME} or $(command)."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from tree_sitter import Node

from llmplan.catalogs.readers.settings import is_unresolved
from llmplan.catalogs.readers.shell.arithmetic import UnknownNumberError, calculated, number
from llmplan.catalogs.readers.shell.state import Array, ShellState
from llmplan.catalogs.readers.shell.syntax import between, parts, text_of
from llmplan.catalogs.secrets import HIDDEN, is_secret, without_secret_values
from llmplan.catalogs.text import MAX_DOCUMENT_BYTES
from llmplan.engine.errors import InputError

MAX_VARIABLES = 2000  # each command keeps a copy of them
MAX_ITEMS = 100_000
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_BRACES = re.compile(r"[\w.-]*\{[\w.-]*(,|\.\.)[\w.,-]*\}[\w.-]*")
_LONGEST_TRIMMED = 2000  # trying each prefix of a longer value would be slow
# Variables can double in each statement, so all that is expanded counts against one budget.
_MOST_EXPANDED_CHARS = 2**25
_CHARS_OF_A_NODE, _CHARS_OF_A_PREFIX = 256, 16  # what looking at one counts as


class Piece(NamedTuple):
    """Part of a word."""

    text: str
    splits: bool = False  # at its spaces, as an expansion outside quotes does
    starts_word: bool = False  # as each item of an array after the first does


def is_unknown(text: str) -> bool:
    """Unlike ${NAME}, which comes from outside and is tested as if it were empty."""
    return "$(" in text


def _unescaped(text: str, special: str) -> str:
    return re.sub(rf"\\({special})", lambda escape: escape[1].strip("\n"), text, flags=re.DOTALL)


def _trimmed(value: str, sign: str, pattern: str) -> str:
    """${x#p}, ${x##p}, ${x%p} and ${x%%p}."""
    lengths = range(min(len(value), _LONGEST_TRIMMED) + 1)
    for length in reversed(lengths) if len(sign) == 2 else lengths:
        cut = length if sign[0] == "#" else len(value) - length
        removed, kept = (value[:cut], value[cut:]) if sign[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value


def _braces(text: str) -> str:
    """{1..4}, and a{b,c}."""
    if span := re.fullmatch(r"\{(0|[1-9][0-9]{0,2})\.\.([1-9][0-9]{0,2})\}", text):
        numbers = range(int(span[1]), int(span[2]) + 1)
        return " ".join(map(str, numbers)) or "$(braces)"
    before, listed, after = re.split("[{}]", text)
    return "$(braces)" if ".." in listed else " ".join(before + item + after for item in listed.split(","))


class Variables:
    """A script is read as if it were started with no arguments and an empty environment."""

    def __init__(self, output_of: Callable[[Node], str]) -> None:
        self.arrays: dict[str, Array] = {}
        self.arguments: list[str] = [""]
        self.exported: frozenset[str] = frozenset()
        self.unfollowed: dict[str, str] = {}  # variables that change what is assigned to them, and their placeholders
        self.unread = ""  # a placeholder, once code that could not be read may have set any variable
        self.assigned_somewhere: set[str] = set()
        self.defaulted: dict[str, str] = {}  # variables that the caller could have set, and the values taken
        self._output_of = output_of
        self._expanded_chars = 0

    def _spend(self, chars: int) -> None:
        self._expanded_chars += chars
        if self._expanded_chars > _MOST_EXPANDED_CHARS:
            raise InputError(f"the script expands to more than the limit of {_MOST_EXPANDED_CHARS >> 20} MiB")

    def state(self) -> ShellState:
        self._spend(len(self.arrays) * _CHARS_OF_A_PREFIX)
        return ShellState(dict(self.arrays), list(self.arguments), self.exported)

    def restore(self, state: ShellState) -> None:
        self.arrays, self.arguments, self.exported = dict(state.arrays), list(state.arguments), state.exported

    @property
    def environment(self) -> dict[str, str]:
        return {name: self.arrays[name]["0"] for name in self.exported if "0" in self.arrays.get(name, ())}

    def assign(self, name: str, value: str, index: str = "0") -> None:
        if len(value) > MAX_DOCUMENT_BYTES:
            raise InputError(f"${name} grows past the limit of {MAX_DOCUMENT_BYTES // 2**20} MiB")
        if len(self.arrays) > MAX_VARIABLES:
            raise InputError(f"the script sets more than the limit of {MAX_VARIABLES:,} variables")
        value = HIDDEN if value and is_secret(name) else without_secret_values(value)
        array = self.arrays.get(name, {})
        self._spend(len(array))
        self.arrays[name] = {**array, index: self.unfollowed.get(name, value)}

    def assign_items(self, name: str, words: list[str], *, appends: bool = False) -> None:
        array = dict(self.arrays.get(name, {})) if appends else {}
        self._spend(len(array))
        at = max((int(key[:9]) + 1 for key in array if key.isdecimal()), default=0)
        for word in words:
            keyed = re.fullmatch(r"\[([^\]]+)\]=(.*)", word, re.DOTALL)
            key = keyed[1] if keyed else str(at)
            array[key], at = (keyed[2] if keyed else word), int(key[:9]) + 1 if key.isdecimal() else at
        if len(array) > MAX_ITEMS:
            raise InputError(f"${name} grows past the limit of {MAX_ITEMS:,} items")
        self.arrays[name] = array

    def forget(self, names: Iterable[str], unknown: str) -> None:
        self.arrays |= {name: {"0": unknown} for name in names}

    def items(self, reference: str) -> list[str] | None:
        """The values of `name`, `name[index]` or `name[@]`. None if it is unset."""
        name, _, index = reference.removesuffix("]").partition("[")
        if name in ("@", "*"):
            return self.arguments[1:]
        if name == "#":
            return [str(len(self.arguments) - 1)]
        if name.isdecimal():
            return self.arguments[int(name[:9]) :][:1] or None
        array = self.arrays.get(name)
        if array is None:
            return [self.unread] if self.unread else None
        in_order = sorted(array, key=lambda key: int(key[:9]) if key.isdecimal() else 0)
        if index in ("@", "*"):
            return [array[key] for key in in_order]
        key = self.index(name, index or "0")
        # An item that is not known may be several, and so move those after it.
        moved = next((array[each] for each in in_order if is_unknown(array[each]) and each != key), None)
        if index and (is_unresolved(key) or (moved and key.lstrip("-").isdecimal())):
            return [moved or key]
        if key.startswith("-") and key[1:].isdecimal():
            return [array[each] for each in in_order[int(key[:9]) :][:1]] or None
        return [array[key]] if key in array else None

    def index(self, name: str, written: str) -> str:
        key = re.sub(r"\$\{?(\w+)\}?", lambda found: self.value(found[1]), written.strip("\"'"))
        return key if key.isdecimal() or key in self.arrays.get(name, ()) else calculated(key, self)

    def value(self, reference: str) -> str:
        return " ".join(self._known_items(reference))

    def _known_items(self, reference: str) -> list[str]:
        """A variable that is set only in a branch not taken is empty. One that is never set comes from outside."""
        if (items := self.items(reference)) is not None:
            return items
        name = reference.partition("[")[0]
        return [] if name in self.assigned_somewhere else [f"${{{name}}}"]

    def _substituted(self, reference: str, sign: str, operand: list[Node]) -> list[str]:
        """${x:-d} and its kin."""
        items = self.items(reference)
        is_set = items is not None and (any(items) or ":" not in sign)
        if sign.endswith("+"):
            if items and all(map(is_unresolved, items)):
                return items[:1]
            return [word for node in operand for word in self.words(node)] if is_set else []
        if items and items[0] == f"${{{reference}}}":  # as after X=$X
            is_set = False
        if is_set or sign.endswith("?"):
            return self._known_items(reference)
        default = "".join(map(self.text, operand))
        if is_secret(reference):
            default = default and HIDDEN
        elif reference not in self.arrays:
            self.defaulted[reference] = default
        if sign.endswith("="):
            self.assign(reference, default)
        return [default]

    def _edited(self, value: str, sign: str, operand: list[str]) -> str:
        if unknown := next(filter(is_unresolved, (value, *operand)), None):
            return unknown
        if sign[0] in "#%":
            self._spend(min(len(value), _LONGEST_TRIMMED) * _CHARS_OF_A_PREFIX)
            return _trimmed(value, sign, "".join(operand))
        if sign in ("/", "//") and operand and not re.search(r"[*?\[]", operand[0]):
            new = "".join(operand[1:])
            times = 1 if sign == "/" else value.count(operand[0])
            self._spend(times * len(new))
            return value.replace(operand[0], new, times)
        if sign in (",,", "^^"):
            return value.lower() if sign == ",," else value.upper()
        if sign == ":":
            with suppress(ValueError):
                start, *length = (int(calculated(text, self)) for text in operand)
                return value[start:][: length[0] if length else None]
        return "$(expansion)"

    def _slice(self, items: list[str], bounds: list[str]) -> list[str]:
        with suppress(ValueError):
            start, *length = (int(calculated(text, self)) for text in bounds)
            if not any(map(is_unknown, items)):
                return items[start:][: length[0] if length else None]
        return ["$(expansion)"]

    def _parameter(self, node: Node) -> tuple[list[str], bool]:
        """Its values, and whether each is a word of its own even in quotes."""
        named = parts(node)
        if not named:
            return [], False
        reference, operand = text_of(named[0]), named[1:]
        signs = node.children_by_field_name("operator")
        sign = text_of(signs[0]) if signs else ""
        is_list = reference == "@" or reference.endswith("[@]")
        if not sign:
            return self._known_items(reference), is_list
        if signs[0].start_byte < named[0].start_byte:
            items = self._known_items(reference)
            if unknown := next(filter(is_unresolved, items), None):
                return [unknown], False
            if sign == "#":
                return [str(len(items) if reference[-2:] in ("@]", "*]", "@") else len("".join(items)))], False
            if is_list:
                return list(self.arrays.get(reference[:-3], ())), True
            return self._known_items("".join(items)), False
        if sign[-1] in "-=+?":
            return self._substituted(reference, sign, operand), is_list
        texts = [self.text(each) for each in operand]
        if sign == ":" and (is_list or reference.endswith("*]")):
            return self._slice(self.arguments if reference == "@" else self._known_items(reference), texts), is_list
        return [self._edited(item, sign, texts) for item in self._known_items(reference)], is_list

    def _expanded(self, node: Node, *, quoted: bool) -> Iterator[Piece]:
        self._spend(_CHARS_OF_A_NODE)
        # The parser counts the space before an expansion in quotes as part of it.
        if lead := re.match(r"(\s|\\\n)*", text_of(node)):
            yield Piece(_unescaped(lead[0], "\n"), not quoted)
        if node.type == "command_substitution":
            yield Piece(self._output_of(node), not quoted)
        elif node.type == "arithmetic_expansion":
            try:
                yield Piece(str(number(node, self)))
            except UnknownNumberError as unknown:
                yield Piece(str(unknown))
        else:
            items, is_list = self._parameter(node)
            self._spend(sum(map(len, items)) + len(items))
            for position, item in enumerate(items if is_list else [self.separators[:1].join(items)]):
                yield Piece(item, not quoted, starts_word=position > 0)

    def _interpolated(self, node: Node, margin: int) -> Iterator[Piece]:
        """A string in double quotes, or a here-document."""
        at = node.start_byte + margin
        for child in (child for child in node.children if child.type in _EXPANSIONS):
            yield Piece(_unescaped(between(node, at, child.start_byte), '[\n"$`\\\\]'))
            yield from self._expanded(child, quoted=True)
            at = child.end_byte
        yield Piece(_unescaped(between(node, at, node.end_byte - margin), '[\n"$`\\\\]'))

    def _pieces(self, node: Node) -> Iterator[Piece]:
        self._spend(_CHARS_OF_A_NODE + node.end_byte - node.start_byte)
        if node.type in _EXPANSIONS:
            yield from self._expanded(node, quoted=False)
        elif node.type in ("string", "heredoc_body"):
            yield from self._interpolated(node, margin=int(node.type == "string"))
        elif node.type in ("raw_string", "ansi_c_string"):
            text = text_of(node).removeprefix("$")[1:-1]
            yield Piece(text if node.type == "raw_string" else text.replace("\\n", "\n").replace("\\t", "\t"))
        elif node.type == "brace_expression" or _BRACES.fullmatch(text_of(node)[:200]):
            yield Piece(_braces(text_of(node)), splits=True)
        elif node.type in ("concatenation", "command_name", "translated_string"):
            for child in node.children:
                yield from self._pieces(child)
        else:
            yield Piece(_unescaped(text_of(node), "."))

    def text(self, node: Node | None) -> str:
        """As on the right of an assignment, where nothing is split."""
        if node and "{" in text_of(node) and not re.search(r"[$`'\"\\]", text_of(node)):
            return text_of(node)  # nor are braces expanded
        pieces = self._pieces(node) if node else ()
        return "".join(f" {piece.text}" if piece.starts_word else piece.text for piece in pieces)

    @property
    def separators(self) -> str:
        return self.arrays.get("IFS", {}).get("0", " \t\n")

    def fields(self, text: str, most: int = 0) -> list[str]:
        if not self.separators:
            return [text]
        return re.split(f"[{re.escape(self.separators)}]+", text, maxsplit=most)

    def words(self, node: Node) -> list[str]:
        """Empty words are left out, as no trainer takes one."""
        words = [""]
        for piece in self._pieces(node):
            first, *rest = self.fields(piece.text) if piece.splits else [piece.text]
            if piece.starts_word:
                words.append("")
            words[-1] += first
            words += rest
        return [word for word in words if word]

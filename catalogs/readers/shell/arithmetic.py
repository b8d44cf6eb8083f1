"""The shell's whole-number arithmetic: $((…)), let, expr and bc."""

import operator
import re
from collections.abc import Callable
from typing import Protocol

from tree_sitter import Node

from llmplan.catalogs.readers.shell.syntax import parse, part, parts, text_of

_WORD_BITS = 64


def _quotient(left: int, right: int) -> int:
    """The shell rounds towards zero, and Python down."""
    return abs(left) // abs(right) * (1 if left * right >= 0 else -1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": lambda left, right: pow(left, right, 2**_WORD_BITS),
    "<<": lambda left, right: left << right % _WORD_BITS,
    ">>": lambda left, right: left >> right % _WORD_BITS,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class UnknownNumberError(Exception):
    """Its text is the placeholder for what could not be worked out."""


class VariableLookup(Protocol):
    def value(self, name: str) -> str: ...
    def assign(self, name: str, value: str) -> None: ...
    def text(self, node: Node | None) -> str: ...


def calculated(expression: str, variables: VariableLookup) -> str:
    """The number, or a placeholder that names what is unknown."""
    found = parse(f": $(({expression}))").descendant_for_byte_range(2, 6)
    try:
        if found is None or found.type != "arithmetic_expansion" or found.has_error:
            raise UnknownNumberError(_placeholder(expression))
        return str(number(found, variables))
    except UnknownNumberError as unknown:
        return str(unknown)


def _placeholder(text: str) -> str:
    named = re.search(r"\$(\{[^}]*\}|\([^)]*\))", text)
    return named[0] if named else "$(arithmetic)"


def _operand(text: str, variables: VariableLookup) -> int:
    """A variable may hold a number, an expression or another's name."""
    if re.fullmatch(r"\s*-?0[0-7]{1,20}\s*", text):
        return int(text, 8)
    if re.fullmatch(r"\s*-?[0-9]{1,20}\s*", text):
        return int(text)
    if not text.strip():
        return 0
    if (re.fullmatch(r"[\w\s()*/+%-]+", text) and not text.strip()[0].isdigit()) or re.search(r"^[\d\s]+[*/+-]", text):
        return _operand(calculated(text, variables), variables)
    raise UnknownNumberError(_placeholder(text))


def _binary(node: Node, variables: VariableLookup) -> int:
    sign, left, right = text_of(part(node, "operator")), *parts(node)
    if sign == "&&":
        return int(bool(number(left, variables) and number(right, variables)))
    if sign == "||":
        return int(bool(number(left, variables) or number(right, variables)))
    is_assignment = sign.endswith("=") and sign not in _BINARY
    try:
        value = number(right, variables)
        if sign != "=":
            value = int(_BINARY[sign.removesuffix("=") if is_assignment else sign](number(left, variables), value))
    except (KeyError, ZeroDivisionError, ValueError):
        raise UnknownNumberError("$(arithmetic)") from None
    except UnknownNumberError as unknown:
        if is_assignment:
            variables.assign(text_of(left), str(unknown))
        raise
    if is_assignment:
        variables.assign(text_of(left), str(value))
    half = 2 ** (_WORD_BITS - 1)
    return int((value + half) % (2 * half) - half)


def number(node: Node, variables: VariableLookup) -> int:
    inner = parts(node)
    match node.type:
        case "arithmetic_expansion" | "parenthesized_expression" | "compound_statement" if inner:
            return [number(expression, variables) for expression in inner][-1]
        case "binary_expression" if len(inner) == 2:
            return _binary(node, variables)
        case "ternary_expression":
            return number(inner[1] if number(inner[0], variables) else inner[2], variables)
        case "unary_expression" | "postfix_expression":
            sign, value = text_of(part(node, "operator")), number(inner[-1], variables)
            if sign in ("++", "--"):
                stepped = value + 1 if sign == "++" else value - 1
                variables.assign(text_of(inner[-1]), str(stepped))
                return value if node.type == "postfix_expression" else stepped
            return {"-": -value, "!": int(not value)}.get(sign, value)
        case "variable_name" | "word" if not text_of(node)[:1].isdigit():
            return _operand(variables.value(text_of(node)), variables)
        case "subscript":
            return _operand(variables.value(text_of(node)), variables)
    return _operand(variables.text(node), variables)

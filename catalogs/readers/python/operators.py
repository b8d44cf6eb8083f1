"""Arithmetic, comparisons and formatting, where the operands are known and the result can't be huge."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from llmplan.catalogs.readers.python.values import (
    ITEMS,
    MAX_VALUES,
    OTHERS,
    Cell,
    CodePlace,
    NotKnownError,
    Unknown,
    is_an_object,
    is_plain,
    items_of,
    lifted,
    plain,
)

_MOST_BITS = 256
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitOr: operator.or_, ast.BitAnd: operator.and_, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def calculated(function: Callable[..., Any], place: CodePlace, *arguments: Any, **named: Any) -> Any:
    """`function` is one of Python's own, and has no effect but its result."""
    try:
        result = function(*map(plain, arguments), **{name: plain(value) for name, value in named.items()})
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise NotKnownError from None
    if isinstance(result, int) and result.bit_length() > _MOST_BITS:
        raise NotKnownError
    return lifted(result, place)


def check_widths(template: object) -> None:
    """A format may ask for any amount of padding."""
    if isinstance(template, str) and re.search(r"[%:][^\s}]{0,8}([0-9]{4}|[{*])|^\D{0,4}[0-9]{4}[^/]{0,3}$", template):
        raise NotKnownError


def _check_size(sign: ast.AST, left: Any, right: Any) -> None:
    if isinstance(sign, ast.Pow | ast.LShift) and isinstance(right, int) and right > _MOST_BITS:
        raise NotKnownError
    if isinstance(sign, ast.Mod):
        check_widths(left)
    for one, other in ((left, right), (right, left)) if isinstance(sign, ast.Mult) else ():
        if isinstance(one, str | list | tuple) and isinstance(other, int) and len(one) * other > MAX_VALUES:
            raise NotKnownError


def unary(sign: ast.AST, value: Any, place: CodePlace) -> Any:
    return calculated(_OPERATORS.get(type(sign), operator.call), place, value)


def binary(sign: ast.AST, left: Any, right: Any, place: CodePlace) -> Any:
    kinds = [value.kind if isinstance(value, Cell) else "" for value in (left, right)]
    if isinstance(sign, ast.Add) and kinds == ["list", "list"]:
        return Cell("list", place, {ITEMS: items_of(items_of(left) + items_of(right))})
    if isinstance(sign, ast.BitOr) and kinds == ["dict", "dict"] and OTHERS not in right.slots:
        return Cell("dict", place, left.slots | right.slots, left.places | right.places)
    if isinstance(sign, ast.Add | ast.Div) and isinstance(right, str) and not is_plain(left):
        start = left.text[:200] if isinstance(left, Unknown) else "$(path)"  # the end of a path may name a model
        return Unknown(f"{start}{'/' * isinstance(sign, ast.Div)}{right[:200]}")
    _check_size(sign, plain(left), plain(right))
    return calculated(_OPERATORS.get(type(sign), operator.call), place, left, right)


def _contains(container: Any, item: Any) -> bool:
    if isinstance(container, Cell) and container.kind == "dict":
        key = plain(item)
        if isinstance(key, list | dict) or isinstance(container.get(key), Unknown):  # one path may lack it
            raise NotKnownError
        return key in container.slots
    return bool(calculated(operator.contains, CodePlace(""), container, item))


def compared(sign: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(sign, ast.In | ast.NotIn):
        return _contains(right, left) == isinstance(sign, ast.In)
    if isinstance(sign, ast.Is | ast.IsNot):
        if not all(is_plain(value) or is_an_object(value) for value in (left, right)):
            raise NotKnownError
        is_same = left is right or (is_plain(left) and type(left) is type(right) and left == right)
        return is_same == isinstance(sign, ast.Is)
    return bool(calculated(_OPERATORS[type(sign)], CodePlace(""), left, right))

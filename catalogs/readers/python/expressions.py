"""The value of an expression. A node of type T is worked out by the method _on_t, and any other is Unknown."""

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from llmplan.catalogs.readers.python.operators import binary, calculated, check_widths, compared, unary
from llmplan.catalogs.readers.python.paths import Paths
from llmplan.catalogs.readers.python.values import (
    ITEMS,
    OTHERS,
    Cell,
    CodePlace,
    Function,
    Method,
    Named,
    NotKnownError,
    Unknown,
    is_plain,
    items_of,
    plain,
    truth,
)

MOST_ITEMS_FOLLOWED = 64  # of a loop. A longer one works on the data
_LONGEST_PATH = 400
STAR = ("star",)  # the slot of a scope that names the last library imported with *
_OTHER_NAMES = {"torch.half": "torch.float16", "torch.float": "torch.float32"}
_BUILTINS = frozenset(vars(builtins))


class Expressions(Paths, ABC):
    library_values: dict[str, Any]  # such as os.environ

    @abstractmethod
    def call(self, callee: Any, arguments: Cell) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, place: CodePlace) -> None: ...

    def value(self, node: ast.expr | None) -> Any:
        if node is None:
            return None
        self.spend()
        work_out = getattr(self, f"_on_{type(node).__name__.lower()}", None)
        with suppress(NotKnownError):
            if work_out:
                return work_out(node)
        self.place = self.place_of(node)
        return self.unknown()

    def place_with_origin(self, node: ast.expr) -> CodePlace:
        """A value that is only passed on by name keeps the place where it was written."""
        owner, key = self.scope, getattr(node, "id", None)
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
            owner = self.scope.get(node.value.id)
            key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        holder = owner.holder(key) if isinstance(owner, Cell) and isinstance(key, str) else None
        earlier = holder.places.get(key) if holder else None
        return self.place_of(node)._replace(origin=earlier and (earlier.origin or earlier))

    @contextmanager
    def inside(self, scope: Cell, file: str) -> Iterator[None]:
        outer = self.scope, self.place
        self.scope, self.place = scope, self.place._replace(file=file)
        try:
            yield
        finally:
            self.scope, self.place = outer

    def _on_constant(self, node: ast.Constant) -> Any:
        return plain(node.value)

    def _on_name(self, node: ast.Name) -> Any:
        if holder := self.scope.holder(node.id):
            return holder.slots[node.id]
        if node.id in _BUILTINS:
            return Named(node.id)
        if star := self.scope.get(STAR):
            return self.attribute(star, node.id)
        raise NotKnownError

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Named):
            path = f"{owner.path}.{name}"
            return self.library_values.get(path) or Named(_OTHER_NAMES.get(path, path))
        if isinstance(owner, PurePosixPath) and name in ("parent", "parents", "name", "stem", "suffix"):
            return tuple(owner.parents) if name == "parents" else getattr(owner, name)
        is_plain_dict = isinstance(owner, Cell) and owner.kind == "dict" and not owner.made_by
        if not isinstance(owner, Cell) or is_plain_dict or (holder := owner.holder(name)) is None:
            return self.as_dict(owner) if name == "__dict__" else Method(owner, name)
        found = holder.slots[name]
        if not isinstance(found, Function) or holder.kind != "class" or found.has_decorator("staticmethod"):
            return found
        if found.has_decorator("classmethod"):
            return found._replace(bound=(owner if owner.kind == "class" else owner.parents[0],))
        bound = found if owner.kind == "class" else found._replace(bound=(owner,))
        is_property = found.has_decorator("property", "cached_property")
        return self.call(bound, Cell("object", self.place)) if is_property else bound

    def as_dict(self, owner: Any) -> Cell:
        """It shares the object's slots, as `vars` does."""
        if not isinstance(owner, Cell) or owner.kind == "list":
            raise NotKnownError
        return Cell("dict", owner.place, owner.slots, owner.places, view_of=owner.view_of or owner, born=owner.born)

    def _on_attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.value(node.value), node.attr)

    def item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Cell) and owner.kind == "object":
            return Cell("object", self.place, {0: key}, made_by=".[]", receiver=owner)
        if not isinstance(owner, Cell) or owner.kind != "dict":
            if isinstance(owner, str):
                return calculated(operator.getitem, self.place, owner, key)
            items = items_of(owner)
            chosen = calculated(operator.getitem, self.place, range(len(items)), key)
            if isinstance(chosen, int):
                return items[chosen]
            part = tuple(items[index] for index in chosen)
            return Cell("list", self.place, {ITEMS: part}) if isinstance(owner, Cell) else part
        if not is_plain(key) or isinstance(key, slice) or owner.holder(key) is None:
            raise NotKnownError
        return owner.slots[key]

    def _on_subscript(self, node: ast.Subscript) -> Any:
        return self.item(self.value(node.value), self.value(node.slice))

    def _on_slice(self, node: ast.Slice) -> slice:
        return slice(*(plain(self.value(bound)) for bound in (node.lower, node.upper, node.step)))

    def _spread(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        values = [self.value(node.value if isinstance(node, ast.Starred) else node) for node in nodes]
        items: list[Any] = []
        for node, value in zip(nodes, values, strict=True):
            items += items_of(value) if isinstance(node, ast.Starred) else [value]
        return items_of(tuple(items))

    def _on_tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return self._spread(node.elts)

    def _on_list(self, node: ast.List) -> Cell:
        return Cell("list", self.place_of(node), {ITEMS: self._spread(node.elts)})

    def _on_set(self, node: ast.Set) -> Cell:
        return Cell("list", self.place_of(node), {ITEMS: tuple(dict.fromkeys(plain(self._spread(node.elts))))})

    def _unpack_into(self, cell: Cell, source: Any) -> None:
        """For **, in a call or in a dict. In a dict, what is not known may replace what came before."""
        is_dict = isinstance(source, Cell) and source.kind == "dict"
        if not is_dict or OTHERS in source.slots:
            unknown = source if isinstance(source, Unknown) else self.unknown()
            cell.slots |= dict.fromkeys([*cell.slots, OTHERS] if cell.kind == "dict" else [OTHERS], unknown)
        if is_dict:
            self.spend(len(source.slots) // 16)
            cell.slots |= source.slots
            cell.places |= source.places

    def _on_dict(self, node: ast.Dict) -> Cell:
        cell = Cell("dict", self.place_of(node))
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key, value = self.value(key_node), self.value(value_node)
            if key_node is None or not is_plain(key):
                self._unpack_into(cell, value if key_node is None else key)
            else:
                cell.slots[key], cell.places[key] = value, self.place_with_origin(value_node)
        return cell

    def _on_call(self, node: ast.Call) -> Any:
        callee, arguments = self.value(node.func), Cell("object", self.place_of(node))
        try:
            arguments.slots |= enumerate(self._spread(node.args))
        except NotKnownError:
            arguments.slots[OTHERS] = self.unknown()
        if len(arguments.slots) == len(node.args):
            arguments.places |= enumerate(map(self.place_with_origin, node.args))
        for keyword in node.keywords:
            if keyword.arg is None:
                self._unpack_into(arguments, self.value(keyword.value))
            else:
                arguments.slots[keyword.arg] = self.value(keyword.value)
                arguments.places[keyword.arg] = self.place_with_origin(keyword.value)
        self.place = arguments.place
        return self.call(callee, arguments)

    def _on_binop(self, node: ast.BinOp) -> Any:
        return binary(node.op, self.value(node.left), self.value(node.right), self.place_of(node))

    def _on_unaryop(self, node: ast.UnaryOp) -> Any:
        operand = self.value(node.operand)
        if not isinstance(node.op, ast.Not):
            return unary(node.op, operand, self.place)
        return self.unknown() if (is_true := truth(operand)) is None else not is_true

    def _chain(self, nodes: Sequence[ast.expr], stops_at: bool) -> Any:
        first = self.value(nodes[0])
        if len(nodes) == 1 or truth(first) is stops_at:
            return first
        rest = partial(self._chain, nodes[1:], stops_at)
        return rest() if truth(first) is not None else self.any_of(rest, self.unknown)

    def _on_boolop(self, node: ast.BoolOp) -> Any:
        return self._chain(node.values, stops_at=isinstance(node.op, ast.Or))

    def _on_compare(self, node: ast.Compare) -> bool:
        left = self.value(node.left)
        for sign, right in zip(node.ops, map(self.value, node.comparators), strict=True):
            if not compared(sign, left, right):
                return False
            left = right
        return True

    def _on_ifexp(self, node: ast.IfExp) -> Any:
        then, otherwise = partial(self.value, node.body), partial(self.value, node.orelse)
        return self.either(truth(self.value(node.test)), then, otherwise)

    def _on_namedexpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.value(node.value), self.place_of(node.value))
        return value

    def _on_await(self, node: ast.Await) -> Any:
        return self.value(node.value)

    def _on_formattedvalue(self, node: ast.FormattedValue) -> Any:
        value, style = self.value(node.value), self.value(node.format_spec) or ""
        if isinstance(value, Unknown):
            return value
        check_widths(style)
        return calculated(format, self.place, repr(plain(value)) if node.conversion == ord("r") else value, style)

    def _on_joinedstr(self, node: ast.JoinedStr) -> Any:
        parts = [self.value(part) for part in node.values]
        text = "".join(map(str, parts))
        if Unknown in map(type, parts):
            return Unknown(text) if len(text) < _LONGEST_PATH else self.unknown()
        return calculated(str, self.place, text)

    def function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {parameter.arg: self.value(default) for parameter, default in pairs if default}
        return Function(node, self.scope, self.place.file, defaults)

    def _on_lambda(self, node: ast.Lambda) -> Function:
        return self.function(node)

    def _generate(self, loops: Sequence[ast.comprehension], make: Callable[[], Any]) -> list[Any]:
        if not loops:
            return [make()]
        loop, made = loops[0], []
        try:
            if len(items := items_of(self.value(loop.iter))) > MOST_ITEMS_FOLLOWED:
                raise NotKnownError
            for item in items:
                self.assign(loop.target, item, self.place)
                if None in (tests := [truth(self.value(test)) for test in loop.ifs]):
                    raise NotKnownError
                made += self._generate(loops[1:], make) if all(tests) else []
        except NotKnownError:
            self.assign(loop.target, self.unknown(), self.place)
            self.any_number_of(make)  # for the calls in it, and what they change
            raise
        return made

    def _comprehension(self, loops: Sequence[ast.comprehension], make: Callable[[], Any]) -> list[Any]:
        with self.inside(Cell("scope", self.place, parents=(self.scope,)), self.place.file):
            return self._generate(loops, make)

    def _on_listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Cell:
        items = self._comprehension(node.generators, partial(self.value, node.elt))
        return Cell("list", self.place_of(node), {ITEMS: tuple(items)})

    _on_generatorexp = _on_listcomp

    def _on_dictcomp(self, node: ast.DictComp) -> Cell:
        pairs = self._comprehension(node.generators, lambda: (self.value(node.key), self.value(node.value)))
        if not all(is_plain(key) for key, _ in pairs):
            raise NotKnownError
        return Cell("dict", self.place_of(node), dict(pairs))

"""What a statement does. A node of type T is run by the method _run_t; any other makes what it names unknown."""

import ast
import posixpath
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from llmplan.catalogs.readers.python.calls import FIELDS, Calls, Handler, is_library
from llmplan.catalogs.readers.python.expressions import MOST_ITEMS_FOLLOWED, STAR
from llmplan.catalogs.readers.python.heap import ABSENT
from llmplan.catalogs.readers.python.operators import binary
from llmplan.catalogs.readers.python.paths import ScriptJumpError
from llmplan.catalogs.readers.python.values import (
    Cell,
    CodePlace,
    Method,
    Named,
    NotKnownError,
    is_plain,
    items_of,
    truth,
)
from llmplan.catalogs.text import MAX_DOCUMENT_BYTES, TOO_DEEP, naming_file
from llmplan.engine.errors import InputError

MAX_MODULES = 50
_DECLARED = ("declared",)  # the slot of a scope that holds its global and nonlocal names, with their scopes
_PLAIN_BASES = ("object", "BaseModel", "NamedTuple", "ABC", "Generic", "Protocol")


def parsed(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes in its strings
            return ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"line {error.lineno} is not valid Python: {error.msg[:100]}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(TOO_DEEP) from None


class PythonScript(Calls):
    """`text_at` gives the text of a module or a file that the script names, or None."""

    def __init__(
        self,
        path: str,
        text_at: Callable[[str], str | None],
        handlers: Mapping[str, Handler],
        watch: Callable[[Cell], None] = lambda call: None,
        *,
        is_lenient: bool = False,
    ) -> None:
        """A lenient reading goes on where the script would stop for want of an argument or a variable."""
        super().__init__(handlers, watch)
        self.text_at, self.library_values = text_at, {}
        self.scope.slots |= {"__name__": "__main__", "__file__": path}
        self._modules: dict[str, Cell] = {}
        self._chars = 0
        self._is_lenient, self._is_in_doubt = is_lenient, False

    def run(self, tree: ast.Module, file: str = "") -> bool:
        """Whether it gets to its end."""
        try:
            with self.inside(self.scope, file):
                self.run_all(tree.body)
        except ScriptJumpError:
            return False
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        return True

    def run_all(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.spend()
            self.place = self.place_of(statement)
            getattr(self, f"_run_{type(statement).__name__.lower()}", self._run_other)(statement)

    def forget_variables(self) -> None:
        for scope in self.scope.lineage():
            for name, value in list(scope.slots.items()):
                if isinstance(name, str) and not name.startswith("__") and (is_plain(value) or type(value) is tuple):
                    self.heap.store(scope, name, self.unknown())
                elif isinstance(value, Cell) and value.kind != "scope":
                    self.heap.forget(value, self.unknown())

    def _run_other(self, node: ast.stmt) -> None:
        for inner in ast.walk(node):
            self.spend()
            if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                self.assign(inner, self.unknown(), self.place)
            elif isinstance(inner, ast.Name) and not isinstance(node, ast.Assert):
                self.heap.forget(self.scope.get(inner.id), self.unknown())

    def _run_expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Yield | ast.YieldFrom):
            self.scope.slots["yield"] = True
        self.value(node.value)

    def _store_in(self, owner: Any, key: Any, value: Any, place: CodePlace) -> None:
        if isinstance(owner, Cell) and owner.kind != "list" and is_plain(key) and not isinstance(key, slice):
            self.heap.store(owner, key, value, place)
        elif isinstance(owner, Cell) and (owner.kind != "object" or not owner.made_by):
            self.heap.forget(owner, self.unknown())

    def assign(self, target: ast.expr, value: Any, place: CodePlace) -> None:
        match target:
            case ast.Name(name):
                self.heap.store(self.scope.slots.get(_DECLARED, {}).get(name, self.scope), name, value, place)
            case ast.Attribute(owner, name):
                self._store_in(self.value(owner), name, value, place)
            case ast.Subscript(owner, key):
                self._store_in(self.value(owner), self.value(key), value, place)
            case ast.Starred(inner):
                self.assign(inner, self.unknown(), place)
            case ast.Tuple(targets) | ast.List(targets):
                is_starred = False
                for index, each in enumerate(targets):
                    is_starred |= isinstance(each, ast.Starred)
                    try:
                        item = self.item(value, index - len(targets) if is_starred else index)
                    except NotKnownError:
                        item = self.unknown()
                    self.assign(each, item, place)

    def _run_assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value, self.place_with_origin(node.value))

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value), self.place_with_origin(node.value))
        if self.scope.kind == "class" and isinstance(node.target, ast.Name):
            self.scope.slots[FIELDS] = (*self.scope.slots.get(FIELDS, ()), node.target.id)

    def _run_augassign(self, node: ast.AugAssign) -> None:
        before, operand = self.value(node.target), self.value(node.value)
        if isinstance(before, Cell) and before.kind in ("list", "dict"):  # these change in place
            method = {ast.Add: "extend", ast.BitOr: "update"}.get(type(node.op), "other")
            self.call(Method(before, method), self.arguments(operand))
            return
        try:
            after = binary(node.op, before, operand, self.place)
        except NotKnownError:
            after = self.unknown()
        self.assign(node.target, after, self.place)

    def _run_delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self.assign(target, ABSENT, self.place)

    def _run_global(self, node: ast.Global | ast.Nonlocal) -> None:
        outer = list(self.scope.lineage())[1:] or [self.scope]
        homes = {name: outer[-1] if isinstance(node, ast.Global) else outer[0].holder(name) for name in node.names}
        self.scope.slots.setdefault(_DECLARED, {}).update({name: home or outer[0] for name, home in homes.items()})

    _run_nonlocal = _run_global

    def _branch(self, statements: Sequence[ast.stmt], is_in_doubt: bool) -> None:
        outer, self._is_in_doubt = self._is_in_doubt, is_in_doubt
        try:
            self.run_all(statements)
        finally:
            self._is_in_doubt = outer

    def _run_if(self, node: ast.If) -> None:
        test = truth(self.value(node.test))
        self.either(test, *(partial(self._branch, body, test is None) for body in (node.body, node.orelse)))

    def _round(self, body: Sequence[ast.stmt], target: ast.expr | None = None, item: object = None) -> None:
        if target:
            self.assign(target, item, self.place)
        self.until("continue", partial(self.run_all, body))

    def _run_for(self, node: ast.For) -> None:
        iterable = self.value(node.iter)

        def loop() -> None:
            try:
                if len(items := items_of(iterable)) > MOST_ITEMS_FOLLOWED:
                    raise NotKnownError
            except NotKnownError:
                self.any_number_of(partial(self._round, node.body, node.target, Method(iterable, "item")))
                items = ()
            for item in items:
                self._round(node.body, node.target, item)
            self.run_all(node.orelse)

        self.until("break", loop)

    def _run_while(self, node: ast.While) -> None:
        def loop() -> None:
            for _ in range(MOST_ITEMS_FOLLOWED):
                if not (test := truth(self.value(node.test))):
                    break
                self._round(node.body)
            if test is not False:
                self.any_number_of(partial(self._round, [*node.body, ast.Expr(node.test)]))
            self.run_all(node.orelse)

        self.until("break", loop)

    def _run_with(self, node: ast.With) -> None:
        for item in node.items:
            value = self.value(item.context_expr)
            if item.optional_vars:
                is_own = isinstance(value, Cell) and value.holder("__enter__")
                self.assign(item.optional_vars, self.unknown() if is_own else value, self.place)
        self.run_all(node.body)

    def _run_try(self, node: ast.Try) -> None:
        """A handler is followed only if something in the body could not be."""
        could_fail = False
        changed: list[tuple[Cell, Any]] = []

        def body() -> None:
            nonlocal could_fail
            before, start = self.surprises, self.heap.mark()
            try:
                self.run_all(node.body)
            except ScriptJumpError as jump:
                self.surprises += jump.kind == "exit"
                raise
            finally:
                could_fail = self.surprises > before
                changed.extend(self.heap.changed_since(start) if node.handlers else ())
            self.run_all(node.orelse)

        def handle(handler: ast.ExceptHandler) -> None:
            if not could_fail:
                raise ScriptJumpError("exit")
            for cell, key in changed:  # it may have failed anywhere
                self.heap.store(cell, key, self.unknown())
            self._branch(handler.body, is_in_doubt=True)

        self.any_of(body, *(partial(handle, handler) for handler in node.handlers))
        self.run_all(node.finalbody)

    def _run_return(self, node: ast.Return) -> None:
        raise ScriptJumpError("return", self.value(node.value))

    def _run_break(self, node: ast.Break | ast.Continue) -> None:
        raise ScriptJumpError(type(node).__name__.lower())

    _run_continue = _run_break

    def stop(self) -> None:
        if self._is_in_doubt or not self._is_lenient:
            raise ScriptJumpError("exit")

    def _run_raise(self, node: ast.Raise) -> None:
        self.value(node.exc)  # as in `raise SystemExit(main())`
        self.stop()

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        """A library's decorator is taken to leave the function as it is."""
        function: Any = self.function(node)
        for decorator in reversed(node.decorator_list):
            if not isinstance(wrapper := self.value(decorator), Named | Cell | Method):
                function = self.call(wrapper, self.arguments(function))
        self.assign(ast.Name(node.name), function, self.place)

    _run_asyncfunctiondef = _run_functiondef

    def _run_classdef(self, node: ast.ClassDef) -> None:
        bases = [self.value(base) for base in node.bases]
        own = tuple(base for base in bases if isinstance(base, Cell) and base.kind == "class")
        outside = [base.path for base in bases if isinstance(base, Named) and base.name not in _PLAIN_BASES]
        body = Cell("class", self.place, parents=(self.scope,))
        with self.inside(body, self.place.file):
            self.run_all(node.body)
        made_by = next(filter(None, [*outside, *(base.made_by for base in own)]), "")
        # Its methods see the names around it, and not its own.
        cls = Cell("class", self.place, dict(body.slots), body.places, made_by, parents=own)
        body.slots = {"__class__": cls}
        is_followed = not made_by.startswith("enum.") and sum(1 for _ in cls.lineage()) < MOST_ITEMS_FOLLOWED
        self.assign(ast.Name(node.name), cls if is_followed else self.unknown(), self.place)

    def _module(self, name: str, level: int = 0) -> Any:
        """The project's own, if it is beside the script or above it; otherwise a library."""
        folder = PurePosixPath(self.scope.get("__file__")).parent
        stem = posixpath.normpath(posixpath.join(folder, *[".."] * (level - 1), *name.split(".")))
        stems = [stem] if level else [stem, name.replace(".", "/")]
        for path in (f"{each}{ending}" for each in stems for ending in (".py", "/__init__.py")):
            if path not in self._modules and not is_library(name) and (text := self.text_at(path)) is not None:
                self._chars += len(text)
                if len(self._modules) >= MAX_MODULES or self._chars > MAX_DOCUMENT_BYTES:
                    raise InputError(f"it imports more than the limit of {MAX_MODULES} modules, or 1 MiB, of its own")
                self._modules[path] = module = Cell("scope", self.place, {"__name__": name, "__file__": path})
                file = PurePosixPath(path).name
                with self.inside(module, file), naming_file(file):
                    self.run_all(parsed(text).body)
            if path in self._modules:
                return self._modules[path]
        self.surprises += 1
        return Named(name or "package")

    def _run_import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, first = self._module(alias.name), alias.name.partition(".")[0]
            for part in reversed(alias.name.split(".")[1:] if not alias.asname else []):
                module = Cell("scope", self.place, {part: module}) if isinstance(module, Cell) else Named(first)
            self.assign(ast.Name(alias.asname or first), module, self.place)

    def _run_importfrom(self, node: ast.ImportFrom) -> None:
        module = self._module(node.module or "", node.level)
        for alias in node.names:
            if alias.name != "*":
                value = self.attribute(module, alias.name)
                if isinstance(value, Method | Named) and not is_library(node.module or ""):
                    inner = self._module(f"{node.module or ''}.{alias.name}".lstrip("."), node.level)
                    value = inner if isinstance(inner, Cell) else value
                place = module.places.get(alias.name) if isinstance(module, Cell) else None
                self.assign(ast.Name(alias.asname or alias.name), value, place or self.place)
            elif isinstance(module, Cell):
                for name in (name for name in list(module.slots) if not str(name).startswith("_")):
                    self.heap.store(self.scope, name, module.slots[name], module.places.get(name))
            else:
                if not is_library(module.path):  # it may set any name
                    self.forget_variables()
                self.heap.store(self.scope, STAR, module)

"""Calls of the script's own functions and classes, and of what it imports."""

import ast
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from llmplan.catalogs.readers.python.expressions import Expressions
from llmplan.catalogs.readers.python.values import OTHERS, Cell, Function, Method, Named

MAX_DEPTH = 24  # of calls. What a deeper one gives is not known
FIELDS = ("fields",)  # the slot of a class that lists its annotated names
# These leave their arguments as they are, as the standard library does.
_LIBRARIES = sys.stdlib_module_names | {
    *("accelerate", "bitsandbytes", "comet_ml", "datasets", "evaluate", "huggingface_hub", "loguru", "matplotlib"),
    *("mlflow", "numpy", "omegaconf", "pandas", "peft", "rich", "sklearn", "swanlab", "termcolor", "torch", "tqdm"),
    *("torchtitan", "trackio", "transformers", "trl", "unsloth", "unsloth_zoo", "vllm", "wandb", "yaml"),
}
_CHANGE_ARGUMENTS = ("random.shuffle", "operator.setitem", "operator.ior")

Handler = Callable[["Calls", Cell], Any]


def is_library(path: str) -> bool:
    return path.partition(".")[0] in _LIBRARIES


def positional(arguments: Cell) -> list[Any]:
    return [value for key, value in arguments.slots.items() if isinstance(key, int)]


def named(arguments: Cell) -> dict[str, Any]:
    return {key: value for key, value in arguments.slots.items() if isinstance(key, str)}


def called(name: str) -> tuple[str, str]:
    """The slot in which an object keeps the last call of this method."""
    return "called", name


def fields_of(cls: Cell) -> list[str]:
    return list(dict.fromkeys(name for each in reversed(list(cls.lineage())) for name in each.slots.get(FIELDS, ())))


def root_of(value: Any) -> Any:
    """What a chain of methods and items starts from."""
    while isinstance(value, Cell | Method) and value.receiver is not None:
        value = value.receiver
    return value


class Calls(Expressions):
    def __init__(self, handlers: Mapping[str, Handler], watch: Callable[[Cell], None]) -> None:
        """`handlers` stand in for libraries' functions, as `package.path` or `package.*.name`, and for methods, as
        `kind.method` or `kind.*`. `watch` is shown every other call into a library.
        """
        super().__init__()
        self._handlers, self._watch = handlers, watch
        self._running: list[tuple[Function, Cell]] = []
        self.missing_files: list[str] = []
        self.unread_calls: list[Cell] = []  # of code that is neither here nor a known library's

    @abstractmethod
    def run_all(self, statements: Sequence[ast.stmt]) -> None: ...

    def arguments(self, *values: Any, **by_name: Any) -> Cell:
        return Cell("object", self.place, {**dict(enumerate(values)), **by_name})

    def call(self, callee: Any, arguments: Cell) -> Any:
        if isinstance(callee, Function):
            return self._call_function(callee, arguments)
        if isinstance(callee, Cell) and callee.kind == "class":
            return self.instance(callee, arguments)
        if isinstance(callee, Cell) and callee.holder("__call__"):
            return self.call(self.attribute(callee, "__call__"), arguments)
        if isinstance(callee, Named):
            arguments.made_by = callee.path
            names = [callee.path, f"{callee.path.partition('.')[0]}.*.{callee.name}"]
        else:
            method = callee if isinstance(callee, Method) else Method(callee, "()")
            arguments.made_by, arguments.receiver = f".{method.name}", method.receiver
            names = [f"{_kind_of(method.receiver)}.{method.name}", f"{_kind_of(method.receiver)}.*"]
            if not isinstance(callee, Method) and not isinstance(callee, Cell):  # any function at all
                arguments.made_by, arguments.receiver, names = "unknown.function", None, []
        handler = next((self._handlers[name] for name in names if name in self._handlers), Calls.call_outside)
        return handler(self, arguments)

    def call_outside(self, call: Cell) -> Any:
        """Functions that are handed to it may be called. Code that we can't read may change what it is handed."""
        self.surprises += 1
        is_own_object = isinstance(call.receiver, Cell) and call.receiver.kind in ("dict", "list")
        if is_own_object:
            self.heap.forget(call.receiver, self.unknown())
        elif isinstance(call.receiver, Cell):
            self.heap.store(call.receiver, called(call.name), call)
        is_trusted = _is_trusted(root_of(call))
        if not is_trusted or call.made_by in _CHANGE_ARGUMENTS:
            self.unread_calls.append(call)
            for value in call.slots.values():
                if not (isinstance(value, Cell) and value.made_by and value.name[:1].islower()):  # as a model is
                    self.heap.forget(value, self.unknown())
        for value in list(call.slots.values()):
            self._call_back(value, call.get("fn_kwargs"))
        self._watch(call)
        return call if is_trusted or call.name == "from_pretrained" else self.unknown()

    def _call_back(self, value: Any, more: Any) -> None:
        if isinstance(value, Cell) and value.kind == "object":  # a data set, or a collator
            method = next((name for name in ("__getitem__", "__call__") if value.holder(name)), None)
            value = method and self.attribute(value, method)
        if isinstance(value, Function):
            arguments = self.arguments(**named(more) if isinstance(more, Cell) else {})
            self.any_number_of(partial(self._call_function, value, arguments))

    def _bound(self, function: Function, arguments: Cell) -> Cell:
        signature, scope = function.node.args, Cell("scope", self.place, parents=(function.scope,))
        in_order = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        names = [*in_order, *(each.arg for each in signature.kwonlyargs)]
        values, by_name = [*function.bound, *positional(arguments)], named(arguments)
        given = dict(zip(in_order, values, strict=False)) | by_name
        left_out = {} if OTHERS in arguments.slots else function.defaults
        scope.slots = {name: {**left_out, **given}.get(name, Method(None, name)) for name in names}
        scope.places = {name: place for name, place in arguments.places.items() if name in names}
        if signature.vararg:
            scope.slots[signature.vararg.arg] = tuple(values[len(in_order) :])
        if signature.kwarg:
            others = {key: value for key, value in arguments.slots.items() if key not in names and type(key) is not int}
            scope.slots[signature.kwarg.arg] = Cell("dict", arguments.place, others, dict(arguments.places))
        return scope

    def _call_function(self, function: Function, arguments: Cell) -> Any:
        self.spend(len(function.node.args.args))
        is_recursive = sum(each.node is function.node for each, _ in self._running) > 1
        if is_recursive or len(self._running) > MAX_DEPTH:
            self.heap.forget(tuple(arguments.slots.values()), unknown := self.unknown())
            return unknown
        scope, body = self._bound(function, arguments), function.node.body
        self._running.append((function, scope))
        try:
            with self.inside(scope, function.file):
                if not isinstance(body, list):
                    return self.value(body)
                result = self.until("return", partial(self.run_all, body))
                return self.unknown() if "yield" in scope.slots else result
        finally:
            self._running.pop()

    def superclass_view(self) -> Cell:
        """What `super()` gives: the object, seen from the class above that of the running method."""
        function, scope = self._running[-1] if self._running else (None, self.scope)
        names = [each.arg for each in function.node.args.args] if function else []
        instance = scope.slots[names[0]] if names else None
        return Cell("object", self.place, {0: function and function.scope}, made_by="super", receiver=instance)

    def _default(self, cls: Cell, name: str) -> Any:
        """Of a dataclass's field."""
        default = cls.get(name, default=Method(None, name))
        if not (isinstance(default, Cell) and default.name.lower() == "field"):
            return default
        if factory := default.get("default_factory"):
            return self.call(factory, self.arguments())
        return default.get("default", 0, default=Method(None, name))

    def fill(self, instance: Cell, arguments: Cell, names: Sequence[str] = ()) -> None:
        for key, value in arguments.slots.items():
            name = names[key] if isinstance(key, int) and key < len(names) else key
            self.heap.store(instance, name, value, arguments.places.get(key))

    def instance(self, cls: Cell, arguments: Cell) -> Cell:
        """A class with no __init__ is taken to be a dataclass, or to keep its arguments as its library's class does."""
        instance = Cell("object", arguments.place, made_by=cls.made_by, parents=(cls,))
        if cls.holder("__init__"):
            self.call(self.attribute(instance, "__init__"), arguments)
        else:
            names = fields_of(cls)
            for name in names:
                holder, unknown = cls.holder(name), arguments.slots.get(OTHERS)
                place = holder.places.get(name) if holder else None
                self.heap.store(instance, name, unknown or self._default(cls, name), place)
            self.fill(instance, arguments, () if cls.made_by else names)
            if cls.holder("__post_init__"):
                self.call(self.attribute(instance, "__post_init__"), self.arguments())
        if cls.made_by:
            self._watch(instance)
        return instance


def _is_trusted(root: Any) -> bool:
    """Whether a call that starts from this is a known library's, a built-in's, or a method of data."""
    if isinstance(root, Cell):
        return is_library(root.made_by) or "." not in root.made_by
    return not isinstance(root, Named) or is_library(root.path)


def _kind_of(value: Any) -> str:
    if isinstance(value, Cell):
        root = root_of(value)
        is_parser = isinstance(root, Cell) and root.name.endswith("Parser")
        return (root.name if is_parser else value.name) if value.kind == "object" else value.kind
    return type(value).__name__

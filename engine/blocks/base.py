"""What every kind of block gives, and how a kind is found."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import ClassVar

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.inputs.entries import Entry, Size
from llmplan.engine.operations.base import Operation
from llmplan.engine.operations.norm import NormStyle


class Block(Entry):
    """A block's sizes. One that its table leaves out is the model's field of the same name, if there is one."""

    title: ClassVar[str]  # for messages
    kernel_packages: ClassVar[tuple[str, ...]] = ()  # that hold its fast kernel, where PyTorch doesn't
    is_plain: ClassVar[bool] = False  # any framework can run it
    adds_to_stream: ClassVar[bool] = True  # the layer gives it a residual addition

    hidden: Size
    norm: NormStyle = "rms"

    @abstractmethod
    def operations(self) -> Iterable[Operation]:
        """In the order they run. The layer adds the norms and the residual additions around them."""


@cache
def block_class(kind: str) -> type[Block]:
    """Imported on first use, so that a model pays at start-up only for the kinds that it has."""
    name = f"{__package__}.{kind}"
    module = import_module(name) if kind.isidentifier() and find_spec(name) else None
    found: type[Block] | None = getattr(module, "BLOCK", None)
    if found is None:
        raise InputError(f"unknown kind of block {quoted(kind)}; docs/models.md lists them")
    return found

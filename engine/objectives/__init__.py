"""One module for each objective. Its name is the value of the key `objective`, and nothing lists them."""

from importlib import import_module
from pkgutil import iter_modules

from llmplan.engine.objectives.base import ObjectiveKind

_NAMES = [module.name for module in iter_modules(__path__) if module.name != "base"]
_KINDS: list[ObjectiveKind] = [import_module(f"{__name__}.{name}").OBJECTIVE for name in _NAMES]
OBJECTIVES = {kind.name: kind for kind in sorted(_KINDS, key=lambda kind: kind.place)}

"""A scenario: what the user set, checked."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, cast

from pydantic import ConfigDict, ValidationError, model_validator

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.formatting import listed
from llmplan.engine.inputs.aliases import keys_meant_by
from llmplan.engine.inputs.budgets import Grant
from llmplan.engine.inputs.keys import KEYS, LENGTH_KEYS, RIVALS, SHAPE_KEYS, Keys, rivals_of
from llmplan.engine.inputs.names import key_name
from llmplan.engine.objectives import OBJECTIVES
from llmplan.engine.objectives.base import ObjectiveKind

STAND_IN_EXAMPLES = 1000  # of a data set whose size is not known: a time for these is easy to scale

_ORDER = {name: place for place, name in enumerate(KEYS)}


def known_key(typed: str) -> str:
    if (name := key_name(typed)) not in KEYS:
        meant = keys_meant_by(name)
        hint = f"did you mean {listed(meant)}?" if meant else "llmplan plan --help lists the keys"
        raise InputError(f"unknown key {quoted(typed)}; {hint}")
    return name


def parse_value(name: str, value: object) -> Any:
    return KEYS[name].kind.parse(value, name)


class Scenario(Keys):
    """Values may be typed as people type them: `Scenario(params="8B", gpus=64)`. None leaves a key unset."""

    model_config = ConfigDict(defer_build=False)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise error.errors()[0].get("ctx", {}).get("error", error) from None

    @model_validator(mode="before")
    @classmethod
    def _read_values(cls, typed: Mapping[str, object]) -> dict[str, object]:
        values: dict[str, object] = {}
        for spelling, value in typed.items():
            name = known_key(spelling)
            if name in values:
                raise InputError("is given twice", name)
            if value is not None:
                values[name] = parse_value(name, value)
        for group in RIVALS:
            if len(given := [name for name in group if name in values]) > 1:
                raise InputError(f"{listed(given, 'and')} say the same thing; keep one")
        stores_scores = values.get("attention_kernel") == "eager"
        if "attention_kernel" in values and values.get("flash_attention") == stores_scores:
            raise InputError("flash_attention and attention_kernel disagree; keep one")
        return values

    def given(self) -> dict[str, Any]:
        """The keys that were set, in their declared order."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set, key=_ORDER.__getitem__)}

    def has(self, *names: str) -> bool:
        """Whether any of these keys was set."""
        return not self.model_fields_set.isdisjoint(names)

    @property
    def objective_kind(self) -> ObjectiveKind:
        return OBJECTIVES[self.objective]

    @property
    def generates(self) -> bool:
        when = self.objective_kind.generates
        return when == "always" or (when == "given response_tokens" and self.response_tokens is not None)

    @property
    def held_out_examples(self) -> int:
        """Those of `examples` that are evaluated, and so not trained on."""
        share = self.eval_examples or 1
        return math.ceil(share * self.examples) if self.examples and share < 1 else 0

    @property
    def example_count(self) -> int | None:
        """None unless the run is counted in examples, as a fine-tune of no given length is."""
        if self.has(*LENGTH_KEYS):
            return self.examples and max(1, self.examples - self.held_out_examples)
        if self.has("epochs", "dataset"):
            return STAND_IN_EXAMPLES
        if self.generates:
            return STAND_IN_EXAMPLES if not self.objective_kind.trains and not self.prompts_per_step else None
        return None if self.method == "full" and self.objective_kind.is_plain else STAND_IN_EXAMPLES

    @property
    def is_pretraining(self) -> bool:
        """Steps alone say nothing of the data. With epochs, or with rows that are not packed, they are of examples."""
        has_steps_of_examples = self.has("steps") and (self.has("epochs") or not self.packing)
        is_of_examples = has_steps_of_examples or self.example_count is not None
        return self.objective_kind.is_plain and self.method == "full" and not is_of_examples

    @property
    def budget_amount(self) -> float | None:
        """In dollars, or in the grant's unit."""
        return self.budget.amount if isinstance(self.budget, Grant) else self.budget

    @property
    def names_a_model(self) -> bool:
        return self.has("model", "params", *SHAPE_KEYS)

    @property
    def is_model_open(self) -> bool:
        """For solve to choose."""
        return self.is_pretraining and not self.names_a_model and not self.has("steps")

    @property
    def only_rents(self) -> bool:
        """It asks about GPUs for a time, and not about a model."""
        return bool(self.duration) and not self.names_a_model

    def overridden_by(self, other: "Scenario") -> Self:
        """A copy with the other's keys set and their rivals cleared."""
        return self._with(other.given(), unset=())

    def without(self, *names: str) -> Self:
        return self._with({}, unset=names)

    def with_read_values(self, values: Mapping[str, Any]) -> Self:
        """As `changed`, for values from another scenario's `given`."""
        return self._with(values, unset=())

    def changed(self, /, **changes: object) -> Self:
        """A copy with these keys set and their rivals cleared. None unsets a key."""
        named = {known_key(name): value for name, value in changes.items()}
        return self._with(Scenario(**named).given(), unset=named)

    def _with(self, values: Mapping[str, Any], unset: Iterable[str]) -> Self:
        """Values that have been read are not read again: a share of 1.0, say, would be questioned."""
        cleared = {*unset, *values, *(rival for name in values for rival in rivals_of(name))}
        kept = {name: value for name, value in self.given().items() if name not in cleared}
        return cast(Self, _BLANK.model_copy(update={**kept, **values}))


_BLANK = Scenario()

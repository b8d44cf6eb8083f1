"""A script's options under TRL's names, each with the call and the keyword that give it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmplan.catalogs.readers.python.inputs import COMMAND_LINE
from llmplan.catalogs.readers.python.values import Cell, CodePlace, Named, NotKnownError, Unknown, plain, unknown_at
from llmplan.catalogs.readers.settings import flattened, is_unresolved
from llmplan.catalogs.text import is_notebook
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.python.editing import CodeEdit, Keyword, edited_notebook, edited_python
from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import LORA_TARGETS

_FOUR_BITS = "BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)"
_ALL_TARGETS = [f"{name}_proj" for name in LORA_TARGETS]


def as_setting(value: Any, place: CodePlace) -> Any:
    if isinstance(value, Named) and (value.path.startswith("torch.") or value.name.isupper()):  # a dtype or an enum
        return value.name.lower()
    if isinstance(value, Cell) and value.kind == "dict":
        return {str(key): as_setting(inner, place) for key, inner in value.slots.items()}
    try:
        data = plain(value)
    except NotKnownError:
        return str(value if isinstance(value, Unknown) else unknown_at(place))
    if isinstance(data, list | tuple):
        return [str(item) for item in data]
    return data if data is None or isinstance(data, bool | int | float) else str(data)


@dataclass
class ScriptOptions:
    args: Cell  # the training arguments, where any option without another home goes
    settings: dict[str, Any] = field(default_factory=dict)
    keywords: dict[str, Keyword] = field(default_factory=dict)
    is_unsloth: bool = False

    def take(self, option: str, call: Cell, name: str, *other_names: object, default: object = None) -> Any:
        """The call's argument, by its name or else by another name or its position."""
        given = next((each for each in (name, *other_names) if each in call.slots), name)
        self.keywords[option] = keyword = Keyword(call, given if isinstance(given, str) else name)
        value = as_setting(call.get(given, default=default), keyword.place)
        self.settings.pop(option, None)
        self.settings |= flattened({option: value})
        return value

    def give(self, option: str, value: object, keyword: Keyword) -> None:
        self.settings[option], self.keywords[option] = value, keyword

    def keyword_of(self, option: str) -> Keyword:
        table, dot, key = option.partition(".")
        keyword = self.keywords.get(option) or self.keywords.get(table) or Keyword(self.args, table)
        return keyword._replace(name=keyword.name + dot + key) if option not in self.keywords else keyword

    def quote(self, name: str, value: object) -> str:
        keyword = self.keyword_of(name)
        is_shown = not is_unresolved(value) and not any(other.startswith(f"{name}.") for other in self.settings)
        text = f"{keyword.name}={value!r}"[:200] if is_shown else keyword.name
        return fmt.printable(f"`{text}` ({keyword.place})")

    def edit(self, option: str, value: object) -> CodeEdit:
        keyword, code = self.keyword_of(option), None if value is None else repr(value).replace("'", '"')
        if keyword.name == "use_gradient_checkpointing" and self.is_unsloth:
            code = '"unsloth"' if value else repr(option == "activation_offloading")
        elif keyword.name == "quantization_config":
            code = (_FOUR_BITS if "4" in option else "BitsAndBytesConfig(load_in_8bit=True)") if value else None
        elif keyword.name == "peft_config":
            code = 'LoraConfig(r=16, target_modules="all-linear")' if value else None
        elif keyword.name == "full_finetuning":
            code = repr(not value)
        elif keyword.name.startswith("load_in_"):
            code = repr(bool(value))
        elif option == "dtype" and value and keyword.call is not self.args:
            code = f"torch.{value}"
        elif option == "lora_target_modules" and self.is_unsloth and value == "all-linear":
            code = repr(_ALL_TARGETS).replace("'", '"')
        elif isinstance(value, str) and value.startswith("{"):  # a flag's JSON
            code = re.sub(r"\b(true|false)\b", lambda word: word[0].title(), value)
        return CodeEdit(keyword, code)

    def edited(self, text: str, file_name: str, changes: Settings) -> str:
        edits = [self.edit(option, value) for option, value in changes.items()]
        if is_notebook(Path(file_name)):
            return edited_notebook(text, edits)
        own = (edit for edit in edits if edit.keyword.place.file in ("", file_name))
        return edited_python(text, own) if file_name.endswith(".py") else text

    def advice(self, name: str, value: object) -> str:
        keyword, code = self.edit(name, value)
        place = keyword.place
        if place == COMMAND_LINE:
            return f"on the command line, {'remove' if value is None else 'set'} `--{name} {value or ''}`"
        if keyword.name == "get_peft_model":
            return f"at {place}, remove the call of `get_peft_model`"
        if place.node is None and place.line:  # in a file that it loads
            return f"at {place}, set `{keyword.name}` to {value}"
        action = f"remove `{keyword.name}`" if code is None else f"set `{keyword.name}={code}`"
        callee = "" if keyword.name in keyword.call.places else f" in {keyword.call.name.strip('.')}(…)"
        origin = f"; its value now comes from {place.origin}" if place.origin else ""
        return fmt.printable(f"at {place}, {action}{callee}{origin}")

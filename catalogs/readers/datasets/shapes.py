"""The usual shapes of a training example, and the text that a model sees of each."""

import ast
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from llmplan.engine.errors import InputError, quoted
from llmplan.engine.questions.data_set import PROMPTS_ALONE

# What a chat template puts around a message. ChatML and Llama 3 both use five tokens.
TEMPLATE_TOKENS_PER_TURN = 5
END_TOKENS = 1  # after plain text


class Tokens(NamedTuple):
    """One sequence: texts that are yet to be counted, and tokens that need no counting."""

    texts: list[str]
    fixed: int

    def followed_by(self, other: "Tokens") -> "Tokens":
        return Tokens(self.texts + other.texts, self.fixed + other.fixed)


class RowFormat(NamedTuple):
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()  # required too; each ends a sequence of its own
    is_chat: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional + self.alternatives


_CONTEXT = ("system", "tools", "history")
_PROMPTS = ("prompt", "question", "query", "instruction", "input", "problem")
_ANSWERS = ("completion", "response", "output", "solution", "answer")  # beside a solution, the answer is its last line
_BEFORE_A_CHOICE = (*_CONTEXT, *_PROMPTS, "conversations")
TOKENISED = RowFormat("token ids", ("input_ids",), is_chat=False)
# The first whose columns are all filled is taken.
SHAPES = (
    TOKENISED,
    RowFormat("chosen and rejected", (), _BEFORE_A_CHOICE, ("chosen", "rejected")),
    RowFormat("messages", ("messages",), _CONTEXT),
    RowFormat("ShareGPT", ("conversations",), _CONTEXT),
    RowFormat("messages", ("conversation",), _CONTEXT),
    RowFormat("Alpaca", ("instruction", "output"), (*_CONTEXT, "input")),
    *(
        RowFormat(f"{prompt} and {answer}", (prompt, answer), (*_CONTEXT, "context"))
        for prompt in _PROMPTS
        for answer in _ANSWERS
    ),
    RowFormat("text", ("text",), is_chat=False),
    RowFormat("text", ("content",), is_chat=False),
    RowFormat(PROMPTS_ALONE, ("prompt",), _CONTEXT),
)
_TEXT_OF_A_TURN = ("content", "value", "text", "reasoning_content", "tool_calls")
_MEDIA_COLUMNS = frozenset(("image", "images", "video", "videos"))
_OF_A_TURN = frozenset((*_TEXT_OF_A_TURN, *_MEDIA_COLUMNS, "role", "from", "type"))


# What the trainers' options call a column, and its name in SHAPES.
_ROLES = {
    **dict.fromkeys(("prompt", "instruction", "question"), "prompt"),
    **dict.fromkeys(("response", "output", "completion", "answer"), "completion"),
    **dict.fromkeys(("input", "context"), "context"),
    **dict.fromkeys(("messages", "conversations", "conversation"), "messages"),
    **dict.fromkeys(("images", "image"), "images"),
    **{name: name for name in (*_CONTEXT, "chosen", "rejected", "text", "videos", "audios")},
}
_WHOLE_TEXTS = ("messages", "conversations", "conversation", "text", "content")
# The columns that would be taken for the same part of an example.
_RIVALS = {
    "prompt": (*_PROMPTS, *_WHOLE_TEXTS),
    "completion": (*_ANSWERS, *_WHOLE_TEXTS),
    "messages": _WHOLE_TEXTS,
    "text": (*_PROMPTS, *_ANSWERS, *_WHOLE_TEXTS),
}


def usual_names(roles: Mapping[str, str]) -> dict[str, str]:
    return {column: _ROLES[role] for column, role in roles.items() if role in _ROLES}


def with_roles(row: dict[str, object], roles: Mapping[str, str]) -> dict[str, object]:
    """Each column that a config names takes its role's name, and its rivals are set aside under a star."""
    named = {column_name(column): role for column, role in usual_names(roles).items() if column_name(column) in row}
    rivals = {rival for role in named.values() for rival in _RIVALS.get(role, (role,))}
    if "input" in row and "input" in rivals and "text" not in named.values():  # Alpaca's second part of a prompt
        named.setdefault("input", "context")
    return {named.get(column) or "*" * (column in rivals) + column: value for column, value in row.items()}


def unused_texts(row: Mapping[str, object], shape: RowFormat) -> dict[str, list[str]]:
    """Of the columns that the shape leaves out."""
    unused = (column for column in row if column not in shape.columns and column not in _MEDIA_COLUMNS)
    return {column.lstrip("*"): _texts(row[column]) for column in unused if isinstance(row[column], str | list | dict)}


def column_name(spelling: object) -> str:
    return str(spelling).strip().lower()


def shapes_for(columns: Sequence[str]) -> tuple[RowFormat, ...]:
    """The user's own columns, read one after another as plain text, or else the usual shapes."""
    names = tuple(map(column_name, columns))
    return (RowFormat(" + ".join(names), names, is_chat=False),) if names else SHAPES


@lru_cache(maxsize=256)
def shape_of(columns: tuple[str, ...], wanted: tuple[str, ...]) -> RowFormat | None:
    shapes = shapes_for(wanted)
    return next((shape for shape in shapes if set(shape.required + shape.alternatives) <= set(columns)), None)


def has_media(columns: Iterable[str]) -> bool:
    return not _MEDIA_COLUMNS.isdisjoint(columns)


def has_audio(columns: Iterable[str]) -> bool:
    return not {"audio", "audios"}.isdisjoint(columns)


def _unpacked(value: object) -> object:
    """A table keeps a list in one cell, as JSON or as Python prints it."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def _texts(value: object) -> list[str]:
    """Of a message, its content, or a part of that."""
    if isinstance(value, Mapping) and _OF_A_TURN.isdisjoint(map(column_name, value)):  # an object, trained on as JSON
        return [json.dumps(value, ensure_ascii=False, default=str)]
    if isinstance(value, Mapping):
        return [
            text
            for key, part in value.items()
            if part and (name := column_name(key)) in _TEXT_OF_A_TURN
            for text in (_texts(part) if name != "tool_calls" else [json.dumps(part, ensure_ascii=False, default=str)])
        ]
    if isinstance(value, list):
        return [text for part in value for text in _texts(part)]
    return [] if value is None else [str(value)]


def _turns(column: str, value: object) -> Tokens:
    if column == "tools" and not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, default=str)
    elif isinstance(value, str) and (column == "history" or value.startswith("[{")):
        value = _unpacked(value)
    turns = len(value) if isinstance(value, list) else 1
    if column == "history":  # a list of question and answer
        turns *= 2
    return Tokens(_texts(value), turns * TEMPLATE_TOKENS_PER_TURN)


def _chat(row: Mapping[str, object], shape: RowFormat) -> list[Tokens]:
    shared = Tokens([], 0)
    for column in shape.required + shape.optional:
        if column in row:
            part = _turns(column, row[column])
            is_same_turn = column in ("input", "context") and column in shape.optional and shared.texts
            shared = shared.followed_by(Tokens(part.texts, 0) if is_same_turn else part)
    if not shape.alternatives:
        return [shared]
    endings = [_turns(column, row[column]) for column in shape.alternatives]
    # Some sets repeat the prompt at the start of each side.
    repeats_prompt = all(len(ending.texts) > 1 and ending.texts[0] in shared.texts for ending in endings)
    return endings if repeats_prompt else [shared.followed_by(ending) for ending in endings]


def sequences_of(row: Mapping[str, object], shape: RowFormat) -> list[Tokens]:
    """`row` holds only filled columns, under their `column_name`."""
    if shape is TOKENISED:
        if not isinstance(ids := _unpacked(row["input_ids"]), list) or not ids:
            raise InputError(f"input_ids is {quoted(ids, 20)}, not a list")
        return [Tokens([], len(ids))]
    if shape.is_chat:
        sequences = _chat(row, shape)
    else:
        sequences = [Tokens([text for column in shape.required for text in _texts(row[column])], END_TOKENS)]
    if not all(sequence.texts for sequence in sequences):
        raise InputError("it has no text")
    return sequences

"""tree-sitter's Bash parser, and small helpers for its nodes."""

import re
from functools import cache
from itertools import count

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from llmplan.engine.errors import InputError

_CHUNK_BYTES = 256
_MOST_READS = 100_000  # the largest file that is allowed, read 24 times over


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _check_effort(source: bytes) -> None:
    """Recovering from some errors, the parser reads the rest again at each byte. A trial run counts its reads."""
    reads = count()

    def read(at: int, point: object) -> bytes:
        return source[at : at + _CHUNK_BYTES] if next(reads) < _MOST_READS else b""

    Parser(_language()).parse(read)
    if next(reads) > _MOST_READS:
        raise InputError("this is too tangled to read as a shell script; check it with bash -n")


def parse(text: str) -> Node:
    # `# a comment` in backquotes prints nothing, and the parser would take the rest of its line with it.
    text = re.sub(r"`#[^`\n]*`", "", text)
    # Examples leave <your path> to be filled in. As two redirections, it would swallow the next option.
    text = re.sub(r"(?<=[ =/])<[A-Za-z][\w ./-]{0,80}(?<! )>", "${TO_FILL_IN}", text)
    source = text.encode(errors="replace")
    _check_effort(source)
    return Parser(_language()).parse(source).root_node


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def part(node: Node, field: str) -> Node | None:
    return node.child_by_field_name(field)


def parts(node: Node) -> list[Node]:
    """Its children, less punctuation and comments."""
    return [child for child in node.named_children if child.type != "comment"]


def between(node: Node, start_byte: int, end_byte: int) -> str:
    return (node.text or b"")[start_byte - node.start_byte : end_byte - node.start_byte].decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point.row + 1

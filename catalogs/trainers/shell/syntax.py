"""tree-sitter's Bash parser, and small helpers for its nodes."""

import re
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    # `# a comment` in backquotes prints nothing, and the parser would take the rest of its line with it.
    text = re.sub(r"`#[^`\n]*`", "", text)
    # Examples leave <your path> to be filled in. As two redirections, it would swallow the next option.
    text = re.sub(r"(?<=[ =/])<[A-Za-z][\w ./-]{0,80}(?<! )>", "${TO_FILL_IN}", text)
    return Parser(_language()).parse(text.encode(errors="replace")).root_node


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def part(node: Node, field: str) -> Node | None:
    return node.child_by_field_name(field)


def parts(node: Node) -> list[Node]:
    """Its children, less punctuation and comments."""
    return [child for child in node.named_children if child.type != "comment"]


def between(node: Node, start_byte: int, end_byte: int) -> str:
    return (node.text or b"")[start_byte - node.start_byte : end_byte - node.start_byte].decode(errors="replace")

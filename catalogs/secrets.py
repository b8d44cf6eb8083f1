"""Tokens and passwords are dropped as a file is read, so that no note or error can quote one."""

import re

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r".*(secret|passw(or)?d|passphrase|credential|webhook|api_?key|access_?key|private_?key).*"
    r"|(.*[_.])?(pass|pat|auth|key|token)",
    re.IGNORECASE,
)
# Names of a column, of a word of the vocabulary, or of a count.
_NO_SECRET = re.compile(
    r"(?!.*(secret|passw|api|access|private))"
    r"(.*[_.])?(prompt|response|messages?|input|output|label|text|image|video|source|fn|max|num|per|total|eos|bos|pad)"
    r"s?_(key|token)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\b(hf_[A-Za-z0-9]{20,}|(sk|ghp|glpat|wandb_v1)[-_][\w-]{16,})|(?<=://)[^/@\s]{1,300}(?=@)")
_NAMED_VALUE = re.compile(r"(?<![\w.-])([\w.-]{1,80})([\"']?\s*[=:]\s*|\s+)(\S.*)")
_ASSIGNED = re.compile(
    r"""\\?["']?\]?(?P<between>[ \t]*[=:][ \t]*| +)(?P<quote>\\?["'])?"""
    r"""(?P<value>(?![$\-{\[])[^\s"'\\,()]++)(?![(\[])"""
)
_NOT_SET = ("none", "null", "true", "false", "~")


def is_secret(name: str) -> bool:
    name = name.replace("-", "_")[-200:]
    return bool(_SECRET_NAME.fullmatch(name)) and not _NO_SECRET.fullmatch(name)


def without_secret_values(text: str) -> str:
    """Those that can be told by their form: a service's token, or the login in an address."""
    return _SECRET_VALUE.sub(HIDDEN, text)


def quotable(line: str) -> str:
    """A line of a file that could not be parsed, up to any name of a secret."""
    line = without_secret_values(line[:1000])
    matches = (_NAMED_VALUE.match(line, word.start()) for word in re.finditer(r"[\w.-]+", line))
    named = next((found for found in matches if found and is_secret(found[1])), None)
    return line[: named.end(2)] + HIDDEN if named else line


def with_secrets_replaced(text: str, marker: str, *, is_shell: bool) -> str:
    """For a copy of a whole file. A secret that comes from a variable or a call is no text, and stays."""

    spans = []
    for word in re.finditer(r"[\w.-]+", text):
        if (
            is_secret(word[0])
            and (found := _ASSIGNED.match(text, word.end()))
            and found["value"].lower() not in _NOT_SET
        ):
            between, is_flag = found["between"], word[0].startswith("--")
            is_assigned = found["quote"] or between[0] == ":" or (between == "=" and is_shell)
            spans += [found.span("value")] if is_flag or (between.strip() and is_assigned) else []
    for start, end in reversed(spans):
        text = text[:start] + marker + text[end:]
    return _SECRET_VALUE.sub(marker, text)

"""The one place where files become text and TOML, however they were saved."""

import codecs
import math
import re
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmplan.catalogs.secrets import quotable
from llmplan.engine.errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_DOCUMENT_BYTES = 2**20
MAX_NOTEBOOK_BYTES = 64 * 2**20  # its saved output may hold pictures
MAX_NESTING = 32
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING}"
FORMAT = 1
UTF_8 = "utf_8_sig"  # with or without a byte-order mark
# Spreadsheets choose their own delimiter, and put titles above the header.
DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 20

# Judged on one character, these all score alike, so the first that reads the whole file is taken. On more, the
# library takes UTF-8 with many symbols for mojibake. It tries UTF-16 and UTF-32 only after a byte-order mark.
_USUAL: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
    "steps": 1,
    "chunk_size": 1,
}
# Any even number of bytes is legal in these, and beside the others they win for one short file in thirty.
_UNMARKED_UTF_16: dict[str, Any] = {"cp_isolation": ["utf_16_le", "utf_16_be"]}
PYTHON = re.compile(r"(?m)^(#!.*python|import \w|from [\w.]+ import )")  # in a file whose name doesn't say
_STREAM_SAMPLE_BYTES = 4096
# What pasting from a web page or a chat leaves behind.
PASTE_HINTS = (
    ("[\u00a0\u202f\u3000]", "it has a no-break space; type an ordinary one"),
    ("^```", "remove the Markdown fence"),
)
_TOML_HINTS = (
    *PASTE_HINTS,
    (r"[“”‘’]", 'use straight quotes (")'),
    (r"^\s*[{\"].*:|^\s*[\w-]+\s*:|^\s*\{", "this is not TOML; write key = value"),
    (r'=\s*"[^"]*\\', "put a path with backslashes in single quotes"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    (r"=\s*[^\s\"'\[{]", 'text and numbers such as "8B" or "1,024" need quotes'),
)


def _reading(data: bytes) -> "CharsetMatch | None":
    from charset_normalizer import from_bytes  # an empty start reads no file

    candidates = _UNMARKED_UTF_16 if data[:2].count(0) == 1 else _USUAL
    return from_bytes(data, threshold=math.inf, preemptive_behaviour=False, **candidates).best()


def stream_encoding(start: bytes) -> str:
    """For a file that is read in blocks. Its start can't tell one 8-bit encoding from another, so those are UTF-8."""
    reading = _reading(start[:_STREAM_SAMPLE_BYTES])
    return reading.encoding if reading and reading.encoding.startswith(("utf_16", "utf_32")) else UTF_8


def decode(data: bytes) -> str:
    reading = _reading(data.removeprefix(codecs.BOM_UTF8))
    if reading is None or "\0" in (text := str(reading)):
        raise InputError("this is not a text file")
    return re.sub(r"(?<!\r)\r++\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def reason_of(error: Exception) -> str:
    """Without the number and the file's name that an OSError's own text has."""
    return str(getattr(error, "strerror", None) or error)


def read_bytes(path: Path, limit_bytes: int = MAX_DOCUMENT_BYTES) -> bytes:
    try:
        if stat.S_ISDIR(path.stat().st_mode):
            raise InputError("this is a folder, not a file")
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except (OSError, ValueError) as error:
        raise InputError(reason_of(error)) from None
    if len(data) > limit_bytes:
        raise InputError(f"larger than the limit of {limit_bytes // 2**20} MiB")
    return data


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def data_text(name: str) -> str:
    return files("llmplan.catalogs.data").joinpath(name).read_text("utf-8")


def check_nesting(text: str) -> None:
    """Parsers recurse, so depth is checked first. Brackets in strings and comments don't count."""
    depth = 0
    for token in re.finditer(r'"(?:[^"\\\n]|\\.)*+"?|\'[^\'\n]*+\'?|#.*|[\[\]{}]', text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth = max(0, depth - 1)
        if depth > MAX_NESTING:
            raise InputError(TOO_DEEP)


def parse_toml(text: str) -> dict[str, Any]:
    """Floats stay as they were typed, so that `gpus = 1.024` can be questioned."""
    check_nesting(text)
    if re.search(rf"(?m)^[ \t\[]*+(?:[\w\"' \t-]++\.){{{MAX_NESTING}}}[\w\"' \t.-]*+[=\]]", text):
        raise InputError(TOO_DEEP)
    try:
        return tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        lines = text.split("\n")
        at = re.search(r"line (\d+)", str(error))
        number = int(at[1]) if at else len(text.rstrip().split("\n"))
        line = lines[min(number, len(lines)) - 1][:200]
        hint = next((hint for pattern, hint in _TOML_HINTS if re.search(pattern, line)), str(error))
        if "overwrite" in str(error) or "twice" in str(error):
            hint = "this key is given twice"
        raise InputError(f"line {number} is not valid TOML ({quotable(line).strip()[:60]!r}): {hint}") from None
    except (ValueError, RecursionError):
        raise InputError("not valid TOML: a value is far too long or too deeply nested") from None


def without_format(document: dict[str, Any]) -> dict[str, Any]:
    """Checks the format number. A file without one is format 1."""
    for key, value in document.items():
        if key.lower() == "format" and str(value).strip().removesuffix(".0") != str(FORMAT):
            if re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
                raise InputError(f"format {value} is newer than this llmplan reads ({FORMAT}); upgrade llmplan")
            raise InputError(f"wants {FORMAT}", "format")
    return {key: value for key, value in document.items() if key.lower() != "format"}


def in_file(path: Path | str, error: InputError) -> InputError:
    return InputError(f"{path}: {error}")


@contextmanager
def naming_file(path: Path | str) -> Iterator[None]:
    """Errors inside it say which file they are in."""
    try:
        yield
    except InputError as error:
        raise in_file(path, error) from None

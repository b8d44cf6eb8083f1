"""YAML, JSON, TOML and command lines, each as flat settings with dots for nesting."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from llmplan.catalogs.secrets import HIDDEN, is_secret, quotable, without_secret_values
from llmplan.catalogs.text import MAX_NESTING, PASTE_HINTS, TOO_DEEP, check_nesting, parse_toml
from llmplan.engine.errors import InputError

MAX_SETTINGS = 100_000  # YAML's aliases can make a small file into a huge tree
_NUMBER = re.compile(r"[-+]?[0-9][0-9_]{0,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")


def _whole_if_it_is(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def scalar(text: str) -> Any:
    """As Python's own int and float read it, so 300_000 and 5e8 are numbers."""
    if _NUMBER.fullmatch(text):
        with suppress(ValueError):
            return int(text)
        with suppress(ValueError):
            return _whole_if_it_is(float(text))
    return text


def _entries(value: object, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """A table is True if it holds anything. The tables in a list are numbered, as in datasets.0.path."""
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    if isinstance(value, Mapping):
        yield name, bool(value)
        for key, inner in value.items():
            yield from _entries(inner, f"{name}.{key}" if depth else str(key), depth + 1)
    elif isinstance(value, list | tuple) and any(isinstance(item, Mapping | list) for item in value):
        yield from _entries(dict(enumerate(value)), name, depth)
    else:
        yield name, scalar(value.strip()) if isinstance(value, str) else _whole_if_it_is(value)


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    def shown(name: str, value: Any) -> Any:
        if is_secret(name) and not isinstance(value, bool):
            return HIDDEN
        if isinstance(value, list):
            return [shown(name, item) for item in value]
        return without_secret_values(value) if isinstance(value, str) else value

    return {name: shown(name, value) for name, value in settings.items()}


def flattened(document: object) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise InputError("not a trainer's config: it should hold options and their values")
    settings = {}
    for count, (name, value) in enumerate(_entries(document, "", 0)):
        if count > MAX_SETTINGS:
            raise InputError(f"holds more than the limit of {MAX_SETTINGS:,} values")
        if name and value is not None:
            settings[name] = value
    return without_secrets(settings)


def refuse_pasted(text: str, *, is_yaml: bool = False) -> None:
    """YAML and the shell take these for part of a name or a value, and would go on to misread the file."""
    for number, line in enumerate(text.split("\n"), 1):
        code = re.split("[#\"']", line)[0]
        if free_text := is_yaml and re.match(r"[^:]+: +[^\W\d]\S*[\u00a0\u202f\u3000]\w", code):  # as in a run's name
            code = code[: code.index(":", free_text.start())]
        if hint := next((hint for pattern, hint in PASTE_HINTS if re.search(pattern, code[:80])), None):
            raise InputError(f"line {number} can't be read ({quotable(line).strip()[:60]!r}): {hint}")


def _with_references(settings: dict[str, Any]) -> dict[str, Any]:
    """OmegaConf's ${other.key}, as torchtune and verl write it."""

    def resolved(text: str) -> Any:
        for _ in range(4):
            text = re.sub(r"\$\{([\w.]+)\}", lambda found: str(settings.get(found[1], found[0])), text[:4096])
        return scalar(text)

    return {
        name: resolved(value) if isinstance(value, str) and "${" in value else value for name, value in settings.items()
    }


def yaml_document(text: str) -> Any:
    import yaml

    refuse_pasted(text, is_yaml=True)
    try:
        documents = [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"line {line} is not valid YAML: {hint}") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0][:100]}") from None
    except (LookupError, AttributeError):  # as PyYAML raises for `!!bool maybe`
        raise InputError("not valid YAML: a value does not suit the !!tag before it") from None
    if len(documents) != 1:
        raise InputError(f"holds {len(documents)} YAML documents; keep one" if documents else "the file is empty")
    return documents[0]


def from_yaml(text: str) -> dict[str, Any]:
    return _with_references(flattened(yaml_document(text)))


def _json_hint(text: str, error: json.JSONDecodeError) -> str:
    before, after = text[: error.pos].rstrip(), text[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "remove the comment"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "remove the comma after the last item"
    return error.msg.lower()


def from_json(text: str) -> dict[str, Any]:
    refuse_pasted(text)
    check_nesting(text)
    try:
        return flattened(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON at line {error.lineno}: {_json_hint(text, error)}") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("not valid JSON: a number is far too long") from None


def with_inline_tables(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the entries of each value that is JSON, as a flag gives a table."""
    inner: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, str) and value.startswith("{"):
            with suppress(InputError):
                inner |= {f"{name}.{key}": item for key, item in from_json(value).items()}
    return inner | dict(settings) if inner else dict(settings)


def from_toml(text: str) -> dict[str, Any]:
    return flattened(parse_toml(text))


def from_flags(words: Sequence[str], switches: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
    """--name value, --name=value and a bare --name; hyphens become underscores. Also the words left over."""
    given: dict[str, list[str]] = {}
    left_over: list[str] = []
    values = left_over
    for word in words:
        if flag := re.fullmatch(r"--([A-Za-z][\w.-]*)(?:=(.*))?", word, re.DOTALL):
            name = flag[1].replace("-", "_")
            given[name] = [flag[2]] if flag[2] else []
            values = left_over if flag[2] or name in switches else given[name]
        elif values and re.fullmatch(r"\$[{(][^/]*[})]|-[A-Za-z]", word):
            values = left_over
            values.append(word)
        else:
            values.append(word)
    settings = {name: [scalar(value) for value in values] or [True] for name, values in given.items()}
    unwrapped = {name: values if len(values) > 1 else values[0] for name, values in settings.items()}
    return without_secrets(unwrapped), left_over


def from_overrides(words: Sequence[str]) -> dict[str, Any]:
    """Hydra's and OmegaConf's a.b=value, which may be led by + or ++. The last of a repeated key wins."""
    pairs = (re.fullmatch(r"\+{0,2}([A-Za-z_][\w.@/]*)=(.*)", word, re.DOTALL) for word in words)
    return _with_references(without_secrets({pair[1]: scalar(pair[2].strip("'\"")) for pair in pairs if pair}))


def is_unresolved(value: object) -> bool:
    """A variable or a command that could not be worked out stays in the text, as ${NAME} or $(name)."""
    return re.search(r"\$[{(]", str(value)) is not None

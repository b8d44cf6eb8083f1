"""A scenario file's text. Over an old file, only the lines that changed do, so comments and spelling survive."""

import re
import tomllib
from typing import Any, cast

from llmplan.catalogs.text import FORMAT
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.names import key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.tui.files.matching import origins

_HEADER = re.compile(r"""(?mi)^[ \t]*\[\[[ \t"']*stage[ \t"']*\]\].*\n""")


def _toml_values(scenario: Scenario) -> dict[str, Any]:
    return {key: KEYS[key].kind.write(value) for key, value in scenario.given().items()}


def toml_lines(values: dict[str, Any]) -> str:
    import tomli_w

    def written(value: object) -> str:
        if isinstance(value, list):  # tomli-w would give each name a line
            return f"[{', '.join(map(written, value))}]"
        return tomli_w.dumps({"key": value}).partition(" = ")[2].rstrip("\n")

    return "".join(f"{key} = {written(value)}\n" for key, value in values.items())


def _fresh_stage(stage: Scenario, header: str = "[[stage]]") -> str:
    values = _toml_values(stage)
    first = {key: values[key] for key in ("name", "after") if key in values}
    return f"{header}\n{toml_lines(first | values)}"


def fresh_text(programme: Programme) -> str:
    top = toml_lines({"format": FORMAT, **_toml_values(programme.shared)})
    return "\n".join([top, *map(_fresh_stage, programme.stages)])


def _edited_table(text: str, old: Scenario, new: Scenario, *, is_top: bool = False) -> str:
    """`text` holds flat keys. Blank lines at its end stay there."""
    if old == new and not is_top:
        return text
    import tomlkit  # slow to import, and needed only here

    body = text.rstrip("\n")
    whole_lines = f"{body}\n" if body else ""
    document = tomlkit.parse(whole_lines)
    spelling = {key_name(key): key for key in document}
    before, values = old.given(), _toml_values(new)
    for key in before.keys() - values.keys():
        comment = cast(Any, document.item(spelling[key])).trivia.comment
        del document[spelling[key]]
        if comment:
            document.add(tomlkit.comment(f"{key} (unset): {comment.lstrip('# ')}"))
    for key, value in values.items():
        if key not in before or before[key] != getattr(new, key):
            document[spelling.get(key, key)] = value
    if "stage" in spelling:  # they were written inline, and become tables
        del document[spelling["stage"]]
    first_line = f"format = {FORMAT}\n" if is_top and "format" not in spelling else ""
    return first_line + tomlkit.dumps(document) + text[len(whole_lines) :]


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _tables_of(text: str) -> list[tuple[str, str]]:
    """The top and each stage, as its heading and its keys. The comments right above a stage are in its heading."""
    tables, heading, start = [], "", 0
    for header in _HEADER.finditer(text):
        if _is_toml(body := text[start : header.start()]):  # otherwise the line is inside a long string
            lines, above = body.split("\n")[:-1], ""
            while lines and lines[-1].lstrip().startswith("#") and not re.search("\"\"\"|'''", lines[-1]):
                above = f"{lines.pop()}\n{above}"
            tables.append((heading, body.removesuffix(above)))
            heading, start = above + header[0], header.end()
    return [*tables, (heading, text[start:])]


def edited_text(text: str, old: Programme, new: Programme) -> str:
    """A stage's comments move with it, and go when it does."""
    (_, top), *tables = _tables_of(text if text.endswith("\n") else text + "\n")
    header = re.search(r"(?m)^[ \t]*(\[\[.*?\]\])", tables[0][0]) if tables else None
    earlier = old.stages if len(tables) == len(old.stages) else ()
    sources = origins([stage.given() for stage in earlier], [stage.given() for stage in new.stages])
    parts = [_edited_table(top, old.shared, new.shared, is_top=True)]
    for stage, source in zip(new.stages, sources, strict=True):
        if source is None:
            parts.append(_fresh_stage(stage, header[1] if header else "[[stage]]"))
        else:
            parts.append(tables[source][0] + _edited_table(tables[source][1], earlier[source], stage))
    if sources == list(range(len(old.stages))):
        return "".join(parts)
    return "\n".join(part.rstrip("\n") + "\n" for part in parts)

"""Changes to the text of a config or a script, which leave the rest of it as it was."""

import io
import json
import re
from collections.abc import MutableMapping
from difflib import SequenceMatcher
from typing import Any

from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.reading import OptionSource

_SHELL_WORD = r"""(?:"[^"\n]*"|'[^'\n]*'|\$\(\([^\n]*?\)\)|\$\([^()\n]*\)|[^\s"'\\();&|])+"""


def _set_in(document: MutableMapping[str, Any], changes: Settings) -> None:
    """None removes an option. A name's dots stand for nesting, unless the file has it with its dots."""
    for name, value in changes.items():
        *parents, leaf = [name] if name in document else name.split(".")
        table = document
        for parent in parents:
            if not isinstance(table.get(parent), MutableMapping):
                if value is None:
                    break
                table[parent] = {}
            table = table[parent]
        else:
            if value is None:
                table.pop(leaf, None)
            else:
                table[leaf] = value


def _with_own_spelling(text: str, before: str, after: str) -> str:
    """A round trip respells some lines, such as `True`. Those that were not edited are taken from the original."""
    own, old, new = ([*each.splitlines()] for each in (text, before, after))
    spelt = dict(enumerate(old))
    for _, start, end, own_start, own_end in SequenceMatcher(None, old, own, autojunk=False).get_opcodes():
        if end - start == own_end - own_start:
            spelt |= zip(range(start, end), own[own_start:own_end], strict=True)
    lines = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        lines += [spelt[at] for at in range(start, end)] if kind == "equal" else new[new_start:new_end]
    return "\n".join(lines) + "\n"


def edited_yaml(text: str, changes: Settings) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.util import load_yaml_guess_indent

    yaml = YAML()
    yaml.preserve_quotes, yaml.allow_duplicate_keys, yaml.width = True, True, 10**6
    yaml.explicit_start = text.lstrip().startswith("---")
    document, indent, offset = load_yaml_guess_indent(text, yaml=yaml)
    nested = re.search(r"(?m)^\S.*:[ \t]*\n( +)[^-#\s]", text)
    yaml.indent(
        mapping=len(nested[1]) if nested else 2, sequence=max(indent or 2, (offset or 0) + 2), offset=offset or 0
    )

    def dumped() -> str:
        yaml.dump(document, stream := io.StringIO())
        return stream.getvalue()

    before = dumped()
    # The trainers read YAML 1.1, in which a bare `no` is false and 1e-05 is text.
    _set_in(document, {name: _for_yaml_1_1(value) for name, value in changes.items() if value is not None})
    _set_in(document, {name: None for name, value in changes.items() if value is None and "." in name})
    after = dumped()
    for name in (name for name, value in changes.items() if value is None):  # deleting it would take the comments below
        after = re.sub(rf"(?m)^{re.escape(name)}[ \t]*:.*\n(?:(?:[ \t]+[^#\s]|- ).*\n)*", "", after)
    return _with_own_spelling(text, before, after)


def _for_yaml_1_1(value: object) -> object:
    import yaml
    from ruamel.yaml import YAML

    keeping = YAML()
    keeping.preserve_quotes = True
    return keeping.load(yaml.safe_dump([value]))[0] if isinstance(value, float) or value in ("no", "off") else value


def edited_json(text: str, changes: Settings) -> str:
    _set_in(document := json.loads(text), changes)
    indent = re.search(r"\n([ \t]+)", text)
    return json.dumps(document, indent=indent[1] if indent else None, ensure_ascii=False) + "\n"


def edited_toml(text: str, changes: Settings) -> str:
    import tomlkit

    _set_in(document := tomlkit.parse(text), changes)
    return tomlkit.dumps(document)


def _occurrence(text: str, source: OptionSource, name: str) -> re.Match[str] | None:
    """Of an option and its value, if it is given in just one place."""
    spelt = "[-_]".join(map(re.escape, source.written.get(name, name).split("_")))
    values = rf"(?:[= ]+(?![-#$]\S*@|[-#]){_SHELL_WORD}(?: +(?![-#$<>0-9]){_SHELL_WORD})*)?"
    pattern = rf"\+{{0,2}}{spelt}={_SHELL_WORD}" if source.syntax == "overrides" else rf"--{spelt}(?![\w-]){values}"
    found = re.finditer(rf"(?<![\w.-]){pattern}", text)
    live = [each for each in found if "#" not in text[text.rfind("\n", 0, each.start()) + 1 : each.start()]]
    return live[0] if len(live) == 1 else None


def edited_script(text: str, source: OptionSource, changes: Settings) -> str:
    """A new option goes before one that is there, so that it lands in the same command, array or string."""
    for name, value in changes.items():
        is_removed = value is None or (value is False and source.syntax == "hyphens")
        words = "" if is_removed else source.line(name, value)
        if found := _occurrence(text, source, name):
            words = words and found[0][: len(found[0]) - len(found[0].lstrip("+"))] + words
            text = text[: found.start()] + (words or "\0") + text[found.end() :]
            text = re.sub(r"(?m)^[ \t]*\0[ \t]*\\\n|\0 ?", "", text)
        elif words and name not in source.settings:
            anchors = (_occurrence(text, source, other) for other in source.settings if other not in changes)
            if anchor := next(filter(None, anchors), None):
                line = text[text.rfind("\n", 0, anchor.start()) + 1 :].partition("\n")[0]
                indent = line[: len(line) - len(line.lstrip())]
                ending = " \\" * line.endswith("\\")
                between = f"{ending}\n{indent}" if line.lstrip().startswith(anchor[0]) and ending else " "
                text = text[: anchor.start()] + words + between + text[anchor.start() :]
    return text

import re
from functools import reduce
from pathlib import Path

import yaml

from llmplan.catalogs.trainers.files import read_config


def imported(name, text):
    """Written in the test's own folder."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return read_config(path)


def assert_reads(config, **expected):
    """None is for a key that must be left unset."""
    given = config.scenario.given()
    wrong = {key: given.get(key) for key, value in expected.items() if given.get(key) != value}
    assert not wrong, wrong


def applied_as_told(text, lines):
    """A YAML config after the edits that a plan lists. None if some line is not an edit of this file."""
    config = yaml.safe_load(text)
    for line in lines:
        if not (edit := re.fullmatch(r"(set|remove) `([\w.]+)(?:: (.*))?`", line)):
            return None
        *parents, name = edit[2].split(".")
        table = reduce(lambda outer, parent: outer.setdefault(parent, {}), parents, config)
        if edit[1] == "set":
            table[name] = yaml.safe_load(edit[3])
        else:
            table.pop(name)
    return yaml.safe_dump(config)

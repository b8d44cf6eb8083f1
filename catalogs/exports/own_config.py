"""`export config`: the user's own file with the what-if applied, as a copy or a diff."""

import json
from difflib import unified_diff
from pathlib import Path

from llmplan.catalogs.text import is_notebook
from llmplan.catalogs.trainers.files import read_texts
from llmplan.catalogs.trainers.own_config import edited_files, without_secrets
from llmplan.catalogs.trainers.reading import Imported
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.what_if import changes
from llmplan.catalogs.trainers.writing import Export
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.planning import Plan


def _cells(notebook: str) -> list[str]:
    return ["".join(cell.get("source", ())) for cell in json.loads(notebook)["cells"]]


def _diff(name: str, before: str, after: str) -> str:
    if is_notebook(Path(name)):
        pairs = enumerate(zip(_cells(before), _cells(after), strict=True), 1)
        return "".join(_diff(f"{name}, cell {number}", old, new) for number, (old, new) in pairs)
    old, new = ([f"{line}\n" for line in text.splitlines()] for text in (before, after))
    return "".join(unified_diff(old, new, name, name))


def export_own_config(imported: Imported | None, planned: Plan, *, as_diff: bool = False) -> Export:
    """The copy is read again, and whatever it still lacks is said."""
    if imported is None:
        raise InputError("export config takes a trainer's config or script. For a scenario, name a trainer: export trl")
    job, own_name = planned.job, imported.path.name
    texts = edited_files(imported, job, planned.predicted())
    changed = {name: pair for name, pair in texts.items() if pair[0] != pair[1]}
    kept = texts if as_diff else {own_name: texts[own_name]}
    again = read_texts({name: after for name, (_, after) in kept.items()}, imported.path.parent, job.catalog)
    notes = [f"Still to do: {line}." for line in changes(again, planned)]
    shown = {name: [without_secrets(text, name) for text in pair] for name, pair in kept.items()}
    if not changed and not notes:
        notes.append(f"{own_name} already says all of this plan.")
    if as_diff:
        return Export("".join(_diff(name, *pair) for name, pair in shown.items()), f"{own_name}.diff", tuple(notes))
    if shown[own_name][1] != texts[own_name][1]:
        notes.append(f"Tokens and passwords are left out: put them back where it says {FILL_IN}.")
    if others := changed.keys() - {own_name}:
        notes.append(f"--diff shows the changes to {fmt.listed(sorted(others), 'and')} too.")
    return Export(shown[own_name][1], f"{imported.path.stem}-planned{imported.path.suffix}", tuple(notes))

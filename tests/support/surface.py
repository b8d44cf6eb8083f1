"""What a program written against llmplan can see: flags, JSON keys, names and choices."""

import argparse
import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from llmplan.catalogs import load_catalog
from llmplan.engine.inputs.keys import KEYS, Keys
from llmplan.tui.cli.arguments import APP, COMMANDS, fill
from llmplan.tui.main import main


def flags(name):
    parser = argparse.ArgumentParser()
    fill(parser, COMMANDS[name] if name else APP)
    return sorted(parser._option_string_actions)


def _paths(value, prefix=""):
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in {prefix + key, *_paths(item, f"{prefix}{key}.")}}
    if isinstance(value, list):
        return {path for item in value for path in _paths(item, prefix)}
    return set()


def json_keys(command):
    with redirect_stdout(text := StringIO()), redirect_stderr(StringIO()):
        main([*command.split(), "--json"])
    return sorted(_paths([json.loads(line) for line in text.getvalue().splitlines()]))


def choices():
    return {name: list(key.kind.choices) for name, key in KEYS.items() if key.kind.choices}


def defaults():
    return {name: field.default for name, field in Keys.model_fields.items()}


def names(entries):
    """Each name that means one entry, with that entry's id."""
    meanings = {}
    for entry in entries.values():
        for name in (entry.id, entry.name, *entry.aliases):
            meanings.setdefault(name, set()).add(entry.id)
    return {name: ids.pop() for name, ids in meanings.items() if len(ids) == 1}


def record(commands):
    """Everything above, to be kept as JSON when a release is made."""
    catalog = load_catalog([])
    shared = set(flags("")) - {"--json", "--csv", "--markdown"}
    return {
        "app_flags": sorted(shared),
        "commands": {
            name: {"takes_keys": shared <= set(flags(name)), "flags": sorted(set(flags(name)) - shared)}
            for name in COMMANDS
        },
        "json": {command: json_keys(command) for command in commands},
        "choices": choices(),
        "defaults": defaults(),
        "gpus": names(catalog.gpus),
        "models": names(catalog.models),
    }

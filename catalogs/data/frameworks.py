"""The frameworks, from each trainer's traits.toml.

A row gives a framework as it is when left alone; engine/frameworks.py explains the traits, and gives their defaults.
[name.before.YEAR] holds what differed in earlier releases. The years at which kernels arrived have no source.
[name.shardings.LIBRARY] holds what differs when the key `sharding` names it.
`based_on` takes another row's traits, and its measured runs.
"""

import tomllib
from typing import Any

from llmplan.catalogs.folders import part_of, trainers_files
from llmplan.engine.frameworks import Change, Framework
from llmplan.engine.jobs.limits import Limits

_IN_EVERY_FRAMEWORK = {"2024": {"kernels": {"attention": "flash1"}}}  # before that year
_OF_OWN_SCRIPT = Limits("A script")


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(value.items())
    return tuple(value) if isinstance(value, list) else value


def _changes(subjects: dict[str, Any]) -> tuple[Change, ...]:
    return tuple(
        (subject, trait, _frozen(value)) for subject, traits in subjects.items() for trait, value in traits.items()
    )


def _framework(name: str, rows: dict[str, Any]) -> Framework:
    row = dict(rows[name])
    base = _framework(row["based_on"], rows) if "based_on" in row else Framework(name)
    years = [*_IN_EVERY_FRAMEWORK.items(), *row.pop("before", {}).items()]
    earlier = [*base.earlier, *((int(year), _changes(subjects)) for year, subjects in years)]
    earlier.sort(key=lambda pair: -pair[0])
    if "shardings" in row:
        row["shardings"] = {library: _changes(subjects) for library, subjects in row["shardings"].items()}
    subjects = {key: row.pop(key) for key in list(row) if hasattr(getattr(base, key), "_fields")}
    own: dict[str, Any] = {"default_for": (), "suggested_for": ()} | {key: _frozen(value) for key, value in row.items()}
    return base.changed(_changes(subjects))._replace(name=name, earlier=tuple(earlier), **own)


def builtin_frameworks() -> dict[str, Framework]:
    rows: dict[str, Any] = {}
    for path in trainers_files("traits.toml"):
        rows |= tomllib.loads(path.read_text("utf-8"))
    return {name: _framework(name, rows) for name in rows}


def limits_of(framework: Framework) -> Limits:
    limits: Limits = part_of(framework.launcher, "limits", "LIMITS") if framework.launcher else _OF_OWN_SCRIPT
    return limits

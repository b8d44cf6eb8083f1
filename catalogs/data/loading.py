"""The built-in catalog, with the site's and the user's files laid over it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from llmplan.catalogs.data.builtin import builtin_catalog, model_entry
from llmplan.catalogs.text import decode, naming_file, parse_toml, read_bytes, without_format
from llmplan.engine.errors import InputError, did_you_mean, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.facts.hardware import Gpu
from llmplan.engine.facts.models import as_models
from llmplan.engine.facts.site import Site
from llmplan.engine.inputs.entries import validated
from llmplan.engine.inputs.names import folded, key_name
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.shape import Model

SITE_FOLDER = Path("/etc/llmplan")
_SUFFIXES = (".toml", ".csv")  # a CSV holds measured runs
_SECTIONS = ("gpus", "models", "site", "gres", "partitions", "defaults")
# The names that a scenario uses for the same things.
_SYNONYMS = {
    "usd_per_gpu_hour": "usd_per_hour",
    "purchase_usd_per_gpu": "purchase_usd",
    "tflops": "rule_tflops",
}
_SCALED_RATES = ("tf32_tflops", "fp8_tflops", "fp4_tflops")
_FOLLOWS_FROM = {
    "usd_per_hour": ("price_seller", "price_date"),
    "memory_gb": ("memory_gib_visible",),
    "rule_tflops": ("bf16_tflops", "fp16_tflops", "matmul_tflops"),
    "name": ("short_name",),
}

Table = dict[str, Any]


def _table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise InputError(f"should be a table, written [{where}]", where)
    return value


def _fields(value: object, where: str) -> Table:
    table = _table(value, where)
    fields = {_SYNONYMS.get(key_name(key), key_name(key)): item for key, item in table.items()}
    if len(fields) < len(table):
        raise InputError("a key is given twice", where)
    for key, item in fields.items():
        if isinstance(item, dict) and key not in ("blocks", "towers", "settings"):
            raise InputError(f'a name with a dot needs quotes, as in [models."llama-3.1-8b"]; see {quoted(key)}', where)
    return fields


def _existing(name: str, entries: Iterable[Gpu | Model]) -> str:
    """The id that `name` changes, or `name` itself if it is a new entry."""
    entries = list(entries)
    matches = [entry.id for entry in entries if folded(entry.id) == folded(name)]
    matches = matches or [entry.id for entry in entries if folded(name) in map(folded, entry.aliases)]
    return matches[0] if len(matches) == 1 else name


def _still_true(inherited: Table, name: str, fields: Table) -> Table:
    """What a GPU inherits, less the figures that follow from one that `fields` changes."""
    if inherited and "rule_tflops" in fields:  # its other tensor rates move with it
        changed = validated(Gpu, inherited | {"name": name, "rule_tflops": fields["rule_tflops"]}, f"gpus.{name}")
        ratio = changed.rule_tflops / inherited["rule_tflops"]
        inherited = inherited | {key: inherited[key] * ratio for key in _SCALED_RATES if inherited[key]}
    stale = {key for cause, keys in _FOLLOWS_FROM.items() if cause in fields for key in keys}
    return {key: value for key, value in inherited.items() if key not in stale}


def _with_gpu(catalog: Catalog, name: str, fields: Table) -> Catalog:
    name = _existing(name, catalog.gpus.values())
    if "base" in fields:
        own = {"name", "short_name", "aliases", "usd_per_hour", "price_seller", "price_date", "sources"}
        inherited = catalog.gpu(str(fields.pop("base"))).model_dump(exclude=own)
    elif name in catalog.gpus:
        inherited = catalog.gpus[name].model_dump()
    elif "rule_tflops" in fields or "memory_gb" in fields:
        inherited = {}
    else:
        hint = did_you_mean(name, catalog.gpus, "a new GPU needs rule_tflops, memory_gb and memory_bandwidth_gb_s")
        raise InputError(f"unknown GPU; {hint}", f"gpus.{name}")
    inherited = _still_true(inherited, name, fields)
    priced = {"price_seller": "your catalog"} if "usd_per_hour" in fields else {}
    gpu = validated(Gpu, {"name": name} | inherited | priced | fields | {"id": name}, f"gpus.{name}")
    site_priced = catalog.site_priced | ({name} if priced else set())
    return replace(catalog, gpus={**catalog.gpus, name: gpu}, site_priced=site_priced)


def _with_document(catalog: Catalog, document: Table) -> Catalog:
    sections: dict[str, Table] = {name: {} for name in _SECTIONS}
    for section, value in without_format(document).items():
        if key_name(section) not in sections:
            hint = did_you_mean(section, _SECTIONS, f"a catalog has {', '.join(_SECTIONS)}")
            raise InputError(f"unknown section {quoted(section)}; {hint}")
        sections[key_name(section)] |= _table(value, section)
    for name, value in sections["gpus"].items():
        catalog = _with_gpu(catalog, name, _fields(value, f"gpus.{name}"))
    for name, value in sections["models"].items():
        fields = _fields(value, f"models.{name}")
        name = _existing(name, (catalog.models[key] for key in catalog.models_named(name)))
        base = catalog.model(str(fields.pop("base"))) if "base" in fields else catalog.models.get(name)
        catalog = replace(catalog, models=as_models(catalog.models).with_model(model_entry(name, fields, base)))
    gres = {name.lower(): catalog.gpu(str(gpu)).id for name, gpu in sections["gres"].items()}
    catalog = replace(
        catalog,
        site=validated(Site, catalog.site.model_dump() | _fields(sections["site"], "site"), "site"),
        gpu_of_gres={**catalog.gpu_of_gres, **gres},
        defaults=catalog.defaults.overridden_by(_scenario(sections["defaults"], "defaults", catalog)),
    )
    for name, value in sections["partitions"].items():
        catalog = _with_partition(catalog, name, value)
    return catalog


def _scenario(table: Table, where: str, catalog: Catalog) -> Scenario:
    try:
        scenario = Scenario(**table)
        if scenario.gpu:
            catalog.gpu(scenario.gpu)
    except InputError as error:
        raise InputError(error.reason, ".".join(filter(None, (where, error.key)))) from None
    return scenario


def _with_partition(catalog: Catalog, name: str, value: object) -> Catalog:
    """A bare name only says which GPU an untyped one is."""
    key, gpu = name.lower(), str(value)
    if isinstance(value, dict):
        own = _scenario(value | {"partition": name}, f"partitions.{name}", catalog)
        own = catalog.partition_defaults.get(key, own).overridden_by(own)
        catalog, gpu = replace(catalog, partition_defaults={**catalog.partition_defaults, key: own}), own.gpu or ""
    return replace(catalog, gpu_of_partition={**catalog.gpu_of_partition, key: catalog.gpu(gpu).id}) if gpu else catalog


def _catalogs_in(folder: Path) -> list[Path]:
    try:
        found = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        # An unreadable catalog could hide a price, but a home that can't be entered holds none.
        if os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises here)
            raise InputError(f"{folder}: {error.strerror}") from None
        return []
    return [path for path in found if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")]


def xdg_folder(variable: str, fallback: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(fallback)) / "llmplan"  # noqa: PTH111 (never raises)


def user_folder() -> Path:
    return xdg_folder("XDG_CONFIG_HOME", "~/.config")


def catalog_files() -> Iterator[Path]:
    """Later files win: the site's, then the user's, then those that $LLMPLAN_CATALOG names."""
    yield from _catalogs_in(SITE_FOLDER)
    yield from _catalogs_in(user_folder())
    for name in filter(None, os.environ.get("LLMPLAN_CATALOG", "").split(os.pathsep)):
        yield from _catalogs_in(Path(name)) if os.path.isdir(name) else [Path(name)]  # noqa: PTH112


def with_runs_read(catalog: Catalog, paths: Iterable[Path] | None = None) -> Catalog:
    """With the measured runs that are now among these files; by default, among the site's and the user's."""
    tables = [path for path in (catalog_files() if paths is None else paths) if _holds_runs(path)]
    if not tables:
        return catalog
    from llmplan.catalogs.data.site_runs import with_site_runs  # only those who have runs pay for the import

    return with_site_runs(catalog, tables)


def _holds_runs(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def load_catalog(paths: Iterable[Path] | None = None) -> Catalog:
    """The built-in catalog changed by these files; by default, by the site's and the user's."""
    catalog = replace(builtin_catalog(), today=date.today())
    files = [Path(path) for path in (catalog_files() if paths is None else paths)]
    for path in files:
        if not _holds_runs(path):
            with naming_file(path):
                catalog = _with_document(catalog, parse_toml(decode(read_bytes(path))))
    return with_runs_read(catalog, files)

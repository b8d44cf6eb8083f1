"""torchtitan: its TOML and flags, and 0.4's recipes."""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import islice
from typing import Any

from llmplan.catalogs.readers.settings import MAX_SETTINGS, from_flags, from_toml
from llmplan.catalogs.text import TOO_DEEP, naming_file
from llmplan.catalogs.trainers.models import built_model, known_model
from llmplan.catalogs.trainers.options import Pattern, Settings, matches, whole
from llmplan.catalogs.trainers.readers import PATH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import USUAL_GPUS, ConfigReading, OptionSource
from llmplan.catalogs.trainers.torchtitan import options
from llmplan.catalogs.trainers.torchtitan.flavors import EARLIER_FLAVORS, FLAVORS, OWN_FAMILY
from llmplan.engine.errors import InputError

_DEGREES = (options.REPLICATE, options.SHARD, options.TENSOR, options.PIPELINE, options.CONTEXT)


def _read_model(reading: ConfigReading, family: str, flavor: object, folder: object) -> None:
    size = str(flavor).lower().partition("_")[0]  # what follows chooses the attention
    found = (
        model
        for model, each in (FLAVORS | EARLIER_FLAVORS).items()
        if each.family == family and each.flavor.lower().partition("_")[0] == size
    )
    name = next(found, str(flavor) if family == OWN_FAMILY else f"{family}-{size}")
    reading.values["model"] = built_model(reading, name, folder if known_model(reading.catalog, name) else None)


def _read_interleaving(reading: ConfigReading, settings: Settings) -> None:
    """A schedule with several stages on a rank has two, unless their size is given."""
    values, pp = reading.values, reading.values.get("pp", 1)
    model = known_model(reading.catalog, values.get("model"))
    if pp == 1 or not matches(settings.get(options.SCHEDULE), Pattern("interleaved|looped|zbv|dualpipe")):
        values["vpp"] = 1
    elif model and (stage_layers := whole(settings, options.STAGE_LAYERS)):
        ends = sum(int(str(settings.get(name, 1)) != "0") for name in (options.FIRST_LESS, options.LAST_LESS))
        values["vpp"] = max(1, math.ceil((model.shape.layers + ends) / stage_layers) // pp)
    else:
        values["vpp"] = 2


def _read_gpus(reading: ConfigReading, settings: Settings) -> None:
    product = math.prod(whole(settings, name, 1) for name in _DEGREES)
    least = max(product, whole(settings, options.EXPERT, 1) * whole(settings, options.PIPELINE, 1))
    if whole(settings, options.SHARD):
        reading.default("gpus", product, "the product of the degrees")
    elif least > USUAL_GPUS:
        reading.default("gpus", least, "the fewest that the degrees allow")
    replicas, gpus = whole(settings, options.REPLICATE, 1), reading.values.get("gpus", USUAL_GPUS)
    if replicas > 1 and not whole(settings, options.SHARD):
        reading.values["shard_size"] = max(1, gpus // product) * whole(settings, options.CONTEXT, 1)


def _finish(reading: ConfigReading, source: OptionSource) -> None:
    reading.tool = reading.values["framework"] = "torchtitan"
    reading.may_pretrain = True
    reading.fill_defaults("torchtitan", source.table.defaults)
    _read_interleaving(reading, source.settings)
    _read_gpus(reading, source.settings)


def _read(reading: ConfigReading, config: ConfigFile) -> None:
    settings = config.settings
    source = reading.take(options.TORCHTITAN, settings, config.syntax)
    if "model.flavor" in settings:
        family = str(settings.get("model.name", "llama3"))
        _read_model(reading, family, settings["model.flavor"], settings.get("model.hf_assets_path"))
    _finish(reading, source)
    values = reading.values
    if values["compiled"] and not matches(settings.get("compile.components", "model"), Pattern("model")):
        reading.assume("compiled", False, "`compile.components` leaves the model out")
    if values["recompute"] == "selective" and settings.get("activation_checkpoint.selective_ac_option") != "op":
        reading.ignored.append('Recomputing every second layer or so is planned as `selective_ac_option = "op"`.')


def _recipe_entries(node: ast.expr, name: str, names: Mapping[str, ast.expr]) -> Iterator[tuple[str, Any]]:
    """A call is the name of what it makes, and its arguments are nested in it."""
    if (
        isinstance(node, ast.Name)
        and node.id in names
        and ("." not in name or isinstance(names[node.id], ast.Constant))
    ):
        yield from _recipe_entries(names[node.id], name, {key: names[key] for key in names if key != node.id})
    elif isinstance(node, ast.Call):
        yield name, ast.unparse(node.func)
        for key, inner in [*enumerate(node.args), *((keyword.arg, keyword.value) for keyword in node.keywords)]:
            yield from _recipe_entries(inner, f"{name}.{key}".lstrip("."), names)
    elif isinstance(node, ast.Constant):
        yield name, "None" if node.value is None else node.value
    else:
        yield name, ast.unparse(node) if isinstance(node, ast.List) else f"$({ast.unparse(node)[:40]})"


def _recipe_settings(text: str) -> dict[str, Any]:
    """The first Trainer.Config(…) in a torchtitan recipe. Only literal values are known."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError as error:
        raise InputError(f"line {error.lineno} is not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(TOO_DEEP) from None
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        assignments = (node for node in function.body if isinstance(node, ast.Assign))
        names = {ast.unparse(node.targets[0]): node.value for node in reversed(list(assignments))}
        for node in ast.walk(function):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Trainer.Config":
                return dict(islice(_recipe_entries(node, "", names), MAX_SETTINGS))
    raise InputError("the only Python that llmplan reads is a torchtitan recipe, and this makes no Trainer.Config")


def _read_recipe(reading: ConfigReading, text: str, file: str = "") -> None:
    with naming_file(file) if file else nullcontext():
        settings = _recipe_settings(text)
    source = reading.take(options.TORCHTITAN_RECIPE, settings, "python", file)
    reading.understood.add("model.parallelism")
    family = re.search(r"(?m)^from torchtitan\.models\.(\w+) import .*build_model_config", text)
    if family and "model.0" in settings:
        _read_model(reading, family[1], settings["model.0"], settings.get("hf_assets_path"))
    if "DeepEPTokenDispatcher" in text:
        reading.values["expert_dispatch"] = "deepep"
    reading.values["compiled"] = "local_compile_regions = []" not in text
    _finish(reading, source)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    flags = from_flags(words)[0]
    if "module" in flags:
        file = str(flags["module"]).replace(".", "/") + ".py"
        written = (text for name, text in reading.written_files.items() if name.rpartition("/")[2] == file)
        if (text := next(written, None) or reading.text_at(file)) is None:
            raise InputError(f"it names the recipe {file}, which can't be opened from here")
        _read_recipe(reading, text, file)
        return
    settings = {}
    if named := flags.get("job.config_file") or reading.environment.get("CONFIG_FILE"):
        text = reading.needed_text_at(named)
        with naming_file(named):
            settings = from_toml(text)
    _read(reading, ConfigFile(settings | flags, "flags"))


READERS = (
    ConfigReader(
        "torchtitan", lambda config: config.syntax == "toml" and config.has("training", "model.flavor"), _read
    ),
    ConfigReader(
        "torchtitan",
        lambda config: config.syntax == "python",
        lambda reading, config: _read_recipe(reading, config.text),
    ),
    CommandReader(
        "torchtitan",
        rf"{PATH}(torchtitan[./]train|run_train\.sh)\b|--(job|training|model)\.\w",
        _read_command,
        rank=1,
        own_words=r"^torchtitan\.",
    ),
)

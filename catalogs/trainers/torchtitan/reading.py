"""torchtitan: its TOML and flags, and 0.4's recipes."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice
from typing import Any, cast

from llmplan.catalogs.readers.python.builtins import BUILTINS
from llmplan.catalogs.readers.python.calls import Calls
from llmplan.catalogs.readers.python.inputs import INPUTS, give_inputs
from llmplan.catalogs.readers.python.paths import ScriptJumpError
from llmplan.catalogs.readers.python.statements import PythonScript, parsed
from llmplan.catalogs.readers.python.values import ITEMS, OTHERS, Cell, CodePlace, Function
from llmplan.catalogs.readers.settings import MAX_SETTINGS, from_flags, from_toml, without_secrets
from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.harmless import is_harmless
from llmplan.catalogs.trainers.models import built_model, known_model
from llmplan.catalogs.trainers.options import Pattern, Settings, matches, whole
from llmplan.catalogs.trainers.python.options import as_setting
from llmplan.catalogs.trainers.readers import PATH, CommandReader, ConfigFile, ConfigReader
from llmplan.catalogs.trainers.reading import USUAL_GPUS, ConfigReading, OptionSource
from llmplan.catalogs.trainers.torchtitan import options
from llmplan.catalogs.trainers.torchtitan.flavors import EARLIER_FLAVORS, FLAVORS, LONGEST_SEQ_LEN, OWN_FAMILY
from llmplan.engine.errors import InputError, quoted

_MOST_DEPTH = 6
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


def _recipe_entries(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A call is the name of what it makes, and its arguments are nested in it."""
    if isinstance(value, Cell) and value.kind == "object" and value.made_by and depth < _MOST_DEPTH:
        yield name, ".".join(word for word in value.made_by.split(".") if word[:1].isupper()) or value.name
        for key, inner in value.slots.items():
            if not isinstance(key, tuple):
                yield from _recipe_entries(inner, f"{name}.{key}".lstrip("."), depth + 1)
    elif isinstance(value, Cell) and value.kind == "list" and type(items := value.slots[ITEMS]) is tuple:
        yield name, [item.made_by if isinstance(item, Cell) else str(item) for item in items]
    else:
        yield name, "None" if value is None else as_setting(value, CodePlace(""))


def _build_model(script: Calls, call: Cell) -> Cell:
    family = call.made_by.split(".")[2]
    length = call.get("seq_len") or LONGEST_SEQ_LEN.get(family) or script.unknown()
    return Cell("object", call.place, call.slots | {"max_context_length": length}, made_by=call.made_by)


def _is_recipe(value: Any) -> bool:
    return isinstance(value, Cell) and value.made_by.endswith("Trainer.Config")


def _recipe(reading: ConfigReading, text: str, name: str | None) -> Cell:
    """What the function of this name gives, or else the first that gives a Trainer.Config."""
    handlers = BUILTINS | INPUTS | {"torchtitan.*.build_model_config": _build_model}
    handlers["torchtitan.*.transform_model_config_"] = lambda script, call: call.get(0)
    script = PythonScript(str(reading.path), partial(reading.text_at, by_name_too=False), handlers)
    give_inputs(script, [""], reading.environment)
    script.run(parsed(text))
    functions = {key: each for key, each in script.scope.slots.items() if isinstance(each, Function) and not each.file}
    if name and name not in functions:
        raise InputError(f"it has no function {quoted(name)}, which `--config` names")
    for key in [name] if name else [key for key in functions if key[0] != "_"]:
        with suppress(ScriptJumpError):
            if _is_recipe(recipe := script.call(functions[key], script.arguments())):
                if not name and len(functions) > 1:
                    reading.assumed.append(
                        f"The recipe is {key}, the first in the file; a script's `--config` chooses."
                    )
                return cast(Cell, recipe)
    raise InputError(f"found no Trainer.Config that {name or 'any function in it'} gives")


def _read_recipe(reading: ConfigReading, text: str, file: str = "", name: str | None = None) -> None:
    with naming_file(file) if file else nullcontext():
        recipe = _recipe(reading, text, name)
    settings = without_secrets(dict(islice(_recipe_entries(recipe, ""), 1, MAX_SETTINGS)))
    source = reading.take(options.TORCHTITAN_RECIPE, settings, "python", file)
    if OTHERS in recipe.slots or any(isinstance(each, Cell) and OTHERS in each.slots for each in recipe.slots.values()):
        reading.ignored.append("Code that could not be followed may set any of the recipe's other options.")
    if isinstance(model := recipe.get("model"), Cell) and model.name == "build_model_config" and "model.0" in settings:
        _read_model(reading, model.made_by.split(".")[2], settings["model.0"], settings.get("hf_assets_path"))
    if "DeepEPTokenDispatcher" in text:
        reading.values["expert_dispatch"] = "deepep"
    reading.values["compiled"] = "local_compile_regions = []" not in text
    _finish(reading, source)


def _read_command(reading: ConfigReading, words: list[str]) -> None:
    flags = from_flags(words)[0]
    flags |= {name.lower(): value for name, value in reading.environment.items() if name in ("MODULE", "CONFIG")}
    if "module" in flags:
        file = str(flags["module"]).replace(".", "/") + ".py"
        written = (text for name, text in reading.written_files.items() if name.rpartition("/")[2] == file)
        if (text := next(written, None) or reading.text_at(file)) is None:
            raise InputError(f"it names the recipe {file}, which can't be opened from here")
        _read_recipe(reading, text, file, str(flags["config"]) if "config" in flags else None)
        others = (name for name in flags if name not in ("module", "config") and not is_harmless(name, ("torchtitan",)))
        reading.ignored += [f"`--{name}` is not taken into account." for name in others]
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
        lambda config: config.syntax == "python" and "import" in config.text and "torchtitan." in config.text,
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

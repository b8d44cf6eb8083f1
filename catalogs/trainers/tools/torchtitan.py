"""torchtitan: its TOML and flags, and 0.4's recipes."""

import math
import re
from contextlib import nullcontext

from llmplan.catalogs.text import naming_file
from llmplan.catalogs.trainers.documents import from_flags, from_recipe, from_toml
from llmplan.catalogs.trainers.reading import USUAL_GPUS, Reading, Source, Syntax
from llmplan.catalogs.trainers.tools.models import built_model, known_model
from llmplan.engine.errors import InputError
from llmplan.engine.exports.options import torchtitan as options
from llmplan.engine.exports.options.table import Like, Settings, matches, whole
from llmplan.engine.facts.flavors import FLAVORS, OWN_FAMILY

_DEGREES = (options.REPLICATE, options.SHARD, options.TENSOR, options.PIPELINE, options.CONTEXT)


def _read_model(reading: Reading, family: str, flavor: object, folder: object) -> None:
    size = str(flavor).lower().partition("_")[0]  # what follows chooses the attention
    found = (
        model
        for model, each in FLAVORS.items()
        if each.family == family and each.flavor.lower().partition("_")[0] == size
    )
    name = next(found, str(flavor) if family == OWN_FAMILY else f"{family}-{size}")
    reading.values["model"] = built_model(reading, name, folder if known_model(reading.catalog, name) else None)


def _read_interleaving(reading: Reading, settings: Settings) -> None:
    """A schedule with several stages on a rank has two, unless their size is given."""
    values, pp = reading.values, reading.values.get("pp", 1)
    model = known_model(reading.catalog, values.get("model"))
    if pp == 1 or not matches(settings.get(options.SCHEDULE), Like("interleaved|looped|zbv|dualpipe")):
        values["vpp"] = 1
    elif model and (stage_layers := whole(settings, options.STAGE_LAYERS)):
        ends = sum(int(str(settings.get(name, 1)) != "0") for name in (options.FIRST_LESS, options.LAST_LESS))
        values["vpp"] = max(1, math.ceil((model.shape.layers + ends) / stage_layers) // pp)
    else:
        values["vpp"] = 2


def _read_gpus(reading: Reading, settings: Settings) -> None:
    product = math.prod(whole(settings, name, 1) for name in _DEGREES)
    least = max(product, whole(settings, options.EXPERT, 1) * whole(settings, options.PIPELINE, 1))
    if whole(settings, options.SHARD):
        reading.default("gpus", product, "the product of the degrees")
    elif least > USUAL_GPUS:
        reading.default("gpus", least, "the fewest that the degrees allow")
    replicas, gpus = whole(settings, options.REPLICATE, 1), reading.values.get("gpus", USUAL_GPUS)
    if replicas > 1 and not whole(settings, options.SHARD):
        reading.values["shard_size"] = max(1, gpus // product) * whole(settings, options.CONTEXT, 1)


def _finish(reading: Reading, source: Source) -> None:
    reading.tool = reading.values["framework"] = "torchtitan"
    reading.fill_defaults("torchtitan", source.table.defaults)
    _read_interleaving(reading, source.settings)
    _read_gpus(reading, source.settings)


def read(reading: Reading, settings: Settings, syntax: Syntax, file: str = "") -> None:
    source = reading.take(options.TORCHTITAN, settings, syntax, file)
    if "model.flavor" in settings:
        family = str(settings.get("model.name", "llama3"))
        _read_model(reading, family, settings["model.flavor"], settings.get("model.hf_assets_path"))
    _finish(reading, source)
    values = reading.values
    if values["compiled"] and not matches(settings.get("compile.components", "model"), Like("model")):
        reading.assume("compiled", False, "`compile.components` leaves the model out")
    if values["recompute"] == "selective" and settings.get("activation_checkpoint.selective_ac_option") != "op":
        reading.ignored.append('Recomputing every second layer or so is planned as `selective_ac_option = "op"`.')


def read_recipe(reading: Reading, text: str, file: str = "") -> None:
    with naming_file(file) if file else nullcontext():
        settings = from_recipe(text)
    source = reading.take(options.TORCHTITAN_RECIPE, settings, "python", file)
    reading.understood.add("model.parallelism")
    family = re.search(r"(?m)^from torchtitan\.models\.(\w+) import .*build_model_config", text)
    if family and "model.0" in settings:
        _read_model(reading, family[1], settings["model.0"], settings.get("hf_assets_path"))
    if "DeepEPTokenDispatcher" in text:
        reading.values["expert_dispatch"] = "deepep"
    reading.values["compiled"] = "local_compile_regions = []" not in text
    _finish(reading, source)


def read_command(reading: Reading, words: list[str]) -> None:
    flags = from_flags(words)[0]
    if "module" in flags:
        file = str(flags["module"]).replace(".", "/") + ".py"
        written = (text for name, text in reading.written_files.items() if name.rpartition("/")[2] == file)
        if (text := next(written, None) or reading.text_at(file)) is None:
            raise InputError(f"it names the recipe {file}, which can't be opened from here")
        read_recipe(reading, text, file)
        return
    settings = {}
    if named := flags.get("job.config_file") or reading.environment.get("CONFIG_FILE"):
        text = reading.needed_text_at(named)
        with naming_file(named):
            settings = from_toml(text)
    read(reading, settings | flags, "flags")

"""Every option of each trainer's current release is read, known to be harmless, or listed when it is set."""

import json
import re
from importlib import import_module
from pathlib import Path

import pytest

from llmplan.catalogs.trainers.harmless import is_harmless, is_read_by_code, known_options
from llmplan.catalogs.trainers.options import OptionTable

RELEASES = Path(__file__).parents[2] / ".venv-launchers" / "releases"
# The environment that has it, and the modules that hold its tables.
TRAINERS = {
    "trl": ("trl", "trl.options"),
    "trainer": ("trl", "transformers.options trl.options"),
    "accelerate": ("trl", "transformers.sharding_options"),
    "deepspeed": ("launchers", "transformers.sharding_options"),
    "llamafactory": ("llamafactory", "llamafactory.reading"),
    "swift": ("ms-swift", "swift.reading"),
    "swift_megatron": ("ms-swift", "swift.reading"),
    "axolotl": ("axolotl", "axolotl.reading"),
    "verl": ("verl", "verl.options"),
    "megatron": ("launchers", "megatron.options"),
    "torchtitan": ("launchers", "torchtitan.options"),
}


def is_accounted_for(name, table):
    is_read = table.reads(table.spellings.get(name, name)) or is_read_by_code(name, table.folders)
    is_listed = any(name in known_options(folder).listed for folder in table.folders)
    return is_read or is_listed or is_harmless(name, table.folders) or re.match(table.covered, name)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_no_option_is_dropped_in_silence(trainer, environments):
    environment, modules = TRAINERS[trainer]
    found = (vars(import_module(f"llmplan.catalogs.trainers.{name}")).values() for name in modules.split())
    tables = [each for values in found for each in values if isinstance(each, OptionTable)]
    releases = {"PYTHONPATH": f"{RELEASES}/megatron-core==0.21.0:{RELEASES}/torchtitan==0.4.0"}
    printed = environments.inside(
        environment, "options.py", trainer, env=releases if environment == "launchers" else {}
    )
    options = json.loads(printed.splitlines()[-1])

    def unaccounted(names):
        return [name for name in names if not any(is_accounted_for(name, table) for table in tables)]

    assert len(options) > 40
    assert unaccounted([*options, "next_years_option"]) == ["next_years_option"]

"""What a job script needs to start whichever torchtitan is installed: 0.2.2 with flags, or 0.4 with a recipe."""

from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.exports.common import Flag
from llmplan.engine.exports.torchtitan import torchtitan_flags, torchtitan_notes
from llmplan.engine.exports.torchtitan_recipe import FUNCTION, MODULE, recipe_notes, torchtitan_recipe
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_SAVING_FLAGS = '--checkpoint.enable --job.dump_folder "$CHECKPOINTS"'
_RECIPE_FLAGS = f'--module {MODULE} --config {FUNCTION} --output-dir "$CHECKPOINTS"'
_WRITE_RECIPE = f"""\
cat >"$CHECKPOINTS/{MODULE}.py" <<'RECIPE'
{{recipe}}RECIPE
export PYTHONPATH=$CHECKPOINTS${{{{PYTHONPATH:+:$PYTHONPATH}}}}
"""
_CHOOSE_RELEASE = """\
# The arguments above are for torchtitan 0.2.2. A later release takes this recipe in their place.
{write_recipe}has_recipes='import importlib.util as u, os, sys; sys.exit(not os.path.exists(
  u.find_spec("torchtitan").submodule_search_locations[0] + "/config/loader.py"))'
if {python} -c "$has_recipes"; then
  arguments=({recipe_flags} "$@")
fi
"""


class Start(NamedTuple):
    flags: list[Flag]
    extra_arguments: str
    set_up: str
    notes: tuple[str, ...]


def torchtitan_start(job: Job, prediction: Prediction) -> Start:
    """A plan that only one release can run is for that one."""
    try:
        write_recipe = _WRITE_RECIPE.format(recipe=torchtitan_recipe(job, prediction))
    except InputError as error:
        flags = torchtitan_flags(job, prediction)
        return Start(flags, _SAVING_FLAGS, "", (*torchtitan_notes(job), f"{str(error).partition(';')[0]}."))
    try:
        flags = torchtitan_flags(job, prediction)
    except InputError as error:
        return Start([], _RECIPE_FLAGS, write_recipe, (*recipe_notes(job), f"{str(error).partition(';')[0]}."))
    python = 'srun --nodes=1 --ntasks=1 "${container[@]}" python3' if job.catalog.site.container else "python3"
    set_up = _CHOOSE_RELEASE.format(write_recipe=write_recipe, python=python, recipe_flags=_RECIPE_FLAGS)
    return Start(flags, _SAVING_FLAGS, set_up, tuple(dict.fromkeys((*torchtitan_notes(job), *recipe_notes(job)))))

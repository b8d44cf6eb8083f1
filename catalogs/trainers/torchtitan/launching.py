"""How torchtitan is started, from a recipe that the job script writes."""

from llmplan.catalogs.trainers.launching import Launch
from llmplan.catalogs.trainers.torchtitan.writing import FUNCTION, MODULE, recipe_notes, torchtitan_recipe
from llmplan.catalogs.trainers.writing import torch_environment
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_CHECKPOINT = """\
  find "$CHECKPOINTS" -maxdepth 3 -path '*/step-*/.metadata' | sort -V | tail -n 1"""
_WRITE_RECIPE = f"""\
cat >"$CHECKPOINTS/{MODULE}.py" <<'RECIPE'
{{recipe}}RECIPE
export PYTHONPATH=$CHECKPOINTS${{{{PYTHONPATH:+:$PYTHONPATH}}}}
"""


def launch(job: Job, prediction: Prediction, is_chain: bool) -> Launch:
    notes = recipe_notes(job)
    if is_chain:
        notes += ("It can't save on a signal, so each job resumes from the last checkpoint.",)
    return Launch(
        "-m torchtitan.train",
        [],
        f'--module {MODULE} --config {FUNCTION} --output-dir "$CHECKPOINTS"',
        torch_environment(job),
        notes,
        _CHECKPOINT,
        _WRITE_RECIPE.format(recipe=torchtitan_recipe(job, prediction)),
        saves_on_signal=False,
    )

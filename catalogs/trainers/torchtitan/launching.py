"""How torchtitan is started, from a recipe that the job script writes."""

from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.torchtitan.writing import FUNCTION, MODULE, recipe_notes, torchtitan_recipe
from llmplan.catalogs.trainers.trial_files import ROWS, row_lengths
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.writing import torch_environment
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_CHECKPOINT = """\
  find "$CHECKPOINTS" -maxdepth 3 -path '*/step-*/.metadata' | sort -V | tail -n 1"""
_FIND_RECIPE = "export PYTHONPATH=$JOB${PYTHONPATH:+:$PYTHONPATH}\n"
_ASSETS = ("HF_ASSETS_PATH", FILL_IN, "a folder with your tokenizer, as scripts/download_hf_assets.py writes it")


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    notes, files = recipe_notes(job), {f"{MODULE}.py": torchtitan_recipe(job, prediction, setup)}
    if setup.trial_steps:
        notes, files[ROWS] = (), "".join(f'{{"tokens": {tokens}}}\n' for tokens in row_lengths(job))
    if setup.is_chain:
        notes += ("It can't save on a signal, so each job resumes from the last checkpoint.",)
    return Launch(
        "-m torchtitan.train",
        [],
        f'--module {MODULE} --config {FUNCTION} --output-dir "$CHECKPOINTS"',
        torch_environment(job),
        notes,
        _CHECKPOINT,
        files,
        ("torchtitan>=0.4,<0.5",),
        (_ASSETS,) if setup.is_in_folder else (),
        _FIND_RECIPE + "export HF_ASSETS_PATH\n" * setup.is_in_folder,
        saves_on_signal=False,
    )

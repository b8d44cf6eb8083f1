"""How a script of the user's that uses the Trainer is started, through accelerate."""

from llmplan.catalogs.trainers.launching import ACCELERATE_FILE, Launch, Setup
from llmplan.catalogs.trainers.transformers.accelerate import accelerate_yaml
from llmplan.catalogs.trainers.transformers.arguments import needed_packages, package_notes, script_notes, trainer_flags
from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.writing import allocator_environment, flags_if
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

LAST_CHECKPOINT = """\
  for folder in "$CHECKPOINTS"/checkpoint-*; do
    if is_whole "$folder"; then echo "$folder"; fi
  done | sort -V | tail -n 1"""
_RESUME = """\
is_whole() { [[ -s $1/trainer_state.json && ! -e $1/checkpoint-is-incomplete.txt ]]; }  # the state is written last
for folder in "$CHECKPOINTS"/checkpoint-*; do  # the Trainer would count a broken one among those that it keeps
  if [[ -d $folder ]] && ! is_whole "$folder"; then mv "$folder" "$(mktemp -d "$CHECKPOINTS/incomplete-XXXXXX")"; fi
done
latest=$(last_checkpoint)
if [[ -n $latest ]]; then arguments+=(OPTION"$latest"); fi
"""
_ABOUT_SCRIPT = "your own script, which reads transformers' TrainingArguments"


def resuming(option: str = "--resume_from_checkpoint ") -> str:
    return _RESUME.replace("OPTION", option)


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    layout = prediction.layout
    return Launch(
        '"${TRAIN_SCRIPT:-train.py}"',
        trainer_flags(job, prediction, "The Trainer") + flags_if(setup.is_chain, ("--enable_jit_checkpoint",)),
        '--output_dir "$CHECKPOINTS"',
        allocator_environment(job),
        (f"TRAIN_SCRIPT is {_ABOUT_SCRIPT}.", *script_notes(job), *package_notes(job, layout)),
        LAST_CHECKPOINT,
        {ACCELERATE_FILE: accelerate_yaml(job, prediction)},
        ("transformers", "accelerate", *needed_packages(job, layout)),
        (("TRAIN_SCRIPT", FILL_IN, _ABOUT_SCRIPT),) if setup.is_in_folder else (),
        resume=resuming(),
        starter="accelerate",
        seed_option="--seed ",
    )

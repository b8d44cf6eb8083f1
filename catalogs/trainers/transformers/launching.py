"""How a script that uses the Trainer is started, through accelerate."""

from llmplan.catalogs.trainers.launching import Launch
from llmplan.catalogs.trainers.transformers.accelerate import accelerate_yaml
from llmplan.catalogs.trainers.transformers.arguments import package_notes, script_notes, trainer_flags
from llmplan.catalogs.trainers.writing import allocator_environment, flags_if
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction

_CHECKPOINT = """\
  for folder in "$CHECKPOINTS"/checkpoint-*; do
    if is_whole "$folder"; then echo "$folder"; fi
  done | sort -V | tail -n 1"""
_RESUME = """\
is_whole() { [[ -s $1/trainer_state.json && ! -e $1/checkpoint-is-incomplete.txt ]]; }  # the state is written last
for folder in "$CHECKPOINTS"/checkpoint-*; do  # the Trainer would count a broken one among those that it keeps
  if [[ -d $folder ]] && ! is_whole "$folder"; then mv "$folder" "$(mktemp -d "$CHECKPOINTS/incomplete-XXXXXX")"; fi
done
latest=$(last_checkpoint)
if [[ -n $latest ]]; then arguments+=(--resume_from_checkpoint "$latest"); fi
"""
# accelerate starts its workers with torchrun, and needs each node's rank, which only srun's task knows.
_ACCELERATE = """\
bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' accelerate \\
    --config_file "$CHECKPOINTS/accelerate.yaml" --main_process_ip "$MASTER_ADDR" --main_process_port "$MASTER_PORT\""""


def launch(job: Job, prediction: Prediction, is_chain: bool) -> Launch:
    flags = trainer_flags(job, prediction, "The Trainer") + flags_if(is_chain, ("--enable_jit_checkpoint",))
    config = f"cat >\"$CHECKPOINTS/accelerate.yaml\" <<'YAML'\n{accelerate_yaml(job, prediction)}YAML\n"
    notes = (
        "TRAIN_SCRIPT is your own script, which reads transformers' TrainingArguments.",
        *script_notes(job),
        *package_notes(job, prediction.layout),
    )
    entry, output = '"${TRAIN_SCRIPT:-train.py}"', '--output_dir "$CHECKPOINTS"'
    environment = allocator_environment(job)
    return Launch(
        entry,
        flags,
        output,
        environment,
        notes,
        _CHECKPOINT,
        config,
        _RESUME,
        _ACCELERATE,
        takes_seed=True,
    )

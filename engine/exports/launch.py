"""How each framework is started on a node, and stopped for a checkpoint."""

from typing import NamedTuple

from llmplan.engine.exports.accelerate import accelerate_yaml
from llmplan.engine.exports.common import Flag, allocator_environment, flags_if, torch_environment
from llmplan.engine.exports.megatron import megatron_entry, megatron_environment, megatron_flags, megatron_notes
from llmplan.engine.exports.torchtitan_releases import torchtitan_start
from llmplan.engine.exports.trainer import package_notes, script_notes, trainer_flags
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction


class Launch(NamedTuple):
    """`flags` are quoted for the shell. The other fields are shell code, and hold nothing that a user typed."""

    entry: str
    flags: list[Flag]
    extra_arguments: str
    environment: dict[str, str]
    notes: tuple[str, ...]
    last_checkpoint: str  # prints something that changes with each whole checkpoint
    set_up: str = ""
    resume: str = ""  # where the program doesn't find its last whole checkpoint itself
    launcher: str = (
        'torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="$GPUS_PER_NODE" --rdzv-id="$SLURM_JOB_ID" \\\n'
        '    --rdzv-backend=c10d --rdzv-endpoint="$MASTER_ADDR:$MASTER_PORT"'
    )
    saves_on_signal: bool = True
    takes_seed: bool = False  # as --seed


_MEGATRON_CHECKPOINT = '  cat "$CHECKPOINTS/latest_checkpointed_iteration.txt" 2>/dev/null || true'
_TORCHTITAN_CHECKPOINT = """\
  find "$CHECKPOINTS" -maxdepth 3 -path '*/step-*/.metadata' | sort -V | tail -n 1"""
_NEWEST_FILE = """\
  find "$CHECKPOINTS" -type f ! -name '.*' -printf '%T@\\n' | sort -n | tail -n 1"""
_TRAINER_CHECKPOINT = """\
  for folder in "$CHECKPOINTS"/checkpoint-*; do
    if is_whole "$folder"; then echo "$folder"; fi
  done | sort -V | tail -n 1"""
_TRAINER_RESUME = """\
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


def _trainer(job: Job, prediction: Prediction, is_chain: bool) -> Launch:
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
        _TRAINER_CHECKPOINT,
        config,
        _TRAINER_RESUME,
        _ACCELERATE,
        takes_seed=True,
    )


def _torchtitan(job: Job, prediction: Prediction, is_chain: bool) -> Launch:
    flags, extra_arguments, set_up, notes = torchtitan_start(job, prediction)
    notes += ("It can't save on a signal, so each job resumes from the last checkpoint.",) * is_chain
    entry, environment = "-m torchtitan.train", torch_environment(job)
    return Launch(
        entry, flags, extra_arguments, environment, notes, _TORCHTITAN_CHECKPOINT, set_up, saves_on_signal=False
    )


def launch_for(job: Job, prediction: Prediction, *, is_chain: bool) -> Launch:
    framework, layout = job.recipe.framework, prediction.layout
    if framework.launcher == "megatron":
        return Launch(
            f'"${{TRAIN_SCRIPT:-{megatron_entry(job)}}}"',
            megatron_flags(job, prediction) + flags_if(is_chain, ("--exit-signal-handler",)),
            '--save "$CHECKPOINTS" --load "$CHECKPOINTS"',
            megatron_environment(job, layout),
            ("Run it from a Megatron-LM checkout.", *megatron_notes(job)),
            _MEGATRON_CHECKPOINT,
            takes_seed=True,
        )
    if framework.launcher == "torchtitan":
        return _torchtitan(job, prediction, is_chain)
    if framework.launcher == "trainer":
        return _trainer(job, prediction, is_chain)
    settings = layout._asdict() | {
        "global_batch": job.data.global_batch,
        "seq_len": job.data.seq_len,
        "steps": job.data.steps,
        "objective": job.objective.name,
        "fused_loss": job.recipe.fused_loss,
    }
    if responses := job.objective.responses:
        settings |= {
            "prompts_per_step": round(job.data.sequences_per_step / responses.samples_per_prompt),
            "samples_per_prompt": responses.samples_per_prompt,
            "max_response_tokens": responses.max_response_tokens,
        }
    notes = [f"There are no flags for {framework.name}: TRAIN_SCRIPT gets the plan in the PLAN_ variables."]
    if job.objective.name != "train":
        notes.append(f"It must carry out objective = {job.objective.name} itself, and start any engines that generate.")
    if is_chain:
        notes.append("It must resume from $CHECKPOINTS, and on SIGTERM save there and exit 0.")
    environment = {f"PLAN_{name.upper()}": str(value).lower() for name, value in settings.items()}
    environment |= megatron_environment(job, layout)
    return Launch('"${TRAIN_SCRIPT:-train.py}"', [], "", environment, tuple(notes), _NEWEST_FILE)

"""A job for Unsloth, which is a Python script around TRL."""

import json
from collections.abc import Mapping

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.transformers import tools
from llmplan.catalogs.trainers.transformers.launching import LAST_CHECKPOINT, resuming
from llmplan.catalogs.trainers.trl.launching import FORMS
from llmplan.catalogs.trainers.trl.options import TABLE
from llmplan.catalogs.trainers.writing import allocator_environment, checkpoint_steps, refuse_any, refuse_obstacles
from llmplan.engine.inputs.keys import LORA_TARGETS
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.prediction import Prediction

SCRIPT = "train.py"
_TRAINERS = {"train": "SFT", "dpo": "DPO", "grpo": "GRPO"}
_OF_ARGUMENTS = (
    *("micro_batch", "accumulation", "steps", "epochs", "checkpoints_kept", "packing", "padding", "optimizer"),
    *("samples_per_prompt", "max_response_tokens", "update_epochs", "precision"),
)
_TEXT = '''\
"""run.sh starts this. Its arguments, each as --name value, replace the settings below."""

import sys

from unsloth import FastLanguageModel  # before the others, which it patches

import yaml
from datasets import load_dataset
from trl import {trainer}Config, {trainer}Trainer
{imports}
# {planned_title}
model, tokenizer = FastLanguageModel.from_pretrained(
{loading})
{adapters}settings = dict(
{planned}    # {starting_title}
{starting}    # Saving and logging.
{running})
for flag, value in zip(sys.argv[1::2], sys.argv[2::2]):
    settings[flag.lstrip("-")] = yaml.safe_load(value)
args = {trainer}Config(**settings)

rows = load_dataset("json", data_files="{data}", split="train")
{rendering}trainer = {trainer}Trainer(model=model, processing_class=tokenizer, args=args, train_dataset=rows{reward})
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
{saving}'''
_RENDERING = """\
if "messages" in rows.column_names:
    rows = rows.map(lambda row: {"text": tokenizer.apply_chat_template(row["messages"], tokenize=False)})
    rows = rows.select_columns("text")
"""


def _keywords(values: Mapping[str, object]) -> str:
    written = {name: json.dumps(value) if isinstance(value, str | list) else value for name, value in values.items()}
    return "".join(f"    {name}={value},\n" for name, value in written.items() if value is not None)


def _checkpointing(job: Job, layout: Layout) -> str | bool:
    return layout.recompute != "none" and ("unsloth" if job.recipe.offload_activations else True)


def _loading(job: Job, layout: Layout, setup: Setup) -> str:
    recipe, responses = job.recipe, job.objective.responses
    values = {
        "model_name": setup.sources.model,
        "max_seq_length": job.data.seq_len,
        "load_in_4bit": recipe.method == "qlora",
        "load_in_8bit": (recipe.method == "lora" and recipe.base == "int8") or None,
        "full_finetuning": not recipe.is_lora or None,
        "use_gradient_checkpointing": _checkpointing(job, layout),
    }
    if responses and responses.has_engine:
        share = responses.rollout_memory or recipe.framework.post_training.engine_share
        values |= {"fast_inference": True, "max_lora_rank": recipe.lora_rank, "gpu_memory_utilization": share}
    return _keywords(values)


def _adapters(job: Job, layout: Layout) -> str:
    recipe = job.recipe
    targets = LORA_TARGETS if recipe.lora_targets == "all" else recipe.lora_targets.split()
    has_other_matrices = not {*architecture_of(job.shape).kinds} <= {"attention", "mlp", "experts"}
    is_all_linear = recipe.lora_targets == "all" and has_other_matrices
    values = {
        "r": recipe.lora_rank,
        "target_modules": "all-linear" if is_all_linear else [f"{name}_proj" for name in targets],
        "modules_to_save": ["embed_tokens", "lm_head"] if recipe.train_embeddings else None,
        "use_gradient_checkpointing": _checkpointing(job, layout),
        **tools.lora_alpha(job),
    }
    return f"model = FastLanguageModel.get_peft_model(\n    model,\n{_keywords(values)})\n" if recipe.is_lora else ""


def _planned(job: Job, layout: Layout, setup: Setup) -> str:
    values = tools.tool_values(job, layout, setup)
    values["precision"] = "bf16" if values["precision"] == "pure-bf16" else values["precision"]
    settings = TABLE.write({key: values[key] for key in _OF_ARGUMENTS}) | tools.round_settings(job, layout)
    if job.objective.kind.is_plain:
        # Unsloth leaves the padding out by itself, and TRL refuses to be asked for that beside max_length.
        settings["padding_free"] = None if job.data.filling in ("packed", "unpadded") else False
    length = None if job.objective.responses else job.data.seq_len
    settings |= {"max_length": length, "beta": tools.kl_weight(job)}
    return _keywords(settings | {"generation_kwargs": tools.fixed_responses(job, setup)})


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    layout, name = prediction.layout, job.objective.kind.name
    refuse_obstacles(job.limits, job, layout)
    refuse_any(job.limits.label, [(job.data.eval_every, "evaluation"), (job.objective.reward_model, "a reward_model")])
    saving = {"save_strategy": "no"} if setup.trial_steps else {"save_steps": checkpoint_steps(job, prediction)}
    running = {"output_dir": "checkpoints", **saving, "logging_steps": 1 if setup.trial_steps else 10}
    has_reward = job_files.needs_reward_function(job)
    script = _TEXT.format(
        trainer=_TRAINERS[name],
        imports="\nfrom reward import reward\n" * has_reward,
        planned_title=job_files.PLANNED,
        loading=_loading(job, layout, setup),
        adapters=_adapters(job, layout),
        planned=_planned(job, layout, setup),
        starting_title=job_files.STARTING_POINTS,
        starting=_keywords(tools.schedule(job)),
        running=_keywords(running | {"report_to": "none"}),
        data=job_files.PREPARED,
        rendering=_RENDERING * job.objective.kind.is_plain,
        reward=", reward_funcs=[reward]" * has_reward,
        saving="trainer.save_model()\n" * (not setup.trial_steps),
    )
    started = Launch(
        f'"$JOB/{SCRIPT}"',
        [],
        '--output_dir "$CHECKPOINTS"',
        allocator_environment(job),
        (),
        LAST_CHECKPOINT,
        {SCRIPT: script, **(job_files.reward_file(job_files.TRL_REWARD, setup) if has_reward else {})},
        ("unsloth>=2026.10", *job_files.kernel_packages(job, script)),
        resume="" if setup.trial_steps else resuming(),
        starter="torchrun" if job.cluster.gpus > 1 else "python",
        work_folder="$JOB",
        saves_on_signal=False,
        seed_option="--seed ",
    )
    form = "text" if setup.sources.is_text and job.objective.kind.is_plain else FORMS[name]
    return job_files.with_data(started, job, layout, setup, form, checks=True)

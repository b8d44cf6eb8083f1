"""A job for axolotl."""

from functools import partial

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.axolotl.reading import TABLE
from llmplan.catalogs.trainers.job_files import TRL_REWARD, reward_file
from llmplan.catalogs.trainers.launching import Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.transformers import tools
from llmplan.catalogs.trainers.values import plan_values
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.prediction import Prediction

# The form of the data, and axolotl's type for it.
_DATA = {
    "train": ("messages", "chat_template"),
    "dpo": ("pair_of_turns", "chat_template.default"),
    "reward": ("pair_of_texts", "bradley_terry.chat_template"),
    "grpo": ("prompt", None),
}


def _planned(job: Job, layout: Layout, setup: Setup) -> Settings:
    values, objective = tools.tool_values(job, layout, setup), job.objective
    values["precision"] = "bf16" if values["precision"] == "pure-bf16" else values["precision"]
    if objective.responses:  # its limit is on the prompt
        values["seq_len"] = round(objective.responses.max_prompt_tokens)
    settings = TABLE.write(values) | tools.round_settings(job, layout, "trl.")
    settings |= {"trl.beta": tools.kl_weight(job), "trl.generation_kwargs": tools.fixed_responses(job, setup)}
    if objective.reward_model:
        settings["trl.reward_funcs"] = [setup.sources.reward_model]
    if objective.kind.name == "reward":
        settings |= {"model_type": "AutoModelForSequenceClassification", "num_labels": 1}
    if objective.kind.is_plain:  # otherwise it drops the examples that are too long
        settings["excess_length_strategy"] = "truncate"
    return settings


def _fsdp(job: Job, prediction: Prediction) -> tools.ConfigPart:
    layout = prediction.layout
    settings = dict(TABLE.words_for("zero", plan_values(job, layout)) or {})
    settings["fsdp_config.state_dict_type"] = "SHARDED_STATE_DICT"
    if layout.is_hybrid:
        shard = layout.shard_size // layout.cp
        settings |= {"dp_shard_size": shard, "dp_replicate_size": layout.dp // shard}
    return tools.ConfigPart(settings, starter="torchrun")


def _starting_points(job: Job, setup: Setup) -> Settings:
    template = {"chat_template": "tokenizer_default_fallback_chatml"}
    return {**tools.schedule(job, "lr_scheduler"), **tools.lora_alpha(job), **template}


def _data(job: Job, setup: Setup) -> tools.DataPart:
    is_text = setup.sources.is_text and job.objective.kind.is_plain
    form, kind = ("text", "completion") if is_text else _DATA[job.objective.kind.name]
    entry = {"path": job_files.PREPARED, "ds_type": "json", "split": "train"} | ({"type": kind} if kind else {})
    return tools.DataPart(form, {"datasets": [entry]})


TOOL = tools.Tool(
    "axolotl>=0.21,<0.22",
    lambda job, setup: "-m axolotl.cli.train",
    _planned,
    _starting_points,
    _data,
    "(test_)?datasets|pretraining_dataset|dataset_prepared_path|val_set_size|(eval|save)s?_(steps|per_epoch)|hub_.*"
    "|(use_)?(wandb|mlflow|comet|trackio|tensorboard).*|(auto_)?resume_from_checkpoints?|early_stopping_patience",
    lambda setup: tools.ConfigPart({"trl.reward_funcs": ["reward.reward"]}, reward_file(TRL_REWARD, setup)),
    _fsdp,
    always={"report_to": None},  # it reports only where it is told to
    in_a_trial={"shuffle_merged_datasets": False},
    model_option="base_model",
    option="--{}=",
)
launch = partial(tools.launch_of, TOOL)

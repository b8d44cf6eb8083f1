"""A job for TRL's own scripts."""

from functools import partial

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.job_files import TRL_REWARD, reward_file
from llmplan.catalogs.trainers.launching import Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.transformers import tools
from llmplan.catalogs.trainers.trl.limits import SCRIPTS
from llmplan.catalogs.trainers.trl.options import TABLE
from llmplan.catalogs.trainers.values import backend_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout

FORMS = {"train": "messages", "dpo": "pair", "reward": "pair", "grpo": "prompt", "distill": "prompt"}


def _dtype(job: Job, layout: Layout) -> str:
    """The type that the weights are loaded in. Without sharding, it is also the one that they are trained in."""
    recipe = job.recipe
    has_frozen_fp32 = recipe.base == "fp32" and (recipe.is_lora or job.objective.reference)
    is_master = recipe.method == "full" and recipe.is_mixed and backend_of(job, layout) == "hf"
    if has_frozen_fp32 or is_master or recipe.precision in ("fp32", "tf32"):
        return "float32"
    return "float16" if recipe.precision == "fp16" else "bfloat16"


def planned(job: Job, layout: Layout, setup: Setup) -> Settings:
    values, objective = tools.tool_values(job, layout, setup), job.objective
    values |= {"fused_loss": None, "seq_len": None if objective.responses else values["seq_len"]}
    if values["precision"] == "pure-bf16":
        values["precision"] = "bf16"
    if objective.teacher:
        values["samples_per_prompt"] = None
    settings = TABLE.write(values) | tools.evaluation_switch(values) | tools.round_settings(job, layout)
    is_sharded_in_4_bits = job.recipe.method == "qlora" and layout.zero > 0
    return settings | {
        "dtype": _dtype(job, layout),
        "beta": tools.kl_weight(job),
        "generation_kwargs": tools.fixed_responses(job, setup),
        "bnb_4bit_quant_storage": _dtype(job, layout) if is_sharded_in_4_bits else None,
        "lora_task_type": "SEQ_CLS" if job.recipe.is_lora and objective.kind.name == "reward" else None,
        "pad_to_multiple_of": 2 * layout.cp if layout.cp > 1 else None,
    }


def _data(job: Job, setup: Setup) -> tools.DataPart:
    form = "text" if setup.sources.is_text and job.objective.kind.is_plain else FORMS[job.objective.kind.name]
    return tools.DataPart(form, {"datasets": [{"path": "json", "data_files": job_files.PREPARED}]})


TOOL = tools.Tool(
    "trl>=1.21,<2 transformers<6",  # which drops gradient_checkpointing; before 5.23, its new name is ignored
    lambda job, setup: f"-m trl.scripts.{SCRIPTS[job.objective.kind.name]} --config",
    planned,
    lambda job, setup: {**tools.schedule(job), **tools.lora_alpha(job)},
    _data,
    "dataset.*|test_split_size",
    lambda setup: tools.ConfigPart({"reward_funcs": ["reward.reward"]}, reward_file(TRL_REWARD, setup)),
    in_a_trial={"push_to_hub": False},
    saves_on_signal=True,
    needs_chat_template=True,
)
launch = partial(tools.launch_of, TOOL)

"""A job for ms-swift."""

import json
import tomllib
from functools import partial
from importlib.resources import files
from pathlib import Path

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.launching import Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.swift.reading import TABLE
from llmplan.catalogs.trainers.transformers import tools
from llmplan.catalogs.trainers.trial_files import RANDOM_WEIGHTS
from llmplan.catalogs.trainers.values import FILL_IN, backend_of
from llmplan.catalogs.trainers.writing import refuse_any
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.prediction import Prediction

_FORMS = {"dpo": "rejected_response", "reward": "rejected_response", "classify": "labelled", "embed": "positive"}
_UNDER_SFT = ("train", "classify", "embed")
_FSDP_FILE = "fsdp.json"
_REGISTER = '\n\nclass Reward(ORM):\n    __call__ = staticmethod(reward)\n\n\norms["own"] = Reward\n'


def _entry(job: Job, setup: Setup) -> str:
    if setup.sources.is_text and job.objective.kind.is_plain:
        return "swift pt"
    return "swift sft" if job.objective.kind.name in _UNDER_SFT else "swift rlhf"


def _of_objective(job: Job, setup: Setup) -> Settings:
    objective = job.objective
    if objective.teacher:
        return {"lmbda": 1.0 if objective.responses else 0.0}
    if objective.kind.name == "classify":
        return {"num_labels": 2 if setup.trial_steps else FILL_IN}
    return {"loss_type": "infonce"} if objective.kind.name == "embed" else {"beta": tools.kl_weight(job)}


def _planned(job: Job, layout: Layout, setup: Setup) -> Settings:
    values, recipe, responses = tools.tool_values(job, layout, setup), job.recipe, job.objective.responses
    values["fused_loss"] = values["fused_loss"] or None
    if job.data.filling in ("packed", "unpadded"):
        needs_flash = "rows without padding under attention_kernel = sdpa; set packing = false"
        refuse_any(TABLE.label, [(values["attention_kernel"] == "sdpa", needs_flash)])
        values["attention_kernel"] = values["attention_kernel"] or "flash2"
        values |= {"packing": True} if job.data.filling == "packed" else {}
    if (values["eval_examples"] or 0) >= 1:  # it takes only a share
        values["eval_examples"] = values["eval_examples"] / (
            job.scenario.example_count or job.data.steps * job.data.global_batch
        )
    if responses:  # its limit is on the prompt
        values["seq_len"] = round(responses.max_prompt_tokens)
    if job.objective.kind.name != "grpo":
        values["samples_per_prompt"] = None
    is_master = recipe.method == "full" and recipe.precision == "bf16" and backend_of(job, layout) == "hf"
    values["precision"] = "bf16" if recipe.precision == "pure-bf16" else recipe.precision
    settings = TABLE.write(values) | tools.evaluation_switch(values) | tools.round_settings(job, layout)
    if values["precision"] == "bf16":  # left alone, it turns fp16 on too for weights of any other type
        settings |= {"torch_dtype": "float32" if is_master else "bfloat16", "fp16": False}
    if job.objective.kind.has_critic:
        settings["num_ppo_epochs"] = settings.pop("num_iterations", 1)
        refuse_any(TABLE.label, [(not job.objective.reward_model, "ppo without a reward_model")])
    return {**settings, **_of_objective(job, setup), "truncation_strategy": "left" if responses else "right"}


def _fsdp(job: Job, prediction: Prediction) -> tools.ConfigPart:
    layout = prediction.layout
    refuse_any(TABLE.label, [(layout.is_hybrid, "hybrid sharding; set sharding = deepspeed")])
    config = {
        "fsdp_version": 2,
        "reshard_after_forward": layout.zero == 3,
        "auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "state_dict_type": "SHARDED_STATE_DICT",
    }
    words = "full_shard auto_wrap" + " offload" * (job.recipe.offload == "all")
    text = json.dumps({"fsdp": words, "fsdp_config": config}, indent=2) + "\n"
    return tools.ConfigPart({"fsdp": _FSDP_FILE}, {_FSDP_FILE: text})


def _starting_points(job: Job, setup: Setup) -> Settings:
    """It knows a model on the hub by its id, and takes that model's chat template."""
    text = files("llmplan.catalogs.trainers.swift").joinpath("model_types.toml").read_text("utf-8")
    is_on_disk = Path(setup.sources.model).is_absolute() or setup.sources.model == RANDOM_WEIGHTS
    known = tomllib.loads(text).get(job.model.family, ()) if is_on_disk else ()
    settings = {
        **tools.schedule(job),
        **tools.lora_alpha(job),
        **dict(zip(("model_type", "template"), known, strict=False)),
    }
    others = {"teacher": job.objective.teacher, "reward": job.objective.reward_model}
    return settings | {f"{role}_model_type": known[0] for role, model in others.items() if model and known}


def _data(job: Job, setup: Setup) -> tools.DataPart:
    form = "open_messages" if job.objective.kind.is_reinforcement else _FORMS.get(job.objective.kind.name, "messages")
    return tools.DataPart("text" if _entry(job, setup).endswith("pt") else form, {"dataset": [job_files.PREPARED]})


def _reward(setup: Setup) -> tools.ConfigPart:
    about = "Each completion is text. `solution` is the data's answer to each."
    form = job_files.TRL_REWARD._replace(about=about, before="from swift.rewards import ORM, orms\n\n", after=_REGISTER)
    file = job_files.reward_file(form, setup)
    return tools.ConfigPart({"external_plugins": [job_files.REWARD], "reward_funcs": ["own"]}, file)


TOOL = tools.Tool(
    "ms-swift>=4.6,<5",
    _entry,
    _planned,
    _starting_points,
    _data,
    "(val_|cached_|cached_val_)?dataset|columns|split_dataset_ratio|streaming|resume_from_checkpoint|push_to_hub",
    _reward,
    _fsdp,
    always={"use_hf": True, "add_version": False},  # or it asks ModelScope, and each job has a folder of its own
    in_a_trial={"dataset_shuffle": False, "train_dataloader_shuffle": False},
    model_option="model",
    starter="variables",
)
launch = partial(tools.launch_of, TOOL)

"""How a tool that is built on the Trainer, and takes one YAML file, is configured and started."""

import json
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.job_files import CONFIG, PLANNED, STARTING_POINTS
from llmplan.catalogs.trainers.launching import ACCELERATE_FILE, Launch, Setup, Starter
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.own_config import own_files
from llmplan.catalogs.trainers.reading import Imported
from llmplan.catalogs.trainers.transformers.accelerate import accelerate_yaml
from llmplan.catalogs.trainers.transformers.deepspeed import deepspeed_config
from llmplan.catalogs.trainers.transformers.launching import LAST_CHECKPOINT, resuming
from llmplan.catalogs.trainers.trial_files import RANDOM_WEIGHTS
from llmplan.catalogs.trainers.values import backend_of, plan_values
from llmplan.catalogs.trainers.writing import allocator_environment, checkpoint_steps, refuse_any, refuse_obstacles
from llmplan.engine.inputs.keys import ADAPTER_KEYS
from llmplan.engine.jobs.evaluation import eval_examples_of, eval_micro_batch_of
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.learning_rate import WARMUP_SHARE, learning_rate_of
from llmplan.engine.prediction import Prediction

_DEEPSPEED_FILE = "deepspeed.json"
_OF_VLLM = ("rollout_tp", "rollout_memory", "rollout_sleeps", "rollout_offload")
# Off, each of these is what every tool does when it is not mentioned.
_SAID_ONLY_IF_ON = (
    *("compiled", "cuda_graphs", "offload_activations", "lora_experts", "train_embeddings", "sync_each_batch"),
    *("asynchronous", "fused_kernels"),
)
_FROM_WEIGHTS = "It goes on from the model's weights. To train from scratch, name a folder of random weights as model."
_OF_SHARDING = "deepspeed|fsdp.*|dp_shard_size|dp_replicate_size|accelerate_config"


class ConfigPart(NamedTuple):
    """Options, with the files that they name."""

    settings: Settings
    files: Mapping[str, str] = MappingProxyType({})
    starter: Starter | None = None


class DataPart(NamedTuple):
    form: str  # one of prepare_data.py's
    settings: Settings
    files: Mapping[str, str] = MappingProxyType({})


def through_accelerate(job: Job, prediction: Prediction) -> ConfigPart:
    return ConfigPart({}, {ACCELERATE_FILE: accelerate_yaml(job, prediction)}, "accelerate")


class Tool(NamedTuple):
    package: str  # with any others that it must be held to
    entry: Callable[[Job, Setup], str]  # the program, up to its config
    planned: Callable[[Job, Layout, Setup], Settings]
    starting_points: Callable[[Job, Setup], Settings]
    data: Callable[[Job, Setup], DataPart]
    data_options: str  # a pattern of all that say what it trains and evaluates on
    reward: Callable[[Setup], ConfigPart] = lambda setup: ConfigPart({})
    fsdp: Callable[[Job, Prediction], ConfigPart] = through_accelerate
    always: Settings = MappingProxyType({})
    in_a_trial: Settings = MappingProxyType({})
    model_option: str = "model_name_or_path"
    option: str = "--{} "  # on the command line, up to its value
    starter: Starter | None = None
    saves_on_signal: bool = False
    needs_chat_template: bool = False


def _lengths(job: Job, setup: Setup) -> dict[str, Any]:
    """A run that is counted in examples lasts its epochs, however many steps they come to."""
    scenario, data = job.scenario, job.data
    if scenario.example_count and not setup.trial_steps:
        return {"steps": None, "epochs": int(scenario.epochs) if scenario.epochs % 1 == 0 else scenario.epochs}
    updates = 1 if job.objective.kind.has_critic else job.updates_per_round
    return {"steps": (setup.trial_steps or data.steps) * updates, "epochs": None}


def _generation(job: Job) -> dict[str, Any]:
    if (responses := job.objective.responses) is None:
        return dict.fromkeys((*_OF_VLLM, "samples_per_prompt", "rollout_engine", "update_epochs"))
    share = responses.rollout_memory or job.recipe.framework.post_training.engine_share
    values = responses._asdict() | {"rollout_memory": share, "update_epochs": job.objective.update_epochs}
    del values["cuda_graphs"]
    return values | ({} if responses.has_engine else dict.fromkeys(_OF_VLLM))


def _evaluation(job: Job, setup: Setup, layout: Layout) -> dict[str, Any]:
    if not job.data.eval_every or setup.trial_steps:
        return dict.fromkeys(("eval_examples", "eval_every", "eval_micro_batch"))
    return {
        "eval_examples": job.scenario.eval_examples or eval_examples_of(job.scenario, job.data),
        "eval_every": job.data.eval_every,
        "eval_micro_batch": eval_micro_batch_of(job.scenario, job.recipe) or layout.micro_batch,
    }


def tool_values(job: Job, layout: Layout, setup: Setup) -> dict[str, Any]:
    """The plan as keys, less those that have no effect on it, for a tool's table to write."""
    recipe, objective, filling = job.recipe, job.objective, job.data.filling
    values = plan_values(job, layout) | _lengths(job, setup) | _generation(job) | _evaluation(job, setup, layout)
    values |= {
        "model": setup.sources.model,
        "teacher": objective.teacher and setup.sources.teacher,
        "reward_model": objective.reward_model and setup.sources.reward_model,
        "packing": filling == "packed" if objective.kind.is_plain else None,
        "padding": {"unpadded": "none", "max": "max"}.get(filling),
        "attention_kernel": job.scenario.attention_kernel if recipe.flash_attention else "eager",
        "train_vision": job.scenario.train_vision if job.media.tokens else None,
    }
    idle = ["global_batch", "learning_rate", "reference", "flash_attention", "shard_size", "micro_batch_tokens"]
    idle += [key for key in _SAID_ONLY_IF_ON if not values[key]]
    idle += [axis for axis in ("tp", "cp", "ep") if values[axis] == 1]
    idle += ADAPTER_KEYS * (not recipe.is_lora) + ("base_precision",) * (recipe.method != "lora")
    idle += ["sync_each_batch"] * (values["framework"] != "fsdp" or layout.accumulation == 1)
    idle += ["update_epochs"] * (objective.update_epochs == 1)
    return values | dict.fromkeys(idle)


def evaluation_switch(values: Settings) -> dict[str, Any]:
    return {"eval_strategy": "steps"} if values["eval_every"] else {}


def round_settings(job: Job, layout: Layout, prefix: str = "") -> dict[str, Any]:
    """The Trainer makes a round of whole micro-batches, and of whole groups of responses to a prompt."""
    responses, sequences = job.objective.responses, round(job.data.sequences_per_step)
    if responses is None:
        return {}
    obstacles = (
        (layout.rollout_gpus, "engines on GPUs of their own; set rollout_gpus = 0"),
        (job.data.updates_per_step % 1, f"a round of {sequences:,} in updates of {job.data.global_batch:,}"),
        (
            sequences % responses.samples_per_prompt,
            f"a round of {sequences:,}, which samples_per_prompt doesn't divide",
        ),
    )
    refuse_any(job.limits.label, obstacles)
    return {
        f"{prefix}vllm_mode": "colocate" if responses.has_engine else None,
        f"{prefix}generation_batch_size": sequences if job.data.updates_per_step > 1 else None,
    }


def fixed_responses(job: Job, setup: Setup) -> dict[str, object] | None:
    """TRL's generation_kwargs, for a trial."""
    if not setup.trial_steps or (responses := job.objective.responses) is None:
        return None
    return {"ignore_eos": True} if responses.has_engine else {"min_new_tokens": responses.max_response_tokens}


def kl_weight(job: Job) -> float | None:
    """It also decides whether there is a reference model."""
    if not job.objective.kind.is_reinforcement:
        return None
    return job_files.KL_WEIGHT if job.objective.reference else 0.0


def schedule(job: Job, scheduler: str = "lr_scheduler_type") -> Settings:
    warmup_steps = max(1, round(WARMUP_SHARE * job.data.steps * job.data.updates_per_step))
    return {"learning_rate": learning_rate_of(job), scheduler: "cosine", "warmup_steps": warmup_steps}


def lora_alpha(job: Job) -> Settings:
    return {"lora_alpha": 2 * job.recipe.lora_rank, "lora_dropout": 0.0} if job.recipe.is_lora else {}


def _sharding(tool: Tool, job: Job, prediction: Prediction) -> ConfigPart:
    backend = backend_of(job, prediction.layout)
    if backend == "deepspeed":
        config = json.dumps(deepspeed_config(job, prediction), indent=2) + "\n"
        return ConfigPart({"deepspeed": _DEEPSPEED_FILE}, {_DEEPSPEED_FILE: config}, "torchrun")
    if backend == "fsdp":
        return tool.fsdp(job, prediction)
    return ConfigPart({}, starter="torchrun" if job.cluster.gpus > 1 else "python")


def _running(tool: Tool, job: Job, prediction: Prediction, setup: Setup) -> Settings:
    if setup.trial_steps:
        silent = {"save_strategy": "no", "eval_strategy": "no", "logging_steps": 1, "report_to": "none"}
        return {"output_dir": "checkpoints", **silent, **tool.always, **tool.in_a_trial}
    every = round(checkpoint_steps(job, prediction) * job.data.updates_per_step)
    on_signal = {"enable_jit_checkpoint": True} if setup.is_chain and tool.saves_on_signal else {}
    return {"output_dir": "checkpoints", "save_steps": every, "logging_steps": 10, "report_to": "none"} | {
        **on_signal,
        **tool.always,
    }


def _keeps_own_sharding(imported: Imported, job: Job, layout: Layout) -> bool:
    """Whether the config itself asks for the plan's, in files that are here and need no change."""
    before, settings = imported.scenario, imported.sources[0].settings
    is_same = (before.zero, before.offload, before.sharding) == (layout.zero, job.recipe.offload, job.scenario.sharding)
    is_whole = "deepspeed" not in settings or len(imported.sources) > 1
    has_same_batch = (before.micro_batch, before.accumulation) == (layout.micro_batch, layout.accumulation)
    return is_same and is_whole and has_same_batch and any(re.match("deepspeed|fsdp", name) for name in settings)


def _from_own_config(tool: Tool, launch: Launch, job: Job, prediction: Prediction, setup: Setup) -> Launch:
    """It runs where the user's paths lead from, so any file of ours is named on the command line."""
    layout, running = prediction.layout, _running(tool, job, prediction, setup)
    replaced: dict[str, Settings] = {}
    if setup.own_config and _keeps_own_sharding(setup.own_config, job, layout):
        sharding, launch = ConfigPart({}), launch._replace(starter=tool.starter or "torchrun")
    else:
        sharding = _sharding(tool, job, prediction)
        replaced[_OF_SHARDING] = {name: each for name, each in sharding.settings.items() if each not in sharding.files}
    if setup.trial_steps:
        length = {"max_steps": _lengths(job, setup)["steps"]}
        replaced[tool.data_options] = {**tool.data(job, setup).settings, **length, **running}
        if setup.sources.model == RANDOM_WEIGHTS:
            replaced[tool.model_option] = {tool.model_option: RANDOM_WEIGHTS}
    elif "enable_jit_checkpoint" in running:
        replaced["enable_jit_checkpoint"] = {"enable_jit_checkpoint": True}
    launch = own_files(launch, job, prediction, setup, replaced)
    named = (
        f'{tool.option.format(name)}"$JOB/{each}"' for name, each in sharding.settings.items() if each in sharding.files
    )
    return launch._replace(
        files={**launch.files, **sharding.files}, extra_arguments=" ".join([launch.extra_arguments, *named])
    )


def launch_of(tool: Tool, job: Job, prediction: Prediction, setup: Setup) -> Launch:
    layout = prediction.layout
    refuse_obstacles(job.limits, job, layout)
    planned, sharding = tool.planned(job, layout, setup), _sharding(tool, job, prediction)
    data = tool.data(job, setup)
    launch = Launch(
        f'{tool.entry(job, setup)} "$JOB/{CONFIG}"',
        [],
        tool.option.format("output_dir") + '"$CHECKPOINTS"',
        allocator_environment(job),
        () if setup.own_config or setup.trial_steps or not job.scenario.is_pretraining else (_FROM_WEIGHTS,),
        LAST_CHECKPOINT,
        resume="" if setup.trial_steps else resuming(tool.option.format("resume_from_checkpoint")),
        starter=tool.starter or sharding.starter or "torchrun",
        work_folder="$JOB",
        saves_on_signal=tool.saves_on_signal,
        seed_option=tool.option.format("seed"),
    )
    if setup.own_config:
        launch = _from_own_config(tool, launch, job, prediction, setup)
    else:
        reward = tool.reward(setup) if job_files.needs_reward_function(job) else ConfigPart({})
        sections = {
            PLANNED: {**planned, **sharding.settings},
            "The data, as run.sh prepares it.": {**data.settings, **reward.settings},
            STARTING_POINTS: tool.starting_points(job, setup),
            "Saving and logging.": _running(tool, job, prediction, setup),
        }
        launch = launch._replace(files={CONFIG: job_files.in_sections(sections), **sharding.files, **reward.files})
    packages = (
        *tool.package.split(),
        *job_files.kernel_packages(job, " ".join([launch.files[CONFIG], *sharding.files])),
    )
    launch = launch._replace(packages=packages)
    if setup.own_config and not setup.trial_steps:
        return launch
    launch = launch._replace(files={**launch.files, **data.files})
    return job_files.with_data(launch, job, layout, setup, data.form, checks=tool.needs_chat_template)

"""A job for verl: reinforcement learning through Ray, and fine-tuning through torchrun."""

import math
from typing import Any

from llmplan.catalogs.trainers import job_files
from llmplan.catalogs.trainers.launching import Launch, Setup
from llmplan.catalogs.trainers.options import Settings
from llmplan.catalogs.trainers.values import plan_values
from llmplan.catalogs.trainers.verl.options import ACTOR, MODEL, ROLLOUT, SFT, TABLE
from llmplan.catalogs.trainers.writing import allocator_environment, checkpoint_steps, refuse_any, refuse_obstacles
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.learning_rate import WARMUP_SHARE, learning_rate_of
from llmplan.engine.jobs.responses import Responses
from llmplan.engine.prediction import Prediction

_DATA = "data/train.parquet"
_MANY_EPOCHS = 1000  # it stops at its steps or its epochs, whichever come first
_LAST_CHECKPOINT = '  cat "$CHECKPOINTS/latest_checkpointed_iteration.txt" 2>/dev/null || true'
_OF_MEGATRON = ("tp", "pp", "vpp", "ep")
_REWARD = job_files.RewardForm(
    "compute_score(data_source, solution_str, ground_truth, extra_info=None, **more)",
    "`solution_str` is one response.",
    "a number",
    "len(solution_str) % 7",
)
_HEADING = "hydra:\n  searchpath: [pkg://verl.trainer.config]\ndefaults: [{}, _self_]\n\n"


def _is_on_megatron(layout: Layout) -> bool:
    return layout.zero == 1


def _values(job: Job, layout: Layout, setup: Setup) -> dict[str, Any]:
    scenario, recipe = job.scenario, job.recipe
    values = plan_values(job, layout) | {"model": setup.sources.model.replace("${", r"\${"), "learning_rate": None}
    is_in_epochs = scenario.example_count and scenario.epochs % 1 == 0 and not setup.trial_steps
    values["steps"] = None if is_in_epochs else setup.trial_steps or job.data.steps
    values["epochs"] = int(scenario.epochs) if is_in_epochs else _MANY_EPOCHS
    idle = ["optimizer"] * (recipe.optimizer == "adamw") + ["cuda_graphs", "recompute", "cp", *_OF_MEGATRON]
    idle += ["lora_rank", "lora_targets", "base_precision"] * (not recipe.is_lora)
    idle += ["micro_batch"] * bool(job.data.micro_batch_tokens) + ["train_vision"] * (not job.media.tokens)
    idle += [key for key in ("offload_activations", "fused_kernels", "fused_loss") if not values[key]]
    return values | dict.fromkeys([*idle, *["offload"] * (recipe.offload == "none")])


def _engine(layout: Layout, *, model: str, fsdp: str, megatron: str) -> Settings:
    if not _is_on_megatron(layout):
        checkpointing = {f"{model}enable_gradient_checkpointing": layout.recompute != "none"}
        return {**checkpointing, f"{fsdp}ulysses_sequence_parallel_size": layout.cp}
    degrees = {"tensor_model": layout.tp, "pipeline_model": layout.pp, "context": layout.cp, "expert_model": layout.ep}
    settings: dict[str, object] = {f"{megatron}{name}_parallel_size": degree for name, degree in degrees.items()}
    settings[f"{megatron}virtual_pipeline_model_parallel_size"] = layout.vpp if layout.vpp > 1 else None
    settings[f"{megatron}expert_tensor_parallel_size"] = layout.expert_tp if layout.ep > 1 else None
    recomputing = {"granularity": "full", "method": "uniform", "num_layers": 1} if layout.recompute != "none" else {}
    return settings | {
        f"{megatron}override_transformer_config.recompute_{name}": each for name, each in recomputing.items()
    }


def _gpus(job: Job, layout: Layout) -> Settings:
    cluster, generating = job.cluster, layout.rollout_gpus
    per_node = cluster.gpus // cluster.nodes
    shared = math.gcd(per_node, generating)  # Ray may put two of these groups on a node
    settings = {"trainer.nnodes": (cluster.gpus - generating) // shared, "trainer.n_gpus_per_node": shared}
    if cluster.nodes == 1:
        settings = {"trainer.nnodes": 1, "trainer.n_gpus_per_node": cluster.gpus - generating}
        shared = generating
    if not generating:
        return settings
    return {
        **settings,
        f"{ROLLOUT}nnodes": generating // shared,
        f"{ROLLOUT}n_gpus_per_node": shared,
        f"{ROLLOUT}checkpoint_engine.backend": "nccl",
        "trainer.v1.trainer_mode": "separate_async",
        "trainer.v1.separate_async.parameter_sync_step": round(job.data.updates_per_step),
    }


def _rollouts(job: Job, layout: Layout, setup: Setup, responses: Responses) -> Settings:
    data, objective, samples = job.data, job.objective, responses.samples_per_prompt
    obstacles = (
        (layout.rollout_gpus and not responses.asynchronous, "GPUs that only generate, unless asynchronous = true"),
        (data.global_batch % samples, f"an update of {data.global_batch:,}, which samples_per_prompt doesn't divide"),
        (data.updates_per_step % 1, f"a round of {data.sequences_per_step:,.0f} in updates of {data.global_batch:,}"),
    )
    refuse_any(TABLE.label, obstacles)
    values = _values(job, layout, setup) | responses._asdict()
    values |= {
        "prompts_per_step": round(data.sequences_per_step / samples),
        "rollout_memory": responses.rollout_memory
        or (None if layout.rollout_gpus else job.recipe.framework.post_training.engine_share),
        "rollout_offload": None,
        "score_micro_batch": None if data.micro_batch_tokens else objective.score_micro_batch or layout.micro_batch,
        "update_epochs": objective.update_epochs,
        "packing": data.filling == "unpadded",
        "reference": objective.reference or None,
        "reward_model": objective.reward_model and setup.sources.reward_model,
    }
    backend = f"{ACTOR}{'megatron' if _is_on_megatron(layout) else 'fsdp_config'}."
    return {
        **TABLE.write(values),
        "data.max_prompt_length": math.ceil(responses.max_prompt_tokens),
        f"{ACTOR}use_dynamic_bsz": bool(data.micro_batch_tokens),
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": values["score_micro_batch"],
        f"{backend}param_offload": responses.rollout_offload == "all",
        f"{backend}optimizer_offload": responses.rollout_offload != "none",
        f"{ROLLOUT}load_format": "safetensors" if job.recipe.is_lora else None,
        "reward.reward_model.enable": bool(objective.reward_model) or None,
        "reward.reward_model.rollout.name": objective.reward_model and responses.rollout_engine,
        **_engine(layout, model=MODEL, fsdp=f"{ACTOR}fsdp_config.", megatron=f"{ACTOR}megatron."),
        **_critic(job, layout, values),
        **_gpus(job, layout),
    }


def _critic(job: Job, layout: Layout, values: Settings) -> Settings:
    if not job.objective.kind.has_critic:
        return {}
    return {
        "critic.model.path": values["model"],
        "critic.ppo_micro_batch_size_per_gpu": values["micro_batch"],
        "critic.model.lora_rank": values["lora_rank"],
        **_engine(layout, model="critic.model.", fsdp="critic.fsdp.", megatron="critic.megatron."),
    }


def _fine_tuning(job: Job, layout: Layout, setup: Setup) -> Settings:
    return {
        **SFT.write(_values(job, layout, setup) | {"padding": None}),
        "data.use_dynamic_bsz": bool(job.data.micro_batch_tokens),
        "data.truncation": "right",
        **_engine(layout, model="model.", fsdp="engine.", megatron="engine."),
    }


def _defaults(job: Job, layout: Layout) -> str:
    if job.objective.responses:
        return "ppo_trainer" + ", override model_engine: megatron" * _is_on_megatron(layout)
    return (
        "sft_trainer_engine"
        + ", override engine@engine: megatron, override optim@optim: megatron" * _is_on_megatron(layout)
    )


def _config(job: Job, prediction: Prediction, setup: Setup) -> str:
    layout, responses = prediction.layout, job.objective.responses
    optimizer, model = (f"{ACTOR}optim.", MODEL) if responses else ("optim.", "model.")
    planned = _rollouts(job, layout, setup, responses) if responses else _fine_tuning(job, layout, setup)
    settings = {
        **planned,
        "data.train_files": _DATA,
        f"{optimizer}lr": learning_rate_of(job),
        f"{optimizer}lr_warmup_steps_ratio": WARMUP_SHARE,
        f"{model}lora_alpha": 2 * job.recipe.lora_rank if job.recipe.is_lora else None,
        "trainer.logger": ["console"],
        "trainer.save_freq": -1 if setup.trial_steps else checkpoint_steps(job, prediction),
    }
    if responses:  # it needs a set to validate on, even when it never does
        settings |= {"data.val_files": _DATA, "data.val_max_samples": 8, "trainer.val_before_train": False}
        settings["data.filter_overlong_prompts"] = True
        settings |= {f"{ROLLOUT}ignore_eos": True, "data.shuffle": False} if setup.trial_steps else {}
    if job_files.needs_reward_function(job):
        settings["reward.custom_reward_function.path"] = job_files.REWARD
    title = f"# {job_files.PLANNED}\n# The learning rate, its warm-up and lora_alpha are starting points, to tune.\n"
    return title + _HEADING.format(_defaults(job, layout)) + job_files.yaml_text(settings)


def _packages(job: Job, layout: Layout) -> list[str]:
    extra = f"[{responses.rollout_engine}]" if (responses := job.objective.responses) else ""
    of_megatron = ["mbridge", "megatron-core", "transformer-engine[pytorch]"] if _is_on_megatron(layout) else []
    return [f"verl{extra}>=0.9.1,<0.10", "flash-attn", *of_megatron]


def launch(job: Job, prediction: Prediction, setup: Setup) -> Launch:
    layout, responses = prediction.layout, job.objective.responses
    refuse_obstacles(job.limits, job, layout)
    refuse_any(TABLE.label, [(job.data.eval_every, "evaluation on a part of the training set")])
    files = {job_files.CONFIG: _config(job, prediction, setup)}
    if job_files.needs_reward_function(job):
        files |= job_files.reward_file(_REWARD, setup)
    started = Launch(
        f'-m verl.trainer.{"main_ppo" if responses else "sft_trainer"} --config-path "$JOB" --config-name train',
        [],
        'trainer.default_local_dir="$CHECKPOINTS"',
        {} if responses else allocator_environment(job),  # vLLM can't sleep with expandable segments
        (),
        _LAST_CHECKPOINT,
        files,
        (*_packages(job, layout), *job_files.kernel_packages(job, files[job_files.CONFIG])),
        starter="ray" if responses else "torchrun",
        work_folder="$JOB",
        saves_on_signal=False,
        seed_option="data.seed=" if responses else "trainer.seed=",
    )
    return job_files.with_data(started, job, layout, setup, "ground_truth" if responses else "messages", target=_DATA)
